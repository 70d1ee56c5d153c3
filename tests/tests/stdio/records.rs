//! What the trail says of stdio calls, who may read it, and the limits that outlive a server.

use mcpfence_tests::*;

use crate::rig::*;

#[test]
fn each_call_has_a_record_and_an_outcome() {
    let rig = Rig::new();
    let server = rig.sandbox.named_fixture("notes");
    let mut session = rig.connect(&server).initialize();
    session.call("allowed", json!({})).allowed();
    session.call("forbidden", json!({})).denied();
    session.call(
        "allowed",
        json!({"reply_with": {"content": [], "isError": true}}),
    );
    session.finish();

    let outcomes = rig.daemon.trail().wait_for("outcome", 2);
    let rows = rig.daemon.cli(&["audit", "--json"]).rows();
    let calls: Vec<_> = rows.iter().filter(|row| row["kind"] == "call").collect();
    let summary = |call: &&Value| {
        assert_eq!(call["user"], USER_A.name);
        assert_eq!(call["server"], format!("exe:{}", server.argv[0]));
        assert!(call["time"].is_string() && call["policy"].is_string());
        let outcome = outcomes
            .iter()
            .find(|outcome| outcome["call"] == call["seq"]);
        json!([
            call["tool"],
            call["verdict"],
            call["rule"],
            outcome.map(|it| &it["outcome"])
        ])
    };
    let expected = json!([
        ["allowed", "allow", null, "ok"],
        ["forbidden", "deny", "policy#/tools/forbidden/action", null],
        ["allowed", "allow", null, "tool_error"],
    ]);
    assert_eq!(calls.iter().map(summary).collect::<Value>(), expected);
}

#[test]
fn the_record_is_written_before_the_server_has_the_call() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture_with(mute());
    let mut session = rig.connect(&server);
    for count in 1..=RACES {
        deliver(&mut session, &server, line(&allowed(count)));
        assert_eq!(
            rig.daemon
                .trail()
                .text()
                .matches(r#""kind":"call""#)
                .count(),
            count
        );
    }
}

#[test]
fn one_user_cannot_read_anothers_records() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let _open = [USER_A, USER_B].map(|user| {
        let mut session = rig.sandbox.user(user).connect(&server);
        session
            .call(&format!("tool-of-{}", user.name), json!({}))
            .allowed();
        session
    });
    for command in ["audit", "sessions"] {
        let seen_by = |reader| {
            let shown = rig.daemon.cli_as(reader, &[command, "--json"]).stdout;
            [USER_A, USER_B].map(|user| shown.contains(user.name))
        };
        assert_eq!(seen_by(USER_A), [true, false]);
        assert_eq!(seen_by(USER_B), [false, true]);
        assert_eq!(seen_by(USER_AUDITOR), [true, true]);
        assert_eq!(seen_by(ROOT), [true, true]);
    }
    let asked = rig.daemon.cli_as(USER_B, &["audit", "--user", USER_A.name]);
    assert!(!asked.stdout.contains("tool-of-user-a"));
    let state = rig.daemon.setup.state_dir.display();
    let on_disk = |user| {
        rig.sandbox
            .user(user)
            .sh(&format!("grep -r tool-of-user-a {state}"))
    };
    on_disk(ROOT).success();
    assert_eq!(on_disk(USER_B).stdout, "");
}

#[test]
fn with_no_policy_everything_is_allowed_and_recorded() {
    let rig = Rig::with(|daemon| daemon);
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    assert_eq!(session.tools(), ["allowed", "forbidden", "hidden"]);
    session.call("forbidden", json!({})).allowed();
    assert_eq!(rig.daemon.trail().verdicts(), ["forbidden allow"]);
}

#[test]
fn capped_write_passes_exactly_30_calls_across_server_restarts() {
    let rig =
        Rig::with(|daemon| daemon.policy_file("tests/policies/policylayer/capped-write.json"));
    let server = rig.sandbox.fixture();
    let mut passed = Vec::new();
    for _ in 0..4 {
        let mut session = rig.connect(&server).initialize();
        session.call("any_other_tool", json!({})).denied();
        passed.extend((0..12).map(|_| session.call("save_session_state", json!({})).is_allowed()));
        session.finish();
    }
    assert_eq!(passed, [vec![true; 30], vec![false; 18]].concat());
    assert_eq!(server.calls_of("save_session_state"), 30);
    assert_eq!(server.calls_of("any_other_tool"), 0);

    let mut other_user = rig.sandbox.user(USER_B).connect(&server);
    other_user.call("save_session_state", json!({})).allowed();
}
