//! Properties that hold however the bytes arrive.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

use super::rig::*;
use crate::judge::Outcome;

const LIMIT: usize = 400;

/// Mostly the characters that mean something to a scanner, and runs long enough for its fast paths.
fn text() -> impl Strategy<Value = String> {
    r#"([\\"{}\[\]:,\n\ré😀]|x{30}){0,10}"#.prop_map(|text| serde_json::to_string(&text).unwrap())
}

fn id() -> impl Strategy<Value = &'static str> {
    select(vec!["0", "1", r#""1""#, "9007199254740993"])
}

fn client_message() -> impl Strategy<Value = String> {
    let name = select(vec!["echo", "forbidden"]);
    prop_oneof![
        4 => (id(), name, text()).prop_map(|(id, name, text)| call_with(id, name, &format!(r#"{{"a":{text}}}"#))),
        1 => id().prop_map(|id| request(id, "tools/list", "{}")),
        1 => id().prop_map(|id| request(id, "initialize", r#"{"protocolVersion":"2025-03-26"}"#)),
    ]
}

fn server_message() -> impl Strategy<Value = String> {
    (id(), text(), 0..3).prop_map(|(id, text, shape)| match shape {
        0 => result(
            id,
            &format!(r#"{{"a":{text},"content":[{{"id":{text}}}],"isError":true}}"#),
        ),
        1 => result(
            id,
            &format!(r#"{{"tools":[{{"name":"hidden"}},{{"name":{text}}}]}}"#),
        ),
        _ => request(id, "roots/list", "{}"),
    })
}

/// Lines of messages and batches, some with one byte replaced.
fn stream(message: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let damage = prop::option::weighted(0.25, (any::<Index>(), select(&b"\n\r\"\\{]\xff"[..])));
    let line = (vec(message, 1..4), 0..4, damage).prop_map(|(messages, shape, damage)| {
        let mut line = match shape {
            0 => batch(&messages).into_bytes(),
            1 => messages[0].replace('\n', "\r\n").into_bytes(),
            _ => messages[0].clone().into_bytes(),
        };
        if let Some((place, byte)) = damage {
            *place.get_mut(&mut line) = byte;
        }
        line
    });
    vec(line, 0..6).prop_map(|lines| lines.concat())
}

fn cut<'a>(mut bytes: &'a [u8], sizes: &'a [usize]) -> impl Iterator<Item = &'a [u8]> {
    sizes.iter().cycle().map_while(move |&size| {
        bytes
            .split_off(..size.min(bytes.len()))
            .filter(|piece| !piece.is_empty())
    })
}

/// The daemon restarts after each of the first `restarts` pieces in each direction.
fn run(mut rig: Rig, asked: &[u8], answered: &[u8], sizes: &[usize], restarts: usize) -> Rig {
    for (index, piece) in cut(asked, sizes).enumerate() {
        rig.client(piece);
        if index < restarts {
            rig.save_and_restore();
        }
    }
    rig.client_eof();
    for (index, piece) in cut(answered, sizes).enumerate() {
        rig.server(piece);
        if index < restarts {
            rig.save_and_restore();
        }
    }
    rig.session.server_eof(&mut rig.judge, &mut rig.out);
    rig.session.close(&mut rig.judge);
    rig
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn verdicts_and_bytes_do_not_depend_on_splits_or_restarts(
        asked in stream(client_message()),
        answered in stream(server_message()),
        sizes in vec(prop_oneof![1..4_usize, 1..200_usize], 1..6),
    ) {
        let whole = run(Rig::limited(LIMIT), &asked, &answered, &[usize::MAX], 0);
        let split = run(Rig::limited(LIMIT), &asked, &answered, &sizes, 4);
        prop_assert_eq!(whole.out, split.out);
        prop_assert_eq!(whole.judge, split.judge);
    }

    #[test]
    fn no_forbidden_call_is_forwarded_and_each_forwarded_one_ends_once(
        asked in stream(client_message()),
        answered in stream(server_message()),
    ) {
        let mut rig = run(Rig::limited(LIMIT), &asked, &answered, &[7], 0);
        let mut calls = 0;
        for line in rig.forwarded().lines().filter(|line| !line.trim().is_empty()) {
            let value: serde_json::Value = serde_json::from_str(line).unwrap();
            for message in value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice) {
                if message["method"] == "tools/call" {
                    prop_assert_ne!(&message["params"]["name"], "forbidden");
                    calls += 1;
                }
            }
        }
        let ended: std::collections::BTreeSet<_> = rig.judge.outcomes.iter().map(|(seq, _)| seq).collect();
        prop_assert_eq!((ended.len(), rig.judge.outcomes.len()), (calls, calls));
    }

    #[test]
    fn allowed_bytes_are_unchanged(texts in vec(text(), 1..5), sizes in vec(1..90_usize, 1..6)) {
        let (mut asked, mut answered) = (String::new(), String::new());
        for text in &texts {
            asked += &call_with(text, "echo", &format!(r#"{{{text}:[{text}]}}"#));
            answered += &result(text, &format!(r#"{{{text}:{text},"content":[{{{text}:[{text}]}}]}}"#));
        }
        let mut rig = run(Rig::new(), asked.as_bytes(), answered.as_bytes(), &sizes, 0);
        prop_assert_eq!((rig.forwarded(), rig.delivered()), (asked, answered));
        prop_assert!(rig.judge.outcomes.iter().all(|(_, outcome)| *outcome == Outcome::Ok));
    }

    #[test]
    fn observing_passes_any_bytes(
        asked in stream(client_message()),
        answered in stream(server_message()),
        sizes in vec(1..200_usize, 1..6),
    ) {
        let rig = run(Rig::limited(LIMIT).observing(), &asked, &answered, &sizes, 0);
        prop_assert_eq!((rig.out.to_server, rig.out.to_client), (asked, answered));
    }
}
