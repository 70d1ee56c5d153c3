//! What an idle stdio client is told when a reload, a pin or an acceptance changes its tools.

use mcpfence_tests::*;

const PINNED: &str = "version: 1\ndefault: allow\npin: true\n";

fn tool(name: &str, description: &str) -> Value {
    json!({"name": name, "description": description, "inputSchema": {"type": "object"}})
}

fn server_with(sandbox: &Sandbox, name: &str, description: &str) -> Server {
    let server = sandbox.fixture();
    server.set_tools(&[tool(name, description)]);
    server
}

/// A session that has listed its tools, with a server that has or lacks `listChanged`.
fn open(sandbox: &Sandbox, server: &Server, list_changed: bool) -> Session {
    let mut session = sandbox.user(USER_A).connect(server);
    let mut hello = initialize(0);
    hello["params"]["reply_with_capabilities"] = json!({"tools": {"listChanged": list_changed}});
    session.exchange(&hello);
    session.tools();
    session
}

fn hide(daemon: &Daemon, tool: &str) {
    daemon.write_policy("policy.yaml", &format!("{PINNED}hide: [{tool}]\n"));
    daemon.cli(&["policy", "reload"]).success();
}

#[track_caller]
fn expect_notification(session: &mut Session) {
    let expected = json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"});
    assert_eq!(session.receive().0, expected);
}

#[test]
fn only_a_session_whose_tools_change_and_whose_server_has_the_capability_is_told() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PINNED).start();
    let server = server_with(&sandbox, "a", "A.");
    let without_capability = open(&sandbox, &server, false);
    let unaffected = open(&sandbox, &server_with(&sandbox, "b", "B."), true);
    let mut affected = open(&sandbox, &server, true);
    for hidden in ["a", "other"] {
        hide(&daemon, hidden);
        expect_notification(&mut affected);
    }
    for session in [without_capability, unaffected, affected] {
        session.finish();
    }
}

#[test]
fn a_pin_that_another_session_trips_and_its_acceptance_are_told() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PINNED).start();
    let mut first = open(&sandbox, &server_with(&sandbox, "a", "Old."), true);
    let mut second = open(&sandbox, &server_with(&sandbox, "a", "New."), true);
    expect_notification(&mut first);
    daemon.cli(&["tools", "accept"]).success();
    expect_notification(&mut second);
    assert_eq!(second.tools(), ["a"]);
    second.finish();
}

#[test]
fn a_change_during_a_restart_is_told() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(PINNED).start();
    let mut session = open(&sandbox, &server_with(&sandbox, "a", "A."), true);
    daemon.write_policy("policy.yaml", &format!("{PINNED}hide: [a]\n"));
    daemon.restart();
    expect_notification(&mut session);
}

#[test]
fn the_notification_waits_for_the_end_of_the_server_s_line() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(PINNED).start();
    let server = server_with(&sandbox, "a", "A.");
    let mut busy = open(&sandbox, &server, true);
    let mut idle = open(&sandbox, &server, true);
    busy.server_writes(r#"{"jsonrpc":"2.0","#);
    // One thread carries both sessions, so it has now read the start of that line.
    idle.tools();
    hide(&daemon, "a");
    expect_notification(&mut idle);
    busy.server_writes("\"method\":\"notifications/message\"}\n");
    assert_eq!(busy.receive().0["method"], "notifications/message");
    expect_notification(&mut busy);
}
