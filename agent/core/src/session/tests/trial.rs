//! A process that is not known to be a server.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::rig::*;
use crate::session::{Standing, Trial};

struct Unknown {
    trial: Trial,
    rig: Rig,
}

impl Unknown {
    fn new() -> Self {
        let rig = Rig::new();
        let trial = Trial::new(&rig.session, false);
        Self { trial, rig }
    }

    fn feed(&mut self, bytes: impl AsRef<[u8]>) {
        let Rig {
            session,
            judge,
            out,
        } = &mut self.rig;
        self.trial.client_bytes(bytes.as_ref(), session, judge, out);
    }

    fn writes(&mut self, bytes: impl AsRef<[u8]>) {
        let Rig {
            session,
            judge,
            out,
        } = &mut self.rig;
        self.trial.server_bytes(bytes.as_ref(), session, judge, out);
    }

    fn is_silent(&mut self) {
        let Rig {
            session,
            judge,
            out,
        } = &mut self.rig;
        self.trial.end_silence(session, judge, out);
    }

    fn restart(&mut self) {
        self.rig.save_and_restore();
        self.trial = serde_json::from_slice(&serde_json::to_vec(&self.trial).unwrap()).unwrap();
    }
}

fn hello() -> String {
    request("0", "initialize", r#"{"protocolVersion":"2025-06-18"}"#)
}

#[test]
fn a_call_behind_the_handshake_waits_for_the_answer_and_is_then_judged() {
    let mut unknown = Unknown::new();
    unknown.feed(hello() + &call("1", "forbidden") + &call("2", "echo"));
    assert_eq!(unknown.rig.forwarded(), hello());
    unknown.restart();
    unknown.writes("starting\n");
    assert!(unknown.trial.is_waiting());
    unknown.writes(result("0", "{}"));
    assert_eq!(unknown.rig.forwarded(), call("2", "echo"));
    assert_eq!(unknown.rig.judge.answered, [false]);
    assert_eq!(
        unknown.rig.judge.calls,
        ["deny forbidden 1", "allow echo 2"]
    );
}

#[test]
fn a_forbidden_first_call_is_denied_with_or_without_its_line_ending() {
    for line in [
        call("1", "forbidden"),
        call("1", "forbidden").replace('\n', ""),
    ] {
        let mut unknown = Unknown::new();
        unknown.feed(line);
        unknown.feed("");
        assert_eq!(unknown.rig.forwarded(), "");
        assert_eq!(unknown.rig.answer()["result"]["isError"], true);
    }
}

#[test]
fn a_free_first_call_is_recorded_only_once_it_is_answered() {
    let mut unknown = Unknown::new();
    unknown.feed(call("1", "echo"));
    assert!(unknown.rig.judge.calls.is_empty());
    unknown.writes(text_result("1", "hi"));
    assert_eq!(unknown.rig.forwarded(), call("1", "echo"));
    assert_eq!(unknown.rig.judge.calls, ["allow echo 1"]);
    assert_eq!(unknown.rig.judge.outcomes.len(), 1);
}

#[test]
fn a_bystander_that_answers_is_governed_from_its_next_line() {
    let mut unknown = Unknown::new();
    unknown.feed(hello() + &call("1", "forbidden"));
    unknown.is_silent();
    unknown.writes(result("0", "{}"));
    assert_eq!(unknown.rig.judge.answered, [true]);
    unknown.rig.client(call("2", "forbidden"));
    assert_eq!(unknown.rig.judge.calls, ["deny forbidden 2"]);
}

#[test]
fn an_unended_line_is_let_go_after_a_silence_unless_it_may_be_a_first_request() {
    for (input, is_let_go) in [
        (hello() + r#"{"params":"#, true),
        (r#"{"a":1}"#.to_owned(), true),
        (r#"{"params":"#.to_owned(), false),
    ] {
        let mut unknown = Unknown::new();
        unknown.feed(&input);
        unknown.is_silent();
        assert_eq!(unknown.rig.forwarded() == input, is_let_go, "{input}");
    }
}

#[test]
fn an_overlong_object_that_shows_no_method_is_no_request() {
    let mut unknown = Unknown::new();
    let padding = "a".repeat(unknown.rig.session.limits().max_message_bytes);
    let input = format!(r#"{{"params":{{"weights":"{padding}"#);
    unknown.feed(&input);
    assert!(unknown.rig.forwarded() == input);
}

#[test]
fn a_line_that_is_kept_back_does_not_spoil_the_answer() {
    let mut unknown = Unknown::new();
    unknown.feed(hello() + &call("1", "forbidden") + r#"{"params":{"error": "#);
    unknown.writes(result("0", "{}"));
    assert_eq!(unknown.rig.judge.calls, ["deny forbidden 1"]);
}

#[test]
fn a_resumed_trial_still_spares_prose_and_puts_a_server_right() {
    let mut unknown = Unknown::new();
    unknown.trial = Trial::resumed(Standing::Undecided);
    unknown.feed("prose\n");
    assert_eq!(unknown.rig.forwarded(), "prose\n");

    let mut unknown = Unknown::new();
    unknown.trial = Trial::resumed(Standing::Bystander);
    unknown.feed(call("1", "echo"));
    unknown.writes(text_result("1", "hi"));
    assert_eq!(unknown.rig.judge.answered, [true]);
}

fn line() -> impl Strategy<Value = String> {
    select(vec![
        hello(),
        call("1", "echo"),
        call("2", "forbidden"),
        request("3", "tools/list", "{}"),
        result("0", "{}"),
        result("3", r#"{"tools":[{"name":"hidden"}]}"#),
        format!("got: {}", result("1", "{}")),
        "prose\r\n".to_owned(),
        "{\"level\":\"info\",\"method\":\"tools/call\"}\n".to_owned(),
        "\n".to_owned(),
    ])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(12), cases: 1000, ..Config::default() })]

    #[test]
    fn a_filter_gets_and_gives_every_byte_unless_a_forbidden_call_comes_first(
        first in select(vec![hello(), call("9", "echo"), "text\n".to_owned()]),
        rest in vec(line(), 0..6),
        size in 1..400usize,
        echoes_at_once in any::<bool>(),
    ) {
        let text = first + &rest.concat();
        let mut unknown = Unknown::new();
        let mut unwritten = String::new();
        for piece in text.as_bytes().chunks(size).chain([&b""[..]]) {
            unknown.feed(piece);
            unknown.restart();
            unknown.is_silent();
            unwritten += &unknown.rig.forwarded();
            if (echoes_at_once || piece.is_empty()) && !unwritten.is_empty() {
                unknown.writes(std::mem::take(&mut unwritten));
            }
        }
        // An echo can end the trial, which lets the start of a line go.
        unwritten = unknown.rig.forwarded();
        if !unwritten.is_empty() {
            unknown.writes(unwritten);
        }
        unknown.writes("");
        prop_assert_eq!(unknown.rig.delivered(), text);
        let judge = &unknown.rig.judge;
        prop_assert!(judge.calls.is_empty() && judge.refusals.is_empty() && judge.answered.is_empty());
    }
}
