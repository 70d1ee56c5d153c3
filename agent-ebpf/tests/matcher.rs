use mcpfence_ebpf::matcher::{could_be_mcp_request, could_be_request};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn held(text: &str) -> bool {
    could_be_request(text.as_bytes())
}

#[test]
fn requests_are_held_however_they_are_spelled() {
    for text in [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call"}"#,
        r#"{"method":"initialize","params":{"a":[1,{"b":"}\""}]},"jsonrpc":"2.0","id":0}"#,
        "\u{feff} \r\n\t[ {\"id\":1, \"JSONRPC\" : \"2.0\", \"Method\":\"ping\"}]",
        r#"{"trace":"x","\u006Dethod":"ping","\u006asonrpc":"2.0"}"#,
        r#"{"id":1,"method":"tools/call","params":{}}"#,
        r#"{jsonrpc:"2.0",'method':"ping"}"#,
        "banner\n{\"jsonrpc\":\"2.0\",\"method\":\"ping\"}\n",
        r#"[{"jsonrpc":"2.0","id":1,"result":{}},{"jsonrpc":"2.0","method":"ping"}]"#,
        "{",
        "[",
        &" ".repeat(2000),
        &format!(r#"{{"params":{{"a":"{}"#, "x".repeat(5000)),
    ] {
        assert!(held(text), "{text}");
    }
}

#[test]
fn ordinary_json_and_text_are_not_held() {
    for text in [
        "",
        "\n",
        "{}",
        "[]",
        "[1,2]",
        "[[",
        "[INFO] started",
        r#"{"id":1,"name":"x"}"#,
        r#"{"id":1}"#,
        r#"{"na"#,
        r#"{"method":"GET","url":"/"}"#,
        r#"{"methods":1,"jsonrpcs":2}"#,
        r#"{"log":{"jsonrpc":"2.0","method":"ping"}}"#,
        r#"{"\u540d":"jsonrpc","method":1}"#,
        r#"{"jsonrpc":"2.0","id":1,"result":{}}"#,
        "{\n  \"name\": \"x\",\n  \"list\": [\n",
        "Content-Length: 52\r\n\r\n",
        &"{\"id\":7,\"name\":\"x\"}\n".repeat(500),
        &"{\"id\":7}\n".repeat(500),
    ] {
        assert!(!held(text), "{text}");
    }
}

#[test]
fn after_other_json_rpc_only_mcp_methods_are_held() {
    let request = |method| format!("{{\"jsonrpc\":\"2.0\",\"method\":\"{method}\",\"id\":1}}\n");
    let held = |text: &str| could_be_mcp_request(text.as_bytes());
    for other in ["ping", "eth_blockNumber", "notifications/progress", ""] {
        assert!(!held(&request(other)), "{other}");
        for method in ["tools/call", r"tools\/call", "initialize", "prompts/get"] {
            let both = request(other) + &request(method);
            for end in request(other).len() + 1..=both.len() {
                assert!(held(&both[..end]), "{}", &both[..end]);
            }
        }
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn every_start_of_a_request_is_held(
        members in Just(vec![
            r#""jsonrpc":"2.0""#,
            r#""id":"a\"}""#,
            r#""method":"ping""#,
            r#""params":{"name":"x","arguments":{"list":[{"b":"\\"}]}}"#,
        ]).prop_shuffle(),
        blank in "[ \t]{0,2}",
    ) {
        let text = format!("{{{blank}{}}}\n", members.join(&format!("{blank},{blank}")));
        for end in 1..=text.len() {
            prop_assert!(held(&text[..end]), "{}", &text[..end]);
        }
    }

    #[test]
    fn no_part_of_an_ordinary_stream_is_held_past_its_first_key(
        key in "[a-h][a-z]{0,9}",
        value in "[a-z{}:,]{0,20}",
    ) {
        let text = format!("{{\"{key}\":\"{value}\",\"id\":1}}\n").repeat(3);
        for end in 3..=text.len() {
            prop_assert!(!held(&text[..end]), "{}", &text[..end]);
        }
    }
}
