use mcpfence_ebpf::http::{looks_like_mcp, route};

const BOTH: &str = "Accept: application/json, text/event-stream\r\n";

fn request(line: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n{body}").into_bytes()
}

#[test]
fn requests_of_every_generation_are_held() {
    let token = format!("Authorization: Bearer {}\r\n", "x".repeat(6000));
    let late = format!(r#"{{"pad":"{}","method":"tools/call"}}"#, "x".repeat(9000));
    for (line, headers, body) in [
        ("POST /mcp", BOTH, ""),
        (
            "POST /",
            "accept:text/event-stream\r\nACCEPT: Application/JSON\r\n",
            "\x1f\x08 compressed, or so",
        ),
        (
            "POST /mcp",
            &format!("{token}{BOTH}"),
            r#"{"jsonrpc":"2.0","id":1}"#,
        ),
        ("POST /mcp", BOTH, &late),
        ("POST /x", "Mcp-Method: tools/call\r\n", ""),
        (
            "POST /x",
            "",
            r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/call"}"#,
        ),
        ("POST /messages/?session_id=1", "", ""),
        ("GET /sse", "Accept: text/event-stream\r\n", ""),
        (
            "GET /api/mcp/events?a=1",
            "Accept: text/event-stream\r\n",
            "",
        ),
    ] {
        let (method, target) = line.split_once(' ').unwrap();
        let path = target.split('?').next().unwrap();
        let expected = route(method.as_bytes(), path.as_bytes());
        assert_eq!(
            looks_like_mcp(&request(line, headers, body)),
            Some(expected),
            "{line} {body:.40}"
        );
    }
}

#[test]
fn ordinary_web_traffic_is_not_held() {
    let chat = r#"{"model":"m","messages":[{"content":"say \"method\":\"tools/call\""}]}"#;
    for (line, headers, body) in [
        ("GET /", BOTH, ""),
        ("GET /mcp", "Accept: text/html\r\n", ""),
        ("GET /events", "Accept: text/event-stream\r\n", ""),
        ("PUT /mcp", BOTH, ""),
        (
            "POST /login",
            "Cookie: sessionid=1\r\nX-Mcp-Like: 1\r\n",
            "a=1",
        ),
        (
            "POST /upload",
            "Accept: application/json, application/octet-stream\r\n",
            "",
        ),
        (
            "POST /v1/chat/completions",
            "Accept: text/event-stream\r\n",
            chat,
        ),
        (
            "POST /v1/chat/completions",
            BOTH,
            r#"{"model":"m","stream":true}"#,
        ),
        (
            "POST /",
            "Accept: application/json\r\n",
            r#"{"jsonrpc":"2.0","method":"eth_call"}"#,
        ),
    ] {
        assert_eq!(
            looks_like_mcp(&request(line, headers, body)),
            None,
            "{line} {body}"
        );
    }
}
