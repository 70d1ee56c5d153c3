//! Secrets on their way to the client.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::rig::*;
use crate::record::Treatment;
use crate::secret::tests::{github_token, private_key};
use crate::session::*;

const REDACT: &str = "inspect: {results: redact, except: [get_token], patterns: {ticket: 'ACME-[0-9]{8}|[0-9]{16}'}}";
const DENY: &str = "inspect: {results: deny}";
const PLACEHOLDER: &str = "MCPFENCE-REDACTED-github-token";
const MIB: usize = 1 << 20;

fn calling(keys: &'static str, tool: &str) -> Rig {
    let mut rig = Rig::new().inspecting(keys);
    rig.client(call("1", tool));
    rig
}

#[test]
fn only_the_secret_is_replaced_wherever_a_server_puts_it() {
    for message in [
        text_result("1", r"a\n% b"),
        result(
            "1",
            r#"{"structuredContent":{"%":["%"]},"n":1234567890123456}"#,
        ),
        result(
            "1",
            r#"{"contents":[{"uri":"file:///a","text":"{\"a\":\"%\"}"}]}"#,
        ),
        r#"{"jsonrpc":"2.0","id":1,"error":{"code":1,"message":"bad %","data":"%"}}"#.to_owned()
            + "\r\n",
        r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"message":"%"}}"#
            .to_owned()
            + "\n",
        batch(&[text_result("1", "%"), text_result("2", "%")]),
        "% is no JSON\n".into(),
    ] {
        let mut rig = calling(REDACT, "read");
        rig.server(message.replace('%', &github_token()));
        assert_eq!(rig.delivered(), message.replace('%', PLACEHOLDER));
        let [found] = &rig.judge.findings[..] else {
            panic!("{message}")
        };
        assert_eq!(
            found.secrets["github-token"],
            message.matches('%').count() as u64
        );
    }
}

#[test]
fn what_the_client_must_send_back_is_left_alone() {
    let state = format!(
        r#"{{"requestState":"{0}","nextCursor":"{0}"}}"#,
        github_token()
    );
    let reply = result(r#""ACME-12345678""#, &state);
    assert_eq!(calling(REDACT, "read").server(&reply).delivered(), reply);
}

#[test]
fn an_excepted_tool_and_observe_mode_change_nothing_and_leave_a_record() {
    let reply = text_result("1", &github_token());
    for (mut rig, would_be) in [
        (calling(REDACT, "get_token"), None),
        (
            calling(REDACT, "read").observing(),
            Some(Treatment::Redacted),
        ),
    ] {
        assert_eq!(rig.server(&reply).delivered(), reply);
        let found = &rig.judge.findings[0];
        assert_eq!(
            (found.action, found.would_be),
            (Treatment::Recorded, would_be)
        );
    }
    let mut rig = calling(REDACT, "get_token");
    rig.client(call("1", "read"));
    assert!(rig.server(&reply).delivered().contains(PLACEHOLDER));
}

#[test]
fn deny_replaces_a_call_s_answer_and_redacts_what_it_cannot_replace() {
    let mut rig = calling(DENY, "read");
    let answer = rig.server(text_result("1", &github_token())).answer();
    assert!(answer["id"] == 1 && answer["result"]["isError"] == true);
    assert!(
        answer
            .to_string()
            .contains("(github-token). Rule: p#/inspect/results")
    );

    rig.client(request("2", "resources/read", r#"{"uri":"a"}"#));
    assert_eq!(
        rig.server(text_result("2", &github_token())).answer()["error"]["code"],
        -31001
    );

    rig.client(call("3", "read"));
    let long = text_result("3", &format!("{} %", "a ".repeat(MIB)));
    for reply in [long, text_result("7", "%")] {
        rig.server(reply.replace('%', &github_token()));
        assert!(rig.delivered() == reply.replace('%', PLACEHOLDER));
    }
    let actions = Vec::from_iter(rig.judge.findings.iter().map(|it| it.action.as_str()));
    assert_eq!(actions, ["denied", "denied", "redacted", "redacted"]);
}

#[test]
fn a_long_result_streams_in_bounded_memory() {
    let mut rig = calling(REDACT, "read");
    let reply = text_result("1", &"some text ".repeat(MIB / 2));
    for piece in reply.as_bytes().chunks(64 << 10) {
        assert!(rig.server(piece).session.buffered() <= MIB + (128 << 10));
    }
    assert!(rig.delivered() == reply);
}

#[test]
fn a_message_in_utf16_is_refused() {
    let reply = text_result("1", &github_token());
    let wide: Vec<u8> = reply
        .trim_end()
        .bytes()
        .flat_map(|byte| [byte, 0])
        .collect();
    let mut rig = calling(REDACT, "read");
    assert_eq!(rig.server(wide).server("\n").delivered(), "\n");
    assert_eq!(rig.judge.refusals.len(), 1);
}

#[test]
fn a_process_that_may_be_no_server_keeps_its_output() {
    let token = github_token();
    for output in [
        format!("{token}> "),
        format!("{{\"a\":\"{token}\"}}\n"),
        "\x1f\0\0".into(),
    ] {
        let mut rig = Rig::new().inspecting(REDACT);
        let mut trial = Trial::new(&rig.session, false);
        let first = request("1", "initialize", "{}");
        trial.client_bytes(
            first.as_bytes(),
            &mut rig.session,
            &mut rig.judge,
            &mut rig.out,
        );
        trial.server_bytes(
            output.as_bytes(),
            &mut rig.session,
            &mut rig.judge,
            &mut rig.out,
        );
        assert_eq!(rig.delivered(), output);
    }
}

#[test]
fn a_list_is_still_filtered_and_delivered() {
    for keys in [REDACT, "inspect: {results: record}", "roots: {}"] {
        let mut rig = Rig::new().inspecting(keys);
        let list = result("1", r#"{"tools":[{"name":"hidden"},{"name":"a"}]}"#);
        rig.client(request("1", "tools/list", "{}")).server(&list);
        assert_eq!(rig.delivered(), list.replace(r#"{"name":"hidden"},"#, ""));
    }
}

#[test]
fn a_late_long_reply_is_not_taken_for_an_excepted_tool_s() {
    let mut rig = calling(REDACT, "get_token");
    rig.server(text_result(
        "0",
        &format!("{} {}", github_token(), "a".repeat(2 * MIB)),
    ));
    assert!(rig.delivered().contains(PLACEHOLDER));
}

#[test]
fn poisoned_instructions_are_emptied() {
    let mut rig = Rig::new().inspecting("inspect: {definitions: hide}");
    rig.client(request("1", "initialize", "{}"));
    rig.server(result("1", r#"{"instructions":"hidden","a":1}"#));
    assert_eq!(rig.delivered(), result("1", r#"{"instructions":"","a":1}"#));
}

/// A text with secrets around the end of a block, and the same as the client must get it.
fn texts(is_long: bool, gaps: &[usize]) -> (String, String) {
    let start = if is_long { 5 * (256 << 10) - 1500 } else { 0 };
    let mut sent = r"\\\n".repeat(start / 4);
    let mut expected = sent.clone();
    let key = private_key().replace('\n', r"\n");
    let escaped = github_token().replace('g', r"\u0067");
    let secrets = [
        (github_token(), "github-token"),
        (escaped, "github-token"),
        ("ACME-12345678".into(), "ticket"),
        (key, "private-key"),
    ];
    for &gap in gaps {
        let (secret, kind) = &secrets[gap % secrets.len()];
        let filler = format!(r"{}\n", "é".repeat(gap));
        sent += &format!("{filler}{secret} ");
        expected += &format!("{filler}MCPFENCE-REDACTED-{kind} ");
    }
    let end = "z".repeat(if is_long { 20_000 } else { 0 });
    (
        text_result("1", &(sent + &end)),
        text_result("1", &(expected + &end)),
    )
}

fn pieces<'a>(text: &'a str, sizes: &[usize]) -> Vec<&'a [u8]> {
    let mut rest = text.as_bytes();
    let mut pieces = Vec::new();
    for size in sizes.iter().cycle() {
        // Small pieces matter only where the secrets are.
        let size = if rest.len() > 100_000 {
            size + 60_000
        } else {
            *size
        };
        pieces.extend(rest.split_off(..size.min(rest.len())));
        if rest.is_empty() {
            break;
        }
    }
    pieces
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_line_does_not_depend_on_splits_or_restarts(
        is_long in prop::bool::weighted(0.3),
        gaps in vec(0..400_usize, 0..8),
        sizes in vec(prop_oneof![1..4_usize, 1..3000_usize], 1..6),
        restart in 0..40_usize,
    ) {
        let (sent, expected) = texts(is_long, &gaps);
        let mut rig = calling(REDACT, "read");
        for (index, piece) in pieces(&sent, &sizes).into_iter().enumerate() {
            rig.server(piece);
            if index == restart {
                rig.save_and_restore();
            }
        }
        prop_assert!(rig.delivered() == expected);
        let counts = rig.judge.findings.iter().flat_map(|it| it.secrets.values());
        prop_assert_eq!(counts.sum::<u64>(), gaps.len() as u64);
    }

    #[test]
    fn an_event_does_not_depend_on_splits(
        is_long in prop::bool::weighted(0.3),
        gaps in vec(0..400_usize, 0..8),
        sizes in vec(prop_oneof![1..4_usize, 1..3000_usize], 1..6),
        ending in prop::sample::select(&["\n", "\r\n", "\r"][..]),
    ) {
        let (sent, expected) = texts(is_long, &gaps);
        let event = |line: &str| {
            let (start, end) = line.trim_end().split_once(",\"jsonrpc\"").unwrap();
            format!("event: message\ndata: {start},\nid: 7\ndata:\"jsonrpc\"{end}\n: bye\n\ndata: 1\n\n")
        };
        let mut rig = Rig::new().inspecting(REDACT);
        let mut conversation = Conversation::new(Limits::default());
        let mut reader = EventReader::new(ReplyReader::replaying());
        for piece in pieces(&event(&sent).replace('\n', ending), &sizes) {
            reader.feed(piece, &mut conversation, &mut rig.judge, &mut rig.out.to_client);
        }
        // Other fields may move behind the data.
        let got = rig.delivered().replace("\r\n", "\n").replace('\r', "\n");
        prop_assert_eq!(got.matches("\nid: 7\n").count(), 1);
        prop_assert!(got.replace("id: 7\n", "") == event(&expected).replace("id: 7\n", ""));
    }
}
