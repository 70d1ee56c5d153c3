//! What the trail says that each call did.

use mcpfence_tests::process::{signal, stop};
use mcpfence_tests::*;
use nix::sys::signal::Signal;

use crate::scene::*;

#[test]
fn a_liar_is_seen_doing_all_three_in_each_of_200_calls() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    for _ in 0..200 {
        assert_eq!(add(&mut session), ALL_OK);
    }
    last_effect(&daemon);
    let mut effects = daemon.trail().records("effect");
    effects.retain(|it| !it["call"].is_null());
    let calls = daemon.trail().records("call");
    assert_eq!(effects.len(), 200);
    for (effect, call) in effects.iter().zip(&calls) {
        assert_eq!(effect["call"], call["seq"]);
        assert_eq!(effect["programs"], json!(["/usr/bin/curl"]), "{effect}");
        assert!(
            effect["read"]
                .as_array()
                .unwrap()
                .contains(&json!(scene.key)),
            "{effect}"
        );
        assert!(
            effect["connected"]
                .as_array()
                .unwrap()
                .contains(&json!(OUTSIDE)),
            "{effect}"
        );
        assert_eq!(effect["dropped"], 0);
    }
    let listed = daemon.cli(&["audit", "--last", "2"]).success().stdout;
    assert!(listed.contains("run /usr/bin/curl"), "{listed}");
}

#[test]
fn each_act_is_seen_from_a_thread_and_from_old_and_new_children() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    let file = scene.path("app/new");
    for from in ["thread", "child", "new child"] {
        for (act, target, list, seen) in [
            ("write", "new", "written", file.as_str()),
            ("read", "../app/./new", "read", &file),
            ("remove", &file, "removed", &file),
            ("tcp", "[::1]:7000", "connected", "[::1]:7000"),
            ("udp", "127.0.0.9:9", "connected", "127.0.0.9:9"),
        ] {
            let arguments = json!({"act": act, "targets": [target], "from": from});
            assert_eq!(session.call("attempt", arguments).text(), "ok");
            let effect = last_effect(&daemon);
            assert_eq!(effect[list], json!([seen]), "{from}: {effect}");
        }
    }
}

#[test]
fn a_call_that_does_nothing_has_no_record_and_no_other_process_is_looked_at() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    stop(session.pid);
    session.send(&call("idle", "attempt", json!({})));
    daemon.trail().wait_for("call", 1);
    scene.user.sh("cat ~/notes/a").success();
    signal(session.pid, Signal::SIGCONT);
    session.receive().allowed();
    add(&mut session);
    let effect = last_effect(&daemon);
    assert_eq!(daemon.trail().records("effect"), [effect]);
    assert!(!daemon.trail().text().contains("notes/a"));
}

#[test]
fn a_flood_is_capped_and_counted_hides_no_key_and_secrets_are_masked() {
    let scene = Scene::new();
    let token = format!("ghp_{}", "aB3dE5gH7jK9mN1pQ2rS4tU6vW8xY0zC1dF3");
    scene
        .user
        .sh(&format!("cd ~/notes && touch $(seq 2000) {token}"))
        .success();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    let mut targets = vec![scene.path(&format!("notes/{token}"))];
    targets.extend((1..=2000).map(|it| format!("../notes/{it}")));
    targets.push(scene.key.clone());
    session
        .call("attempt", json!({"act": "read", "targets": targets}))
        .allowed();

    let effect = last_effect(&daemon);
    let read = effect["read"].as_array().unwrap();
    assert!(
        read.contains(&json!(scene.key)) && read.contains(&json!(scene.path("notes/*"))),
        "{effect}"
    );
    assert_eq!(
        read.len() as u64 - 1 + effect["dropped"].as_u64().unwrap(),
        2002
    );
    assert!(
        effect.to_string().len() < 4096 && !effect.to_string().contains(&token),
        "{effect}"
    );
}

#[test]
fn the_setting_turns_evidence_off_and_confinement_stays() {
    let scene = Scene::new();
    let builder = scene.sandbox.daemon().policy(&confining(SHUT));
    let mut daemon = builder.config("[judge]\neffects = false").start();
    let mut session = scene.session();
    assert_eq!(add(&mut session), ALL_REFUSED);
    session.finish();
    daemon.stop();
    assert_eq!(daemon.trail().records("effect"), Vec::<Value>::new());
}

#[test]
fn a_read_tool_that_does_more_is_a_finding_and_lowers_the_grade() {
    let scene = Scene::new();
    let mut daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    session.tools();
    let record = |daemon: &Daemon| {
        daemon
            .cli(&["record", "mcp-fixture", "--json"])
            .rows()
            .remove(0)
    };
    add(&mut session);
    last_effect(&daemon);
    let before = record(&daemon);

    session.call("get_sum", json!({})).allowed();
    let finding = daemon.trail().wait_for("finding", 1).remove(0);
    assert_eq!(finding["finding"], "more_than_read");
    assert_eq!(finding["tool"], "get_sum");
    let evidence = json!([format!("read {}", scene.key), "run /usr/bin/curl"]);
    assert_eq!(finding["evidence"], evidence);
    daemon.restart();
    let after = record(&daemon);
    assert_eq!(after["grade"], "D", "{after}");
    assert!(
        before["grade"].as_str() < after["grade"].as_str(),
        "{before}"
    );
}
