use mcpfence_tests::*;

use crate::{POLICY, pending};

const THREE: &str = "all_tools: {limits: [{counter: n, max: 3, window: hour, scope: host}]}";

fn hop<'a>(script: &'a std::path::Path, args: &[&'a str]) -> Vec<&'a str> {
    [&["python3", script.to_str().unwrap()], args].concat()
}

/// Checks that each call was seen at this many places, and paid for at one.
fn pays_once(daemon: &Daemon, mut session: Session, server: &Server, places: usize) {
    daemon
        .cli(&["approve", &pending(session.call("pay", json!({})))])
        .success();
    session.call("pay", json!({})).allowed();
    let records = daemon.trail().records("call");
    assert_eq!(records.len(), 1 + places);
    for pair in records[1..].windows(2) {
        assert_eq!(pair[1]["hop_of"], pair[0]["seq"]);
        assert_eq!(pair[1]["approval"], pair[0]["approval"]);
    }

    // The same bytes again are a second call.
    let same = call(7, "work", json!({}));
    assert_eq!(
        [0; 3].map(|_| session.exchange(&same).is_allowed()),
        [true, true, false]
    );
    assert_eq!((server.calls_of("pay"), server.calls_of("work")), (1, 2));
}

#[test]
fn a_call_through_two_wrappers_is_approved_and_charged_once() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(&format!("{POLICY}{THREE}")).start();
    let script = sandbox.path("peers/python/hop.py");
    let server = sandbox
        .fixture()
        .wrapped(&hop(&script, &["wrap"]))
        .wrapped(&hop(&script, &["wrap"]));
    pays_once(
        &daemon,
        sandbox.user(USER_A).connect(&server).initialize(),
        &server,
        3,
    );
}

#[test]
fn a_call_through_another_user_s_daemon_is_approved_and_charged_once() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(&format!("{POLICY}{THREE}")).start();
    let (script, socket) = (
        sandbox.path("peers/python/hop.py"),
        sandbox.path("engine.sock"),
    );
    let server = sandbox
        .fixture()
        .wrapped(&hop(&script, &["serve", socket.to_str().unwrap()]));
    let mut engine = sandbox
        .root()
        .command("python3")
        .args(&server.argv[1..])
        .spawn()
        .unwrap();
    wait_until("the socket", || socket.exists());

    let attach = sandbox.server(&hop(&script, &["attach", socket.to_str().unwrap()]));
    pays_once(
        &daemon,
        sandbox.user(USER_A).connect(&attach).initialize(),
        &server,
        2,
    );
    assert!(engine.wait().unwrap().success());
}

#[test]
fn identical_calls_that_are_under_way_together_count_each() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(&format!("{POLICY}{THREE}")).start();
    let (server, client) = (sandbox.fixture(), sandbox.user(USER_A).client());
    let mut sessions = [
        client.connect(&server, Channel::Sockets),
        client.connect(&server, Channel::Sockets),
        sandbox.user(USER_A).connect(&server),
        sandbox.root().connect(&server),
    ];
    for (count, session) in sessions.iter_mut().enumerate() {
        session.send(&call(1, "work", json!({"reply_never": true})));
        daemon.trail().wait_for("call", count + 1);
    }
    assert_eq!(
        daemon.trail().verdicts(),
        ["work allow", "work allow", "work allow", "work deny"]
    );
}
