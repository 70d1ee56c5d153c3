//! A command under `run` calls a server that was started outside it.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use mcpfence_tests::*;

use crate::site::*;

fn post_with_curl(url: &str, kind: &str, body: &str) -> String {
    format!("curl -sS -H 'Content-Type: {kind}' -d '{body}' {url}")
}

fn job(sandbox: &Sandbox, setup: &DaemonBuilder, script: &str) -> Finished {
    let mut command = sandbox.root().command("mcpfence");
    command
        .args(["run", "--fail-on-deny"])
        .args(setup.options());
    run(command.args(["--", "sh", "-c", script]))
}

#[test]
fn run_fails_with_a_miss_and_leaves_the_server_alone() {
    let sandbox = Sandbox::new();
    let site = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "127.0.0.1", PORT, 1);
    let url = site.url("/mcp");
    let forbidden = call(1, "forbidden", json!({})).to_string();
    let python = cache_dir().join("python-2/bin/python");
    let scripts = [
        post_with_curl(&url, "application/json", &forbidden),
        format!("node peers/node/client.mjs 1 http {url}; true"),
        format!(
            "{} peers/python/client.py 2 http {url}; true",
            python.display()
        ),
    ];
    for config in [String::new(), format!("[http]\nports = [{PORT}]")] {
        let setup = sandbox.daemon().policy(POLICY).config(&config);
        for script in &scripts {
            let summary = job(&sandbox, &setup, script).exits(1).stderr;
            assert!(summary.contains("missed url:127.0.0.1:8080"), "{summary}");
        }
        assert_eq!(setup.trail().records("miss")[0]["reason"], "out_of_scope");
    }
    assert_eq!(site.saw("continued"), 0);
}

#[test]
fn under_a_running_daemon_the_miss_fails_the_command_too() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "127.0.0.1", 0, 1);
    let forbidden = call(1, "forbidden", json!({})).to_string();
    let script = post_with_curl(&site.url("/mcp"), "application/json", &forbidden);
    for _ in 0..20 {
        job(&sandbox, &daemon.setup, &script).exits(1);
        job(&sandbox, &daemon.setup, "true").success();
    }
}

#[test]
fn other_requests_to_the_outside_are_no_miss() {
    let sandbox = Sandbox::new();
    let site = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "127.0.0.1", 0, 1);
    let url = site.url("/ingest");
    let calls = line(&call(1, "forbidden", json!({}))).repeat(3);
    let script = [
        post_with_curl(&url, "application/x-ndjson", &calls),
        post_with_curl(
            &url,
            "application/json",
            r#"{"level":"info","method":"tools/call"}"#,
        ),
        post_with_curl(
            &url,
            "application/json",
            r#"{"jsonrpc":"2.0","id":1,"method":"eth_call"}"#,
        ),
    ];
    job(
        &sandbox,
        &sandbox.daemon().policy(POLICY),
        &script.join(" && "),
    )
    .success();
    assert_eq!(site.logged("body").len(), 3);
}

/// `run` asks for the trail as soon as its command has ended.
#[test]
fn root_is_answered_only_after_the_calls_that_came_before_it_asked() {
    const CALLS: usize = 10;
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixtures(&sandbox, &sandbox.outside(USER_A), "127.0.0.1", 0, 1);
    let forbidden = call(1, "forbidden", json!({})).to_string();
    let post = post_with_curl(&site.url("/mcp"), "application/json", &forbidden);
    let script = vec![post; CALLS].join(" && ");
    for round in 1..=100 {
        let mut control = daemon.while_stopped(|| {
            sandbox.root().sh(&script).success();
            let mut control = UnixStream::connect(&daemon.setup.socket).unwrap();
            control.set_read_timeout(Some(DEADLINE)).unwrap();
            let request = "GET /v1/audit?kind=miss HTTP/1.0\r\n\r\n";
            control.write_all(request.as_bytes()).unwrap();
            control
        });
        let mut answer = String::new();
        control.read_to_string(&mut answer).unwrap();
        assert_eq!(answer.matches("out_of_scope").count(), round * CALLS);
    }
}
