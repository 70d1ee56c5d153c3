//! Messages that servers would not all read alike are answered with an error and go no further.

use mcpfence_tests::*;

use crate::framing::call_of_size;
use crate::rig::*;

const READS_PATH: &str = r#"
version: "1"
default: allow
tools:
  forbidden: { action: deny }
  allowed:
    deny_if: [{ conditions: [{ path: args.path, op: eq, value: /etc, optional: true }] }]
"#;

fn call_with(params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#)
}

fn with_arguments(arguments: &str) -> String {
    call_with(&format!(r#"{{"name":"allowed","arguments":{arguments}}}"#))
}

/// Each is refused as a first message and as a later one, and only recorded in observe mode.
fn assert_refused(messages: &[impl AsRef<[u8]>]) {
    let lines = || {
        messages
            .iter()
            .map(|message| [message.as_ref(), b"\n"].concat())
    };
    let rig = Rig::with(|daemon| daemon.policy(READS_PATH));
    let server = rig.sandbox.fixture();
    for message in lines() {
        eprintln!("{:.200}", message.escape_ascii().to_string());
        let mut session = rig.connect(&server);
        for _first_and_later in 0..2 {
            session.write(&message);
            let reply = session.receive().0;
            let error = &reply.get(0).unwrap_or(&reply)["error"];
            assert!(error["code"].is_i64(), "{reply}");
            session.request("ping", json!({})).allowed();
        }
        session.finish();
    }
    let received = json_lines(&server.received());
    assert!(received.iter().all(|message| message["method"] == "ping"));
    assert_eq!(received.len(), 2 * messages.len());
    let refusals = rig.daemon.trail().wait_for("refusal", 2 * messages.len());
    assert!(refusals.iter().all(|refusal| refusal["verdict"] == "deny"));

    let rig = Rig::with(|daemon| daemon.policy(&format!("{READS_PATH}mode: observe")));
    let server = rig.sandbox.fixture_with(mute());
    let mut session = rig.connect(&server);
    deliver(&mut session, &server, line(&initialize(0)));
    relay(
        &mut session,
        line(&json!({"jsonrpc": "2.0", "id": 0, "result": {}})),
    );
    lines().for_each(|message| deliver(&mut session, &server, message));
    session.finish();
    let refusals = rig.daemon.trail().wait_for("refusal", messages.len());
    assert!(refusals.iter().all(|refusal| refusal["verdict"] == "allow"));
}

#[test]
fn a_line_that_is_not_exactly_one_strict_json_value() {
    let (fine, bad) = (allowed(1).to_string(), forbidden(2).to_string());
    let texts = [
        format!("{fine}{bad}"),
        format!("{fine} {bad}"),
        format!("{fine}\r{bad}"),
        format!("{{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\",\"params\":\r{bad}\r}}"),
        format!("\u{feff}{bad}"),
        format!("{fine}\0"),
        format!("{fine} // comment"),
        bad.replace("\"method\"", "method"),
        bad.replace('"', "'"),
        with_arguments(r#"{"a":1,}"#),
        with_arguments(r#"{"a":NaN}"#),
        with_arguments(r#"{"a":01}"#),
        with_arguments("{\"a\":\"\t\"}"),
        with_arguments(r#"{"a":"\x41"}"#),
    ];
    let mut messages = texts.map(String::into_bytes).to_vec();
    let template = with_arguments(r#"{"a":"?"}"#);
    let (head, tail) = template.split_once('?').unwrap();
    for invalid in [&b"\xff"[..], b"\xc0\xaf", b"\xed\xa0\xbd"] {
        messages.push([head.as_bytes(), invalid, tail.as_bytes()].concat());
    }
    assert_refused(&messages);
}

#[test]
fn a_repeated_key_or_a_case_variant_of_one_that_matters() {
    let fine = allowed(1).to_string();
    assert_refused(&[
        call_with(r#"{"name":"allowed","name":"forbidden"}"#),
        call_with(r#"{"name":"allowed","n\u0061me":"forbidden"}"#),
        call_with(r#"{"name":"allowed","Name":"forbidden"}"#),
        call_with(r#"{"name":"allowed","argumentſ":{"path":"/etc"}}"#),
        with_arguments(r#"{"deep":[{"a":1,"a":2}]}"#),
        fine.replace(r#""method""#, r#""method":"ping","method""#),
        fine.replace(r#""method""#, r#""method":"ping","METHOD""#),
        fine.replace(r#""params""#, r#""Params":{"name":"forbidden"},"params""#),
    ]);
}

#[test]
fn a_case_variant_of_an_argument_is_denied_by_the_rule_that_reads_it() {
    let rig = Rig::with(|daemon| daemon.policy(READS_PATH));
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server);
    for arguments in [
        json!({"path": "/tmp", "PATH": "/etc"}),
        json!({"Path": "/etc"}),
    ] {
        session.call("allowed", arguments).denied();
    }
    session.finish();
    assert_eq!(server.calls_of("allowed"), 0);
    assert_eq!(rig.daemon.trail().verdicts(), ["allowed deny"; 2]);
}

#[test]
fn a_request_that_is_also_a_reply_or_a_call_without_a_usable_id() {
    let with_id = |id: &str| allowed(1).to_string().replace(r#""id":1,"#, id);
    assert_refused(&[
        with_id(r#""id":1,"result":{},"#),
        with_id(r#""id":1,"error":null,"#),
        with_id(""),
        with_id(r#""id":null,"#),
        with_id(r#""id":true,"#),
        with_id(r#""id":{},"#),
        format!("[{}]", with_id("")),
    ]);
}

#[test]
fn a_message_nested_deeper_than_128() {
    let nested = |depth: usize| {
        with_arguments(&format!(
            r#"{{"a":{}{}}}"#,
            "[".repeat(depth - 3),
            "]".repeat(depth - 3)
        ))
    };
    assert_refused(&[nested(129), nested(100_000)]);

    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture());
    session.write(nested(128) + "\n");
    session.receive().allowed();
}

#[test]
fn a_message_past_64_mib_gets_an_error_and_the_next_call_works() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server);
    session.write(call_of_size(7, (64 << 20) + 1) + "\n");
    let reply = session.receive().0;
    assert!(reply["id"] == 7 && reply["error"].is_object(), "{reply}");
    session.exchange(&allowed(8)).allowed();
    assert_eq!(json_lines(&server.received()), [allowed(8)]);
    rig.daemon.trail().wait_for("refusal", 1);
}

#[test]
fn a_tail_with_no_line_ending_is_never_flushed_unjudged() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let whole = forbidden(1).to_string();
    for tail in [&whole[..], &whole[..whole.len() - 1]] {
        for mut session in [rig.connect(&server), rig.connect(&server).initialize()] {
            session.write(tail);
            session.close_input();
            assert!(!session.receive().is_allowed());
            session.finish();
        }
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn crlf_blank_lines_and_harmless_case_variants_pass_unchanged() {
    let rig = Rig::with(|daemon| daemon.policy(READS_PATH));
    let server = rig.sandbox.fixture_with(mute());
    let mut session = rig.connect(&server);
    let unread = with_arguments(r#"{"other":1,"OTHER":2,"Name":"x"}"#);
    deliver(
        &mut session,
        &server,
        format!("{}\r\n\n \r\n{unread}\n", allowed(1)),
    );
    session.finish();
}
