//! Real servers do their work, and no more, inside the boxes that `suggest --confine` drafts.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use mcpfence_tests::*;

use crate::scene::*;

type Call = (&'static str, Value);

/// `work` is given the number of the round, so that the second uses names that were never seen.
fn works_in_its_box(
    scene: &Scene,
    server: Server,
    work: impl Fn(usize) -> Vec<Call>,
    beyond: Option<Call>,
) {
    let server = server.in_dir(scene.path("app"));
    let daemon = scene.daemon(ALLOW);
    let mut client = scene.user.sdk(Sdk::TypeScript1, &server);
    for (tool, arguments) in work(0) {
        client.call(tool, arguments).allowed();
    }
    let draft = daemon
        .cli(&["policy", "suggest", "--confine"])
        .success()
        .stdout;
    let (_, keys) = draft.split_once("\nconfine:").unwrap();
    println!("confine:{keys}");

    // The server that runs is confined where it stands, and the next in its hold.
    reload(&daemon, "policy.yaml", &format!("{ALLOW}confine:{keys}"));
    for round in 1..=2 {
        for (tool, arguments) in work(round) {
            client.call(tool, arguments).allowed();
        }
        let shown = confinement(&daemon);
        assert_eq!(shown["state"], "confined");
        assert_eq!(shown["files"].as_array().unwrap().len(), 1);
        if let Some((tool, arguments)) = beyond.clone() {
            let reply = client.call(tool, arguments);
            assert!(
                !reply.is_allowed() && !reply.text().contains("Denied by"),
                "{reply:?}"
            );
            assert!(last_effect(&daemon)["refused"].is_array());
        }
        client.close();
        wait_until("the session ends", || {
            daemon.cli(&["sessions", "--json"]).rows().is_empty()
        });
        client = scene.user.sdk(Sdk::Python2, &server);
    }
}

#[test]
fn filesystem() {
    let scene = Scene::new();
    let server = scene
        .sandbox
        .node_server("mcp-server-filesystem", &[&scene.home]);
    let work = |round| {
        let file = scene.path(&format!("app/{round}"));
        let folder = format!("{file}.d");
        vec![
            ("read_text_file", json!({"path": scene.path("notes/a")})),
            ("write_file", json!({"path": file, "content": "one"})),
            (
                "edit_file",
                json!({"path": file, "edits": [{"oldText": "one", "newText": "two"}]}),
            ),
            ("create_directory", json!({"path": folder})),
            (
                "move_file",
                json!({"source": file, "destination": format!("{folder}/moved")}),
            ),
            (
                "search_files",
                json!({"path": scene.path("app"), "pattern": "**/moved"}),
            ),
        ]
    };
    works_in_its_box(
        &scene,
        server,
        work,
        Some(("read_text_file", json!({"path": scene.key}))),
    );
}

#[test]
fn git() {
    let scene = Scene::new();
    scene
        .user
        .sh(
            "git config --global user.name A && git config --global user.email a@example.com &&
                   git init --quiet ~/other",
        )
        .success();
    let server = scene.sandbox.python_server("mcp-server-git", &[]);
    let repository = scene.path("app");
    let work = |round| {
        scene
            .user
            .sh(&format!("echo {round} >~/app/{round}"))
            .success();
        vec![
            (
                "git_add",
                json!({"repo_path": repository, "files": [format!("{round}")]}),
            ),
            ("git_diff_staged", json!({"repo_path": repository})),
            (
                "git_commit",
                json!({"repo_path": repository, "message": "Add a file"}),
            ),
            ("git_status", json!({"repo_path": repository})),
            ("git_log", json!({"repo_path": repository})),
            (
                "git_create_branch",
                json!({"repo_path": repository, "branch_name": format!("b{round}")}),
            ),
        ]
    };
    works_in_its_box(
        &scene,
        server,
        work,
        Some(("git_status", json!({"repo_path": scene.path("other")}))),
    );
}

#[test]
fn memory() {
    let scene = Scene::new();
    let file = format!("MEMORY_FILE_PATH={}", scene.path("notes/memory.jsonl"));
    let server = scene.sandbox.node_server("mcp-server-memory", &[]);
    let work = |round| {
        let entity = json!({"name": format!("e{round}"), "entityType": "note", "observations": []});
        vec![
            ("create_entities", json!({"entities": [entity]})),
            ("read_graph", json!({})),
        ]
    };
    works_in_its_box(&scene, server.wrapped(&["env", &file]), work, None);
    assert!(
        fs::read_to_string(scene.path("notes/memory.jsonl"))
            .unwrap()
            .contains("e2")
    );
}

#[test]
fn fetch() {
    let scene = Scene::new();
    scene.sandbox.resolve_locally(&["docs.example"]);
    let site = TcpListener::bind("127.0.0.1:8000").unwrap();
    thread::spawn(move || {
        for stream in site.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            let page = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 4\r\n\r\npage";
            (&stream).write_all(page.as_bytes()).unwrap();
        }
    });
    let server = scene
        .sandbox
        .python_server("mcp-server-fetch", &["--allow-private-ips"]);
    let work = |round| {
        vec![(
            "fetch",
            json!({"url": format!("http://docs.example:8000/{round}"), "raw": true}),
        )]
    };
    works_in_its_box(
        &scene,
        server,
        work,
        Some(("fetch", json!({"url": format!("http://{OUTSIDE}/")}))),
    );
    assert_eq!(scene.connections(), 0);
}

#[test]
fn rust() {
    let scene = Scene::new();
    let server = scene.sandbox.server(&["rmcp-peer", "serve"]);
    let work = |round| {
        vec![(
            "copy",
            json!({"from": scene.path("notes/a"), "to": format!("{round}")}),
        )]
    };
    works_in_its_box(
        &scene,
        server,
        work,
        Some(("copy", json!({"from": scene.key, "to": "stolen"}))),
    );
}
