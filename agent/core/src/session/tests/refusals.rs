//! Only what all servers read alike is forwarded.

use super::rig::*;
use crate::judge::RefusalRule::{self, *};
use crate::wire::MAX_BATCH;

/// Each line is refused when enforcing, and recorded but unchanged when observing.
fn assert_refused(rule: RefusalRule, lines: &[impl AsRef<[u8]>]) {
    for line in lines {
        let line = [
            line.as_ref().strip_suffix(b"\n").unwrap_or(line.as_ref()),
            b"\n",
        ]
        .concat();
        let shown = String::from_utf8_lossy(&line[..line.len().min(200)]);
        let mut rig = Rig::new();
        rig.client(&line);
        let rules: Vec<_> = rig
            .judge
            .refusals
            .iter()
            .map(|r| (r.rule, r.enforced))
            .collect();
        assert_eq!(rules, [(rule, true)], "{shown}");
        assert_eq!(
            (rig.forwarded().len(), rig.judge.calls.len()),
            (0, 0),
            "{shown}"
        );
        let answer = rig.answer();
        assert!(
            answer.get(0).unwrap_or(&answer)["error"]["code"].is_i64(),
            "{shown}"
        );
        assert_eq!(rig.client(call("9", "next")).forwarded(), call("9", "next"));

        let mut rig = Rig::new().observing();
        assert_eq!(rig.client(&line).out.to_server, line);
        assert!(rig.delivered().is_empty() && !rig.judge.refusals[0].enforced);
    }
}

#[test]
fn a_line_must_be_exactly_one_strict_value() {
    let good = call("1", "a");
    let good = good.trim_end();
    assert_refused(
        Malformed,
        &[
            format!("{good}{good}"),
            format!("{good} x"),
            format!("\u{feff}{good}"),
            format!("\u{1e}{good}"),
            format!("{good}\0"),
            format!("{good}\r\r\n"),
            format!("/**/{good}"),
            format!(
                r#"{{"method":"ping","id":2,"params":{}{good}{}}}"#,
                '\r', '\r'
            ),
            good.replace(r#""method""#, "method"),
            good.replace('"', "'"),
            call_with("1", "a", r#"{"n":NaN}"#),
            call_with("1", "a", r#"{"n":1,}"#),
            call_with("1", "a", "{\"text\":\"\u{c}\"}"),
            call_with(
                "1",
                "a",
                "{\"text\":\"\u{2028}{method:'tools/call'}\u{2028}\"}",
            ),
            good[..good.len() - 1].to_owned(),
            "Content-Length: 2".to_owned(),
            "\r \n".to_owned(),
        ],
    );
    assert_refused(
        Malformed,
        &[
            &b"{\"method\":\"tools\xc0\xafcall\"}"[..],
            b"{\0}\0",
            b"\"\xed\xa0\xbd\"",
        ],
    );
}

#[test]
fn keys_may_not_repeat_or_imitate_those_that_matter() {
    let good = call("1", "a");
    let with = |old: &str, new: &str| good.replacen(old, &format!("{new},{old}"), 1);
    assert_refused(
        AmbiguousKey,
        &[
            with(r#""name""#, r#""name":"forbidden""#),
            with(r#""name""#, r#""n\u0061me":"forbidden""#),
            with(r#""name""#, r#""Name":"forbidden""#),
            with(r#""name""#, r#""name\u0000":"forbidden""#),
            with(r#""name""#, r#""ARGUMENTS":{}"#),
            with(r#""id""#, r#""paramſ":{}"#),
            with(r#""id""#, r#""ID":2"#),
            with(r#""id""#, r#""Result":{}"#),
            good.replace("method", "Method"),
            call_with("1", "a", r#"{"a":[{"b":{"c":1,"c":2}}]}"#),
            request(
                "1",
                "resources/read",
                r#"{"uri":"a:b","URI":"a:forbidden"}"#,
            ),
            request(
                "1",
                "subscriptions/listen",
                r#"{"notifications":{"ResourceSubscriptions":[]}}"#,
            ),
        ],
    );
}

#[test]
fn a_message_must_be_clearly_one_thing() {
    let good = call("1", "a");
    assert_refused(
        AmbiguousMessage,
        &[
            good.replace(r#""id""#, r#""result":{},"id""#),
            good.replace(r#""id""#, r#""error":null,"id""#),
            good.replace(r#","id":1"#, ""),
            call("null", "a"),
            call("true", "a"),
            call("[1]", "a"),
            call(&format!("\"{}\"", "x".repeat(2000)), "a"),
            call("1", r"a\u0000b"),
            call_with("1", "a", r#""{\"path\":\"/\"}""#),
            good.replace("tools/call", "Tools/Call"),
            good.replace("tools/call", "tools/call "),
            good.replace("tools/call", r"tools/call\u0000x"),
            good.replace("tools/call", "tools_call"),
            good.replace(r#""tools/call""#, r#"["tools/call"]"#),
            request("1", "tools/call", r#"["forbidden",{}]"#),
            request("1", "tools/call", r#"{"name":["forbidden"]}"#),
            request(
                "1",
                "subscriptions/listen",
                r#"{"notifications":{"resourceSubscriptions":"a:b"}}"#,
            ),
            batch(&[batch(std::slice::from_ref(&good))]),
            batch(&[good.clone(), call("null", "a")]),
            serde_json::to_string(&good).unwrap(),
            "[]".to_owned(),
        ],
    );
}

#[test]
fn depth_and_batches_are_limited() {
    let nested = |depth: usize| {
        call_with(
            "1",
            "a",
            &format!(
                r#"{{"a":{}{}}}"#,
                "[".repeat(depth - 3),
                "]".repeat(depth - 3)
            ),
        )
    };
    assert_eq!(Rig::new().client(nested(128)).forwarded(), nested(128));
    assert_refused(
        TooLarge,
        &[
            nested(129),
            nested(100_000),
            batch(&vec![call("1", "a"); MAX_BATCH + 1]),
        ],
    );
}

#[test]
fn past_the_size_limit_the_request_gets_an_error_and_the_next_works() {
    let line = call_with(
        "41",
        "a",
        &format!(r#"{{"id":1,"text":"{}"}}"#, "x".repeat(5000)),
    );
    assert_eq!(Rig::limited(line.len() - 1).client(&line).forwarded(), line);
    for limit in [100, line.len() - 2] {
        let mut rig = Rig::limited(limit);
        for piece in line.as_bytes().chunks(64) {
            assert!(rig.client(piece).session.buffered() <= limit);
        }
        let answer = rig.answer();
        assert_eq!(
            (answer["id"].as_i64(), answer["error"]["code"].as_i64()),
            (Some(41), Some(-31002))
        );
        assert_eq!(rig.client(call("2", "a")).forwarded(), call("2", "a"));
        assert_eq!(
            Rig::limited(limit).observing().client(&line).forwarded(),
            line
        );
    }
}

#[test]
fn names_are_compared_after_unescaping() {
    let line = r#"{"m\u0065thod":"tools\/call","params":{"n\u0061me":"f\u006frbidden"},"id":1}"#;
    assert_eq!(
        Rig::new().client(line).client("\n").judge.calls,
        ["deny forbidden 1"]
    );
}

#[test]
fn a_last_line_with_no_ending_is_judged() {
    for (name, forwarded) in [("a", call("1", "a").trim_end()), ("forbidden", "")] {
        let mut rig = Rig::new();
        assert_eq!(rig.client(call("1", name).trim_end()).forwarded(), "");
        assert_eq!(rig.client_eof().forwarded(), forwarded);
    }
    assert_eq!(
        Rig::new()
            .client(&call("1", "a")[..40])
            .client_eof()
            .forwarded(),
        ""
    );
}

#[test]
fn what_is_merely_unusual_is_forwarded() {
    for line in [
        "\n \t\r\n".to_owned(),
        call("1", "a").replace('\n', "\r\n"),
        format!(" \t{}", call_with("1", "a", "null")),
        call_with("1", "a", r#"{"Name":1,"name":2,"Method":"x"}"#),
        call_with("1", "a", "{\"text\":\"one\u{2028}{two}\u{85}\"}"),
        request("1", "vendor/thing", r#"{"Name":1}"#),
        "{\"jsonrpc\":\"2.0\",\"id\":null,\"error\":{}}\n".to_owned(),
    ] {
        assert_eq!(Rig::new().client(&line).forwarded(), line);
    }
}

#[test]
fn a_refused_response_does_not_fail_the_call_with_its_id() {
    let response = result("1", r#"{"a":1,"a":2}"#);
    assert!(Rig::new().client(response).answer()["id"].is_null());
}

#[test]
fn an_observed_flaw_does_not_keep_its_call_from_the_trail() {
    let line = format!(
        "\u{feff}{}",
        call_with("1", "forbidden", r#"{"a":1,"a":2}"#)
    );
    assert_eq!(
        Rig::new().observing().client(line).judge.calls,
        ["deny forbidden 1"]
    );
}
