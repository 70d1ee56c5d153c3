//! A governed port behaves as it did before, to the client and to the server.

use std::net::Shutdown;

use mcpfence_tests::*;

use crate::raw::*;
use crate::site::*;

/// Runs `talk` without the daemon and then with it, and compares what both sides saw.
fn same_with_and_without<T: PartialEq + std::fmt::Debug>(talk: impl Fn(&Site) -> T) -> Vec<String> {
    let sandbox = Sandbox::new();
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let observe = || {
        let earlier = site.logged("body").len();
        let outcome = talk(&site);
        let mut requests = site.logged("body").split_off(earlier);
        requests
            .iter_mut()
            .for_each(|request| request["peer"] = Value::Null);
        (outcome, requests)
    };
    let without = observe();
    let daemon = enforcing(&sandbox);
    site.connect().call("allowed").allowed();
    let with = observe();
    assert!(
        with == without,
        "{:.3000}\n{:.3000}",
        format!("{with:?}"),
        format!("{without:?}")
    );
    assert_eq!(holds(&daemon), 1);
    daemon.trail().verdicts().split_off(1)
}

#[test]
fn health_checks_and_oauth_work_as_before() {
    let verdicts = same_with_and_without(|site| {
        let mut connection = site.connect();
        let form = "Content-Type: application/x-www-form-urlencoded\r\nMCP-Protocol-Version: 2025-11-25\r\n";
        [
            b"GET /health HTTP/1.1\r\nhOsT: x\r\nX-Twice: 1\r\nX-Twice: 2\r\n\r\n".to_vec(),
            message("GET /.well-known/oauth-protected-resource?a=%2F", "", ""),
            message("POST /token", form, "grant_type=authorization_code&code=1"),
            message(
                "POST /register",
                "Content-Type: application/json\r\n",
                r#"{"a":1,"a":2}"#,
            ),
            message(
                "PUT /upload",
                "Content-Encoding: zstd\r\n",
                "x".repeat(3 << 20),
            ),
            message("OPTIONS /mcp", "Origin: http://x\r\n", ""),
        ]
        .map(|request| connection.ask(request))
    });
    assert!(verdicts.is_empty());
}

#[test]
fn a_websocket_upgrade_carries_bytes_both_ways_to_their_end() {
    same_with_and_without(|site| {
        let mut connection = site.connect();
        let head = connection
            .send(
                "GET /ws HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
            )
            .head();
        let first = connection.send(b"\x81\x02hi").bytes(4);
        connection
            .send(b"last")
            .socket()
            .shutdown(Shutdown::Write)
            .unwrap();
        let last = connection.bytes(4);
        connection.expect_end();
        (head, first, last)
    });
}

#[test]
fn chunked_bodies_expectations_and_pipelines_are_judged_and_unchanged() {
    let body = call(1, "allowed", json!({"text": "é".repeat(1 << 20)})).to_string();
    let verdicts = same_with_and_without(|site| {
        let mut connection = site.connect();
        connection.send(format!(
            "POST /mcp HTTP/1.1\r\nHost: x\r\n{MCP_HEADERS}Transfer-Encoding: chunked\r\n\r\n"
        ));
        for chunk in body.as_bytes().chunks(50_001).chain([&b""[..]]) {
            connection
                .send(format!("{:x}\r\n", chunk.len()))
                .send(chunk)
                .send("\r\n");
        }
        let chunked = connection.response();
        let expecting = message(
            "POST /mcp",
            &format!("{MCP_HEADERS}Expect: 100-continue\r\n"),
            &body,
        );
        let go_on = connection
            .send(&expecting[..expecting.len() - body.len()])
            .head();
        let expected = connection.ask(&body);
        connection.send(post_call("allowed", "").repeat(2));
        [
            chunked,
            go_on,
            expected,
            connection.response(),
            connection.response(),
        ]
    });
    assert_eq!(verdicts, ["allowed allow"; 4]);
}

#[test]
fn a_forbidden_call_in_one_byte_chunks_is_denied() {
    let sandbox = Sandbox::new();
    let _daemon = enforcing(&sandbox);
    let site = Site::fixture(&sandbox, "127.0.0.1", 0);
    let mut connection = site.connect();
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: x\r\n{MCP_HEADERS}Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    );
    assert_eq!(connection.send(head).head().status, 100);
    for character in call(1, "forbidden", json!({})).to_string().chars() {
        connection.send(format!("1\r\n{character}\r\n"));
    }
    connection.ask("0\r\n\r\n").reply().denied();
    assert_eq!(site.logged("body").len(), 0);
}

#[test]
fn a_client_that_half_closes_or_speaks_http_1_0_gets_its_reply() {
    same_with_and_without(|site| {
        let mut half_closed = site.connect();
        half_closed
            .send(post_call("allowed", ""))
            .socket()
            .shutdown(Shutdown::Write)
            .unwrap();
        let reply = half_closed.response().reply();
        half_closed.expect_end();

        let mut old = site.connect();
        let status = old.send("GET /old HTTP/1.0\r\n\r\n").head().status;
        let mut rest = Vec::new();
        while !rest.ends_with(b"got ") {
            rest.extend(old.bytes(1));
        }
        old.expect_end();
        (reply, status, rest)
    });
}

#[test]
fn a_large_result_arrives_intact() {
    same_with_and_without(|site| {
        let text = "x".repeat(1 << 20);
        let pieces = [
            vec![r#"{"jsonrpc":"2.0","id":1,"result":{"text":""#],
            vec![&text; 16],
            vec![r#""}}"#],
        ]
        .concat();
        let script = site.script(json!({"type": "application/json", "pieces": pieces}));
        site.connect().ask(post_call("allowed", &script)).body
    });
}
