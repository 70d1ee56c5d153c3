//! Bodies and headers that servers would not all read alike.

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

const CALL: &str = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"allowed","arguments":{"mark":1}}}"#;

/// Each as the rule that it breaks, its extra headers and its body.
fn ambiguous(sandbox: &Sandbox) -> Vec<(&'static str, &'static str, Vec<u8>)> {
    sandbox.write("call", CALL);
    let packed = sandbox.shared_dir("packed").join("call.gz");
    sandbox
        .root()
        .sh(&format!("gzip <call >{}", packed.display()))
        .success();
    let with = |old: &str, new: &str| CALL.replace(old, new).into_bytes();
    let wide: Vec<_> = CALL.encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![
        ("malformed", "", format!("{CALL}{CALL}").into()),
        ("malformed", "", format!("\u{feff}{CALL}").into()),
        ("malformed", "", with(r#""method""#, "method")),
        ("malformed", "", [CALL.as_bytes(), b"\xff"].concat()),
        ("malformed", "", wide.clone()),
        (
            "ambiguous_key",
            "",
            with(r#""name""#, r#""name":"forbidden","name""#),
        ),
        (
            "ambiguous_key",
            "",
            with(r#""name""#, r#""NAME":"forbidden","name""#),
        ),
        (
            "ambiguous_message",
            "",
            with(r#""id":1"#, r#""id":1,"result":{}"#),
        ),
        ("ambiguous_message", "", with(r#""id":1,"#, "")),
        (
            "too_large",
            "",
            with(":1}", &format!(":{}{}}}", "[".repeat(128), "]".repeat(128))),
        ),
        (
            "too_large",
            "",
            with(":1}", &format!(":\"{}\"}}", "x".repeat(2 << 20))),
        ),
        (
            "encoding",
            "Content-Encoding: gzip\r\n",
            std::fs::read(packed).unwrap(),
        ),
        ("encoding", "Content-Encoding: br\r\n", CALL.into()),
        (
            "encoding",
            "Content-Type: application/json; charset=utf-16le\r\n",
            wide,
        ),
    ]
}

const SMALL_MESSAGES: &str = "[capture]\nmax_message_size = '1MiB'\n";

#[test]
fn each_kind_of_ambiguity_is_refused_on_any_path_and_the_next_call_works() {
    let sandbox = Sandbox::new();
    let daemon = sandbox
        .daemon()
        .policy(POLICY)
        .config(SMALL_MESSAGES)
        .start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0).discovered();
    let mut connection = site.connect();
    let mut expected = Vec::new();
    for (rule, headers, body) in ambiguous(&sandbox) {
        for (line, usual) in [
            ("POST /mcp", MCP_HEADERS),
            ("POST /MCP/", "Content-Type: application/json\r\n"),
        ] {
            let before = site.logged("body").len();
            let response = connection.ask(message(line, &format!("{usual}{headers}"), &body));
            let reply = response.reply();
            assert!(
                reply.text().starts_with("mcpfence refused"),
                "{rule} at {line}: {reply:?}"
            );
            assert_eq!(
                response.status,
                if reply.0["id"].is_null() { 400 } else { 200 }
            );
            assert_eq!(site.logged("body").len(), before);
            expected.push(rule);
        }
    }
    connection.call("allowed").allowed();
    let recorded = daemon.trail().wait_for("refusal", expected.len());
    assert_eq!(
        recorded
            .iter()
            .map(|record| &record["rule"])
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn an_ambiguous_first_request_to_an_undeclared_server_that_a_policy_names_is_refused() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox
        .daemon()
        .policy(&format!(
            "{POLICY}match: {{server: ['exe:*/http-fixture.mjs']}}"
        ))
        .config(SMALL_MESSAGES)
        .start();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    for (rule, headers, body) in ambiguous(&sandbox) {
        let reply = site
            .connect()
            .ask(message(
                "POST /mcp",
                &format!("{MCP_HEADERS}{headers}"),
                body,
            ))
            .reply();
        assert!(
            reply.text().starts_with("mcpfence refused"),
            "{rule}: {reply:?}"
        );
    }
    assert_eq!(site.logged("body").len(), 0);
}

#[test]
fn with_nothing_enforced_it_is_recorded_and_forwarded() {
    let sandbox = Sandbox::new();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let cases = ambiguous(&sandbox);
    let outcomes = || -> Vec<_> {
        let ask = |(_, headers, body): &(_, _, _)| {
            let response = site.connect().ask(message(
                "POST /mcp",
                &format!("{MCP_HEADERS}{headers}"),
                body,
            ));
            (
                response.status,
                response.body,
                site.last_request()["body"].clone(),
            )
        };
        cases.iter().map(ask).collect()
    };
    let without = outcomes();
    let daemon = sandbox.daemon().config(SMALL_MESSAGES).start();
    site.connect().call("allowed").allowed();
    assert!(outcomes() == without);
    assert!(
        daemon
            .trail()
            .wait_for("refusal", cases.len())
            .iter()
            .all(|record| record["verdict"] == "allow")
    );
}

#[test]
fn headers_that_disagree_with_the_body_gain_nothing() {
    let sandbox = Sandbox::new();
    let daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0).discovered();
    let body = serde_json::to_string_pretty(&modern(call(1, "forbidden", json!({}))))
        .unwrap()
        .replace('\n', "\r\n");
    let cases = [
        (
            "POST /mcp",
            "Mcp-Method: tools/call\r\nMcp-Name: allowed\r\n",
        ),
        ("POST /mcp", "Mcp-Method: ping\r\n"),
        ("POST /mcp", "Content-Type: text/plain\r\n"),
        ("POST /mcp", "Connection: Upgrade\r\nUpgrade: websocket\r\n"),
        (
            "POST /elsewhere",
            "Content-Type: application/x-www-form-urlencoded\r\n",
        ),
        ("POST http://other.example/mcp", ""),
        ("PUT /mcp", ""),
    ];
    for (line, headers) in cases {
        site.connect()
            .ask(message(line, headers, &body))
            .reply()
            .denied();
    }
    assert_eq!(
        daemon.trail().verdicts()[1..],
        vec!["forbidden deny"; cases.len()]
    );
    assert_eq!(site.saw("forbidden"), 0);
}

#[test]
fn a_second_length_cannot_smuggle_a_call() {
    let sandbox = Sandbox::new();
    let _daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let hidden = String::from_utf8(post_call("forbidden", "")).unwrap();
    let head = "POST /form HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n";
    let chunked = format!(
        "{head}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{hidden}\r\n0\r\n\r\n",
        hidden.len()
    );
    assert_eq!(site.connect().ask(chunked).text(), format!("got {hidden}"));
    let twice = format!("{head}Content-Length: {}\r\n\r\n{hidden}", hidden.len());
    assert_eq!(site.connect().ask(twice).status, 400);
    assert_eq!(site.logged("body").len(), 1);
}

#[test]
fn http_2_is_declined_or_refused_and_tls_is_reported() {
    let sandbox = Sandbox::new();
    let daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n";
    site.connect()
        .ask(post_call("allowed", offer))
        .reply()
        .allowed();
    site.connect()
        .send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        .expect_end();
    assert_eq!(daemon.trail().wait_for("refusal", 1)[0]["reason"], "HTTP/2");
    assert!(
        site.connect()
            .send(b"\x16\x03\x01")
            .head()
            .head
            .contains("Bad Request")
    );
    assert_eq!(
        daemon.trail().wait_for("miss", 1)[0]["reason"],
        "unreadable"
    );
}

#[test]
fn neither_connect_nor_an_upgrade_with_a_body_opens_a_tunnel() {
    let sandbox = Sandbox::new();
    let _daemon = declaring(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", PORT);
    let upgrade = message(
        "GET /health",
        "Connection: Upgrade\r\nUpgrade: x\r\n",
        "body",
    );
    assert_eq!(site.connect().ask(upgrade).text(), "got body");
    let mut connection = site.connect();
    assert_eq!(
        connection
            .send("CONNECT localhost:1 HTTP/1.1\r\n\r\n")
            .head()
            .status,
        200
    );
    connection.expect_end();
}
