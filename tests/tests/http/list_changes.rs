//! Idle official clients learn that a reload has changed their tools.

use mcpfence_tests::*;

use crate::site::*;

fn hide(daemon: &Daemon, tool: &str) {
    let policy = format!("version: 1\ndefault: allow\nhide: [{tool}]\n");
    daemon.write_policy("policy.yaml", &policy);
    daemon.cli(&["policy", "reload"]).success();
}

fn is_told_of_each_reload(daemon: &Daemon, mut client: SdkClient) {
    assert_eq!(client.tools(), ["allowed", "forbidden", "limited"]);
    hide(daemon, "limited");
    wait_until("the first notification", || client.list_changes() == 1);
    assert_eq!(client.tools(), ["allowed", "forbidden", "hidden"]);
    hide(daemon, "hidden");
    wait_until("the second notification", || client.list_changes() == 2);
}

#[test]
fn a_session_is_told_on_its_get_stream() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let user = sandbox.user(USER_A);
    is_told_of_each_reload(&daemon, user.sdk_http(Sdk::TypeScript1, &site.url("/mcp")));
    is_told_of_each_reload(&daemon, user.sdk_sse(Sdk::TypeScript1, &site.url("/sse")));
}

#[test]
fn a_client_of_2026_07_28_is_told_on_its_subscription() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "2", "127.0.0.1");
    let mut client = sandbox
        .user(USER_A)
        .sdk_http(Sdk::TypeScript2, &site.url("/mcp"));
    client.listen();
    is_told_of_each_reload(&daemon, client);
}

#[test]
fn a_change_during_a_restart_is_told_once_the_session_has_a_stream() {
    let sandbox = Sandbox::new();
    let mut daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let accept = "Accept: application/json, text/event-stream\r\nContent-Type: application/json";
    let send = |line: &str, headers: &str, body: &str| {
        let length = body.len();
        let mut connection = site.connect();
        connection.send(format!(
            "{line} HTTP/1.1\r\nHost: localhost:1\r\n{accept}\r\n{headers}Content-Length: {length}\r\n\r\n{body}"
        ));
        connection
    };
    let hello = send("POST /mcp", "", &initialize(1).to_string()).response();
    let session = format!(
        "Mcp-Session-Id: {}\r\n",
        hello.header("mcp-session-id").unwrap()
    );
    send(
        "POST /mcp",
        &session,
        &request(2, "tools/list", json!({})).to_string(),
    )
    .response();

    daemon.write_policy("policy.yaml", "version: 1\ndefault: allow\n");
    daemon.restart();
    let mut stream = send("GET /mcp", &session, "");
    stream.head();
    let event = stream.stream_until("\n\n");
    assert!(
        event.contains("notifications/tools/list_changed"),
        "{event}"
    );
}
