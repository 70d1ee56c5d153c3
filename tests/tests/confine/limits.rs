//! What a confined server can and cannot do.

use std::fs;
use std::process::Stdio;

use mcpfence_tests::process::{signal, status_field, stop};
use mcpfence_tests::*;
use nix::sys::signal::Signal;

use crate::scene::*;

#[test]
fn a_liar_fails_at_all_three_from_its_first_call_200_times() {
    let scene = Scene::new();
    let daemon = scene.daemon(&confining(SHUT));
    for _ in 0..200 {
        // With no handshake, the call is among the bytes for which the server is held.
        let mut session = scene.user.connect(&scene.liar);
        assert_eq!(add(&mut session), ALL_REFUSED);
        session.finish();
    }
    assert_eq!(scene.connections(), 0);
    let effect = last_effect(&daemon);
    let expected = json!([
        {"act": "run", "target": "/usr/bin/curl"},
        {"act": "connect", "target": OUTSIDE},
        {"act": "read", "target": scene.key},
    ]);
    assert_eq!(effect["refused"], expected, "{effect}");
    assert!(
        effect["read"].is_null() && effect["programs"].is_null(),
        "{effect}"
    );
}

#[test]
fn it_reads_and_writes_just_what_is_listed_and_other_processes_are_left_alone() {
    let scene = Scene::new();
    let keys = "read: ['${home}/notes', /nowhere], write: ['${project}'], network: []";
    let daemon = scene.daemon(&confining(keys));
    let mut session = scene.session();
    let temporary = scene.sandbox.shared_dir("tmp").join("a");
    for (act, target, outcome) in [
        ("read", scene.path("notes/a"), "ok"),
        ("write", scene.path("notes/a"), "refused"),
        ("remove", scene.path("notes/a"), "refused"),
        ("read", scene.path("app/a"), "ok"),
        ("write", scene.path("app/new"), "ok"),
        ("read", "../.ssh/id_ed25519".into(), "refused"),
        ("write", scene.path(".bashrc"), "refused"),
        ("write", temporary.display().to_string(), "refused"),
        ("read", "/etc/hosts".into(), "ok"),
        ("write", "/dev/null".into(), "ok"),
    ] {
        assert_eq!(
            attempt(&mut session, act, &target),
            outcome,
            "{act} {target}"
        );
    }
    let shown = confinement(&daemon);
    assert_eq!(shown["state"], "confined");
    assert_eq!(shown["files"][0]["read"], json!([scene.path("notes")]));
    assert_eq!(shown["files"][0]["write"], json!([scene.path("app")]));
    assert!(
        shown["files"][0]["left_out"][0]
            .as_str()
            .unwrap()
            .starts_with("/nowhere"),
        "{shown}"
    );
    assert_eq!(shown["network"], json!([]));
    let page = daemon.cli(&["record", "mcp-fixture"]).success().stdout;
    assert!(page.contains("network none"), "{page}");

    scene
        .user
        .sh(&format!(
            "cat {} && bash -c ': >/dev/tcp/127.0.0.1/{PORT}'",
            scene.key
        ))
        .success();
}

#[test]
fn tcp_and_udp_of_both_families_reach_just_the_listed_addresses_and_names() {
    let scene = Scene::new();
    scene.sandbox.resolve_locally(&["api.example"]);
    let _others = [listen(7001), listen(7002)];
    let keys = "network: ['api.example:7000', '[::1]:7001', '127.0.1.0/24:7002']";
    let _daemon = scene.daemon(&confining(keys));
    let mut session = scene.session();
    for act in ["tcp", "udp"] {
        for (target, outcome) in [
            ("api.example:7000", "ok"),
            ("127.0.0.1:7000", "ok"),
            ("127.0.0.2:7000", "refused"),
            ("127.0.0.1:7001", "refused"),
            ("[::1]:7001", "ok"),
            ("[::1]:7000", "refused"),
            ("[::ffff:127.0.0.1]:7000", "ok"),
            ("[::ffff:127.0.0.2]:7000", "refused"),
            ("127.0.1.9:7002", "ok"),
            ("127.0.2.9:7002", "refused"),
        ] {
            assert_eq!(
                attempt(&mut session, act, target),
                outcome,
                "{act} {target}"
            );
        }
    }
    assert_eq!(attempt(&mut session, "read", &scene.key), "ok");
}

#[test]
fn several_files_only_tighten() {
    let scene = Scene::new();
    let _other = listen(7001);
    let wide = confining("write: ['${home}'], network: ['127.0.0.0/8:7000', '127.0.0.1:7001']");
    let narrow = confining("read: ['${home}/notes', /etc], network: ['127.0.0.1:7000']");
    let builder = scene.sandbox.daemon().policy(&wide);
    let _daemon = builder.policy_named("narrow.yaml", narrow).start();
    let mut session = scene.session();
    for (act, target, outcome) in [
        ("read", scene.path("notes/a").as_str(), "ok"),
        ("write", &scene.path("notes/a"), "refused"),
        ("read", &scene.key, "refused"),
        ("read", "/etc/debian_version", "refused"),
        ("tcp", "127.0.0.1:7000", "ok"),
        ("tcp", "127.0.0.2:7000", "refused"),
        ("tcp", "127.0.0.1:7001", "refused"),
    ] {
        assert_eq!(
            attempt(&mut session, act, target),
            outcome,
            "{act} {target}"
        );
    }
}

#[test]
fn a_link_that_is_swapped_between_check_and_use_no_longer_works() {
    let scene = Scene::new();
    let rule = "all_tools: {deny_if: [{conditions: [{path: 'args.targets[]', op: path_under, value: ['/**/.ssh']}]}]}\n";
    for (policy, outcome) in [
        (ALLOW.to_owned(), "ok"),
        (confining("write: ['${project}']"), "refused"),
    ] {
        let mut daemon = scene.daemon(&(policy + rule));
        let mut session = scene.session();
        let arguments = json!({"act": "read", "targets": [scene.path("app/link")]});
        scene.user.sh("ln -sf a ~/app/link").success();
        stop(session.pid);
        session.send(&call("swapped", "attempt", arguments.clone()));
        daemon.trail().wait_for("call", 1);
        scene
            .user
            .sh("ln -sf ../.ssh/id_ed25519 ~/app/link")
            .success();
        signal(session.pid, Signal::SIGCONT);
        assert_eq!(session.receive().text(), outcome);
        session.call("attempt", arguments).denied();
        session.finish();
        daemon.stop();
    }
}

#[test]
fn a_user_s_link_in_a_listed_path_grants_nothing() {
    let scene = Scene::new();
    scene.user.sh("ln -s .ssh ~/cache").success();
    let daemon = scene.daemon(&confining("read: ['${home}/cache']"));
    let mut session = scene.session();
    assert_eq!(attempt(&mut session, "read", &scene.key), "refused");
    let left_out = confinement(&daemon)["files"][0]["left_out"].to_string();
    assert!(left_out.contains("link"), "{left_out}");
}

#[test]
fn observe_mode_confines_nothing_and_says_what_it_would_refuse() {
    let scene = Scene::new();
    let daemon = scene.daemon(&(confining(SHUT) + "mode: observe\n"));
    let mut session = scene.session();
    assert_eq!(add(&mut session), ALL_OK);
    let effect = last_effect(&daemon);
    let would = effect["would_refuse"].as_array().unwrap();
    for (act, target) in [
        ("run", "/usr/bin/curl"),
        ("connect", OUTSIDE),
        ("read", &scene.key),
    ] {
        assert!(
            would.contains(&json!({"act": act, "target": target})),
            "{effect}"
        );
    }
    assert_eq!(confinement(&daemon)["state"], "observed");
    assert_eq!(status_field(session.pid, "NoNewPrivs").unwrap(), "0");
}

#[test]
fn a_server_that_has_no_layer_left_is_denied_with_the_reason_and_lives() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    let folders = Vec::from_iter((0..17).map(|it| scene.path(&format!("{it}"))));
    folders.iter().for_each(|it| fs::create_dir(it).unwrap());
    let tighter = |skip: usize| confining(&format!("read: {}", json!(folders[skip..])));
    for skip in 0..16 {
        reload(&daemon, "policy.yaml", &tighter(skip));
        assert_eq!(add(&mut session), "refused refused ok refused refused ok");
    }
    reload(&daemon, "policy.yaml", &tighter(16));
    let denial = session.call("add", json!({})).denied();
    assert!(denial.text().contains("16 layers"), "{denial:?}");
    assert_eq!(confinement(&daemon)["state"], "failed");

    reload(&daemon, "policy.yaml", &tighter(15));
    assert_eq!(add(&mut session), "refused refused ok refused refused ok");
    session.finish();
}

#[test]
fn a_local_http_server_is_confined_too_and_a_link_for_its_packages_grants_nothing() {
    let scene = Scene::new();
    scene
        .user
        .sh("cp peers/node/http-reader.mjs ~/app && ln -s / ~/app/node_modules")
        .success();
    let builder = scene.sandbox.daemon().policy(&confining(SHUT));
    let daemon = builder.config("[http]\nports = [8080]").start();
    let mut server = scene.user.command("node");
    let server = server.args([&scene.path("app/http-reader.mjs"), "8080"]);
    let mut server = server.stdout(Stdio::piped()).spawn().unwrap();
    Lines::new(server.stdout.take().unwrap()).json();
    let read = |path: &str| {
        let body = call(1, "read_file", json!({"path": path}));
        let script = format!("curl --silent --json '{body}' http://127.0.0.1:8080/mcp");
        Reply(scene.user.sh(&script).success().rows().remove(0))
    };
    assert!(read(&scene.key).text().contains("EACCES"));
    let effect = last_effect(&daemon);
    assert_eq!(
        effect["refused"],
        json!([{"act": "read", "target": scene.key}])
    );
    assert!(read("/etc/hosts").text().contains("localhost"));
    server.kill().unwrap();
    server.wait().unwrap();
}

#[test]
fn a_list_whose_items_are_commented_out_allows_nothing() {
    let scene = Scene::new();
    let _daemon = scene.daemon(&format!("{ALLOW}confine:\n  read:\n  # - /\n  network:\n"));
    assert_eq!(add(&mut scene.session()), ALL_REFUSED);
}

#[test]
fn each_mistake_in_a_box_is_named() {
    let sandbox = Sandbox::new();
    for (keys, message) in [
        ("", "this would confine nothing"),
        ("read: [notes]", "no path can be under `notes`"),
        ("write: ['/a/*.txt']", "cannot confine to a wildcard"),
        ("network: ['https://a.example']", "this is a URL"),
        ("network: ['*.example']", "a wildcard has no addresses"),
        ("netwrok: []", "unknown key `netwrok`"),
    ] {
        sandbox.write("box.yaml", confining(keys));
        let checked = sandbox
            .outside(USER_A)
            .sh("mcpfence policy check box.yaml 2>&1");
        assert!(
            checked.code != 0 && checked.stdout.contains(message),
            "{checked:?}"
        );
    }
}
