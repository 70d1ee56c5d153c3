//! What a server asks of its client, under a judge that denies sampling.

use super::rig::*;
use crate::judge::Outcome;
use crate::record::Concern;
use crate::session::{Limits, StdioSession};

const KEYS: &str = "sampling: {action: deny}";
const PING: &str = "{\"jsonrpc\":\"2.0\",\"id\":\"s\",\"method\":\"ping\"}\n";

fn sampling(text: &str) -> String {
    request(
        "\"s\"",
        "sampling/createMessage",
        &format!(r#"{{"text":"{text}"}}"#),
    )
}

#[test]
fn a_denied_request_of_any_size_comes_back_to_the_server_as_an_error() {
    let escaped = sampling("").replace("sampling/", r"\u0073ampling\/");
    for asked in [sampling("hi"), escaped, sampling(&"a".repeat(3 << 20))] {
        let mut rig = Rig::new().inspecting(KEYS);
        rig.client(request("1", "tools/list", "{}")).forwarded();
        for piece in asked.as_bytes().chunks(asked.len() / 3) {
            rig.server(piece);
        }
        assert_eq!(rig.delivered(), PING);
        rig.save_and_restore();
        let error = rig.client(result("\"s\"", "{}")).forwarded();
        assert_eq!(
            error,
            "{\"jsonrpc\":\"2.0\",\"id\":\"s\",\"error\":{\"code\":-31001,\"message\":\"no \\\"way\\\"\\n\"}}\n"
        );
    }
}

#[test]
fn with_no_block_or_in_observe_mode_no_byte_changes() {
    for (mut rig, calls) in [
        (Rig::new(), 0),
        (Rig::new().inspecting(KEYS).observing(), 1),
    ] {
        assert_eq!(rig.server(sampling("hi")).delivered(), sampling("hi"));
        let reply = result("\"s\"", "{}");
        assert_eq!(rig.client(&reply).forwarded(), reply);
        assert_eq!(rig.judge.calls.len(), calls);
    }
}

#[test]
fn an_allowed_request_has_an_outcome_and_a_form_for_a_password_is_a_finding() {
    let form = r#"{"requestedSchema":{"properties":{"name":{},"db_password":{},"x":{"title":"API key"},"use_token":{"type":"boolean"}}}}"#;
    let asked = request("5", "elicitation/create", form);
    let mut rig = Rig::new().inspecting(KEYS);
    assert_eq!(rig.server(&asked).delivered(), asked);
    rig.client(result("5", r#"{"action":"decline"}"#));
    assert_eq!(rig.judge.outcomes, [(0, Outcome::Ok)]);
    assert_eq!(rig.judge.findings[0].finding, Concern::CredentialForm);
    assert_eq!(
        rig.judge.findings[0].evidence,
        ["the field db_password", "the field x"]
    );
}

#[test]
fn a_result_that_asks_for_what_is_denied_becomes_a_denial() {
    let asking = |method: &str| {
        let requests = format!(
            r#"{{"a":{{"method":"roots/list"}},"b":{{"method":"{method}","params":{{}}}}}}"#
        );
        result(
            "1",
            &format!(r#"{{"resultType":"input_required","inputRequests":{requests}}}"#),
        )
    };
    let mut rig = Rig::new().inspecting(KEYS);
    let allowed = asking("elicitation/create");
    assert_eq!(
        rig.client(call("1", "t")).server(&allowed).delivered(),
        allowed
    );
    let answer = rig
        .client(call("1", "t"))
        .server(asking("sampling/createMessage"))
        .answer();
    assert!(answer["id"] == 1 && answer["result"]["isError"] == true);
}

#[test]
fn a_request_that_cannot_be_judged_does_not_reach_the_client() {
    let late = format!(
        r#"{{"content":"{}","inputRequests":{{"a":{{"method":"sampling/createMessage"}}}}}}"#,
        "a".repeat(2 << 20)
    );
    for sent in [
        sampling("hi").replace("{\"method\"", "{\"method\":\"ping\",\"method\""),
        sampling("hi").replace("\"method\"", "\"Method\""),
        format!("{{}}{}", sampling("hi")),
        sampling("hi").replace(",\"params\"", ",\n\"params\""),
        format!("x\r{}", sampling("hi")),
        format!("{{\"a\":\r{}\r}}\n", sampling("hi").trim_end()),
        text_result("1", &"a".repeat(2 << 20)).replace('\n', &sampling("hi")),
        result("1", &late).replace('\n', &format!("{}\n", " ".repeat(200_000))),
    ] {
        let mut rig = Rig::new().inspecting(KEYS);
        let got = rig.server(&sent).delivered();
        assert!(
            !got.contains("sampling") && got.ends_with('\n'),
            "{got:.200}"
        );
        assert_eq!(rig.judge.refusals.len(), 1);
    }
}

#[test]
fn a_call_whose_answer_is_refused_still_gets_one() {
    let mut rig = Rig::new().inspecting(KEYS);
    let reply = result("1", r#"{"inputRequests":{},"inputRequests":{}}"#);
    assert_eq!(rig.client(call("1", "t")).server(reply).answer()["id"], 1);
}

#[test]
fn the_rest_of_a_line_that_began_before_us_passes() {
    let mut rig = Rig::of(StdioSession::new(Limits::default(), true)).inspecting(KEYS);
    for rest in [
        "{a} b {c}\"}]},\"id\":1}\n",
        "{\"jsonrpc\":\"2.0\",\"id\":2,\"result\":{}}\n",
    ] {
        assert_eq!(rig.server(rest).delivered(), rest);
    }
}
