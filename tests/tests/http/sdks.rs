//! The official clients against the official servers, none of which was declared.

use mcpfence_tests::*;

use crate::site::*;

fn exercise(mut client: SdkClient) -> String {
    assert_eq!(
        client.call("allowed", json!({})).allowed().text(),
        "ran allowed"
    );
    client.call("forbidden", json!({})).denied();
    client.call("allowed", json!({})).allowed();
    assert_eq!(client.tools(), ["allowed", "forbidden", "limited"]);
    client.call("hidden", json!({})).denied();
    let passed = [(); 3].map(|()| client.call("limited", json!({})).is_allowed());
    assert_eq!(passed, [true, true, false]);
    let protocol = client.protocol.clone();
    client.close();
    protocol
}

/// Returns the protocol that each client agreed on.
fn governs(start: impl Fn(&Sandbox) -> Site, path: &str, sdks: &[Sdk]) -> Vec<String> {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let (site, user) = (start(&sandbox), sandbox.user(USER_A));
    let connect = if path == "/sse" {
        Actor::sdk_sse
    } else {
        Actor::sdk_http
    };
    let protocols = sdks
        .iter()
        .map(|&sdk| exercise(connect(&user, sdk, &site.url(path))))
        .collect();

    let ran = ["allowed", "forbidden", "hidden", "limited"].map(|tool| site.saw(tool));
    assert_eq!(ran, [2 * sdks.len(), 0, 0, 2 * sdks.len()]);
    let calls = daemon.trail().records("call");
    assert_eq!(calls.len(), 7 * sdks.len());
    assert!(calls.iter().all(|call| call["user"] == USER_A.name));
    let sessions = calls.chunk_by(|a, b| a["session"] == b["session"]);
    assert_eq!(sessions.count(), sdks.len());
    let outcomes = daemon.trail().wait_for("outcome", 4 * sdks.len());
    assert!(
        outcomes.iter().all(|it| it["outcome"] == "ok"),
        "{outcomes:?}"
    );
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
    protocols
}

const FIRST: [Sdk; 2] = [Sdk::TypeScript1, Sdk::Python1];
const SECOND: [Sdk; 2] = [Sdk::TypeScript2, Sdk::Python2];

#[test]
fn a_node_server_with_sessions_is_governed() {
    let protocols = governs(
        |sandbox| Site::node(sandbox, "1", "::"),
        "/mcp",
        &[FIRST, SECOND].concat(),
    );
    assert_eq!(protocols, ["2025-11-25"; 4]);
}

#[test]
fn a_node_server_of_the_second_generation_is_governed() {
    let sdks = [Sdk::Python2, Sdk::TypeScript2, Sdk::TypeScript1];
    let protocols = governs(
        |sandbox| Site::node(sandbox, "2", "127.0.0.1"),
        "/mcp",
        &sdks,
    );
    assert_eq!(protocols, ["2026-07-28", "2026-07-28", "2025-11-25"]);
}

#[test]
fn a_python_server_with_sessions_is_governed() {
    governs(
        |sandbox| Site::python(sandbox, "1", "http_server.py", ["1", "http"]),
        "/mcp",
        &FIRST,
    );
}

#[test]
fn a_python_server_of_the_second_generation_is_governed() {
    let protocols = governs(
        |sandbox| Site::python(sandbox, "2", "http_server.py", ["2", "http"]),
        "/mcp",
        &SECOND,
    );
    assert_eq!(protocols, ["2026-07-28"; 2]);
}

#[test]
fn a_node_server_on_the_old_transport_is_governed() {
    governs(
        |sandbox| Site::node(sandbox, "1", "127.0.0.1"),
        "/sse",
        &FIRST,
    );
}

#[test]
fn a_python_server_on_the_old_transport_is_governed() {
    governs(
        |sandbox| Site::python(sandbox, "1", "http_server.py", ["1", "sse"]),
        "/sse",
        &[Sdk::Python1, Sdk::TypeScript1],
    );
}

#[test]
fn a_server_on_ipv6_is_governed() {
    let sandbox = Sandbox::new();
    let _daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "1", "::1");
    exercise(
        sandbox
            .user(USER_A)
            .sdk_http(Sdk::TypeScript1, &format!("http://{}/mcp", site.at("::1"))),
    );
    assert!(std::net::TcpStream::connect(site.address()).is_err());
}

#[test]
fn a_call_whose_stream_is_resumed_gets_its_reply_and_its_outcome() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let mut client = sandbox
        .user(USER_A)
        .sdk_http(Sdk::TypeScript1, &site.url("/conformance"));
    assert_eq!(
        client.call("test_reconnection", json!({})).text(),
        "resumed"
    );
    assert_eq!(daemon.trail().wait_for("outcome", 1)[0]["outcome"], "ok");
}

#[test]
fn a_client_that_asked_for_a_task_learns_why_its_call_was_stopped() {
    let sandbox = Sandbox::new();
    let policy = "version: 1\ndefault: allow\ntools:\n  forbidden: {action: deny, reason: Not today}\n  limited: {action: require_approval}\n";
    let _daemon = sandbox.daemon().policy(policy).start();
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let user = sandbox.user(USER_A);
    for mut client in [
        user.sdk(Sdk::TypeScript1, &sandbox.fixture()),
        user.sdk_http(Sdk::TypeScript1, &site.url("/mcp")),
        user.sdk_sse(Sdk::TypeScript1, &site.url("/sse")),
    ] {
        for (tool, words) in [("forbidden", "Not today"), ("limited", "Approval id: ")] {
            let reply = client.call_as_task(tool);
            let error = reply.text();
            assert!(
                error.contains("-31001") && error.contains(words),
                "{reply:?}"
            );
        }
    }
}
