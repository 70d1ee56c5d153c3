//! Servers and callers that must stop nothing and steer nothing.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const DENY_ALL: &str = "version: '1'\ndefault: deny\n";
const CHAT: &str = r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"hello"}]}"#;

fn tokens(site: &Site) -> String {
    site.script(json!({"type": "text/event-stream", "pieces": ["data: {\"delta\":1}\n\n", "data: [DONE]\n\n"]}))
}

#[test]
fn a_web_server_and_a_streaming_model_api_are_not_touched() {
    let sandbox = Sandbox::new();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let stream = format!("Accept: text/event-stream\r\n{}", tokens(&site));
    let requests = [
        message("GET /", "Accept: text/html\r\n", ""),
        message("POST /form", "", "a=1&method=tools"),
        message(
            "POST /rpc",
            "Accept: application/json\r\n",
            r#"{"jsonrpc":"2.0","id":1,"method":"eth_call"}"#,
        ),
        message("GET /events", &stream, ""),
        message("POST /v1/chat/completions", &stream, CHAT),
        message(
            "POST /v1/chat/completions",
            &format!("{MCP_HEADERS}{}", tokens(&site)),
            CHAT,
        ),
    ];
    let without = requests
        .each_ref()
        .map(|request| site.connect().ask(request));

    let daemon = sandbox.daemon().policy(DENY_ALL).start();
    let mut connection = site.connect();
    assert_eq!(
        requests.each_ref().map(|request| connection.ask(request)),
        without
    );
    assert_eq!(
        (
            holds(&daemon),
            relayed_connections(&daemon),
            site.saw("continued")
        ),
        (0, 0, 0)
    );
}

#[test]
fn a_request_that_only_looks_like_mcp_is_served_and_its_route_is_held_once() {
    let sandbox = Sandbox::new();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let headers = format!("{MCP_HEADERS}{}", tokens(&site));
    let requests = [
        message("POST /v1/chat", &headers, format!(" {CHAT}")),
        message("GET /sse", &headers, ""),
    ];
    let without = requests
        .each_ref()
        .map(|request| site.connect().ask(request).body);

    let daemon = sandbox.daemon().policy(DENY_ALL).start();
    for _ in 0..5 {
        assert_eq!(
            requests
                .each_ref()
                .map(|request| site.connect().ask(request).body),
            without
        );
    }
    let mut last = site.connect();
    last.ask(message("GET /", "", ""));
    wait_until("the taken connections to end", || {
        relayed_connections(&daemon) == 0
    });
    assert_eq!(holds(&daemon), 2);
    assert!(!daemon.trail().text().contains("http-fixture"));
}

#[test]
fn a_post_from_another_host_or_user_stops_no_process_and_is_reported_once() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let remote = sandbox.other_network();
    remote.link("10.0.0.1/24", "10.0.0.2/24");
    let sites = [(); 2].map(|()| Site::fixture(&sandbox, "0.0.0.0", 0));
    for _ in 0..20 {
        remote
            .within(|| Connection::to(sites[0].at("10.0.0.1")))
            .call("allowed")
            .allowed();
        Connection::as_user(USER_B, sites[1].address())
            .call("allowed")
            .allowed();
    }
    let misses = daemon.trail().wait_for("miss", 2);
    assert_eq!(
        misses
            .iter()
            .map(|miss| &miss["reason"])
            .collect::<Vec<_>>(),
        ["stranger"; 2]
    );
    assert_eq!(
        (
            holds(&daemon),
            sites[0].saw("continued"),
            sites[1].saw("continued")
        ),
        (0, 0, 0)
    );
}

#[test]
fn a_server_outside_the_scope_is_never_touched_even_on_a_named_port() {
    let sandbox = Sandbox::new();
    let outside = |host| Site::fixtures(&sandbox, &sandbox.outside(USER_A), host, PORT, 1);
    let before = outside("127.0.0.1");
    let daemon = declaring(&sandbox);
    let after = outside("::1");
    before.connect().call("forbidden").allowed();
    Connection::to(after.at("::1")).call("forbidden").allowed();
    assert_eq!(
        (holds(&daemon), daemon.trail().records("call").len()),
        (0, 0)
    );
}

/// Bodies that mention calls, and are not one well-formed request.
fn uploads() -> Vec<String> {
    let call = line(&call(1, "forbidden", json!({})));
    let log = "{\"level\":\"info\",\"method\":\"tools/call\",\"ms\":3}\n";
    vec![
        call.repeat(3),
        log.repeat(3),
        log.to_owned(),
        format!("[{call},{call}]"),
        call.replace('"', "'"),
        call.clone() + &line(&json!({"jsonrpc": "2.0", "id": 1, "result": {}})),
    ]
}

#[test]
fn logs_that_mention_calls_reach_a_route_that_has_never_answered_in_mcp() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(DENY_ALL).start();
    let web_server = Site::fixture(&sandbox, "127.0.0.1", 0);
    let mcp_server = Site::fixture(&sandbox, "127.0.0.1", 0);
    mcp_server.connect().ask(post(&initialize(0), ""));
    for site in [&web_server, &mcp_server] {
        for body in uploads() {
            let headers = "Content-Type: application/x-ndjson\r\n";
            let response = site.connect().ask(message("POST /ingest", headers, &body));
            assert_eq!(response.text(), format!("got {body}"));
        }
    }
    for kind in ["call", "refusal", "miss"] {
        assert_eq!(daemon.trail().records(kind), [] as [Value; 0]);
    }
}

#[test]
fn an_api_s_own_result_does_not_make_its_route_mcp_s() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    site.connect().ask(post(&initialize(0), ""));
    let result = r#"{"result":{"content":"ok"}}"#;
    let script = site.script(json!({"type": "application/json", "pieces": [result]}));
    for _ in 0..3 {
        let upload = message("POST /ingest", &script, &uploads()[0]);
        assert_eq!(site.connect().ask(upload).text(), result);
    }
    assert_eq!(daemon.trail().records("miss"), [] as [Value; 0]);
}

#[test]
fn an_endless_upload_of_json_lines_is_not_kept_from_the_server() {
    let sandbox = Sandbox::new();
    let _daemon = declaring(&sandbox);
    let listen = format!(
        "require('net').createServer((s) => s.on('data', () => s.write('HTTP/1.1 204 \\r\\n\\r\\n'))).listen({PORT}, () => console.log([{PORT}]))"
    );
    let site = Site::start(
        &sandbox,
        &sandbox.user(USER_A),
        &["env", "NO_COLOR=1", "node", "-e", &listen],
    );
    let lines = &uploads()[0];
    let head = "POST /ingest HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n";
    let mut connection = site.connect();
    connection.send(format!("{head}{:x}\r\n{lines}\r\n", lines.len()));
    assert_eq!(connection.head().status, 204);
}

#[test]
fn an_odd_request_that_a_new_route_answers_in_mcp_is_a_miss_and_the_next_is_refused() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let twice = call(1, "allowed", json!({}))
        .to_string()
        .replace("\"arguments\"", "\"name\":\"forbidden\",\"arguments\"");
    let ask = |path| site.connect().ask(message(path, "", &twice)).reply();
    assert_eq!(ask("POST /mcp").text(), "ran forbidden");
    assert_eq!(daemon.trail().wait_for("miss", 1)[0]["reason"], "escaped");
    for path in [
        "POST /mcp",
        "POST /MCP/",
        "POST /mcp/a/../",
        "POST /%6dcp;x",
    ] {
        assert_eq!(ask(path).0["error"]["code"], -32600, "{path}");
    }
}
