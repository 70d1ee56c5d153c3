use mcpfence_core::record::{Observed, OutcomeRecord, StopRecord};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::*;
use crate::audit::ScanError;
use crate::audit::stats::{By, OTHERS, Tally};

fn outcome(uid: u32, call: u64) -> Event {
    Event::Outcome(OutcomeRecord {
        party: party(uid),
        call,
        outcome: "ok".into(),
        duration_us: 5,
    })
}

fn mixed_trail() -> TempDir {
    let dir = scratch();
    let mut observed = call_record(2000, "write");
    observed.observed.push(Observed {
        verdict: Verdict::Deny,
        rule: "r".into(),
        reason: None,
    });
    let mut posing = call_record(2000, "x\",\"uid\":1000");
    posing.keep_args(r#"{"uid":1000,"user":"user1000","verdict":"deny"}"#);
    let events = [
        call(1000, "read"),
        call(1000, "rm"),
        Event::Call(observed),
        outcome(1000, 1),
        outcome(2000, 3),
        Event::Call(posing),
        Event::Stop(StopRecord::default()),
    ];
    write(&open(&dir, 1), events.len(), |index| events[index].clone());
    dir
}

#[test]
fn each_filter_selects_its_records() {
    let dir = mixed_trail();
    for (parameters, expected) in [
        ("user=user1000", &[1, 2, 4][..]),
        ("user=2000&kind=call", &[3, 6]),
        ("server=npm:*&kind=outcome,stop", &[4, 5]),
        ("tool=r*", &[1, 2]),
        ("verdict=deny", &[2]),
        ("would=deny", &[3]),
        ("rule=policy%23/default", &[2]),
        ("session=other", &[]),
        ("tool=write&outcomes=true", &[3, 5]),
        ("after=5", &[6, 7]),
        ("kind=call&last=2", &[3, 6]),
        ("last=0", &[]),
    ] {
        assert_eq!(seqs(&find(&dir, parameters)), expected, "{parameters}");
    }
}

#[test]
fn a_scan_for_one_user_gives_nothing_else_whatever_it_asks() {
    let dir = mixed_trail();
    let as_user = |query| {
        seqs(&drain(
            &mut Scan::new(dir.path(), &query, Some(1000)).unwrap(),
        ))
    };
    assert_eq!(
        as_user(Query {
            outcomes: true,
            ..Query::default()
        }),
        [1, 2, 4]
    );
    assert_eq!(
        as_user(Query {
            user: Some("2000".into()),
            ..Query::default()
        }),
        [0u64; 0]
    );
}

#[test]
fn searching_by_halves_and_from_the_end_agrees_with_reading_everything() {
    let dir = scratch();
    write(&open(&dir, 8), 600, |index| bulky(index as u32 % 7));
    let all = find(&dir, "");
    let time = |index: usize| all[index]["time"].as_str().unwrap();

    let config = Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        ..Config::default()
    };
    let cases = (
        0..300usize,
        300..600usize,
        0..600u64,
        prop::option::of(0..100usize),
    );
    let result = TestRunner::new(config).run(&cases, |(since, until, after, last)| {
        let fits = |record: &&Value| {
            (time(since)..time(until)).contains(&record["time"].as_str().unwrap())
                && record["uid"] == 3
                && record["seq"].as_u64() > Some(after)
        };
        let mut expected = seqs(&all.iter().filter(fits).cloned().collect::<Vec<_>>());
        let mut parameters = format!(
            "user=3&after={after}&since={}&until={}",
            time(since),
            time(until)
        );
        if let Some(last) = last {
            expected.drain(..expected.len().saturating_sub(last));
            parameters += &format!("&last={last}");
        }
        prop_assert_eq!(seqs(&find(&dir, &parameters)), expected);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn a_follower_gets_each_record_once_across_segments_and_rests() {
    let dir = scratch();
    let trail = open(&dir, 8);
    let query = Query {
        follow: true,
        ..Query::default()
    };
    let mut scan = Scan::new(dir.path(), &query, None).unwrap();
    let mut seen = Vec::new();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| write(&trail, 2000, |_| bulky(1000)));
        for round in 0.. {
            let finished = writer.is_finished();
            seen.extend(seqs(&drain(&mut scan)));
            if round % 3 == 0 {
                scan.rest();
            }
            if finished {
                break;
            }
        }
    });
    assert_eq!(seen, Vec::from_iter(1..=2000));
}

#[test]
fn a_follower_that_pruning_overtakes_is_told() {
    let dir = scratch();
    let trail = open(&dir, 1);
    write(&trail, 1, |_| bulky(1000));
    let query = Query {
        follow: true,
        ..Query::default()
    };
    let mut scan = Scan::new(dir.path(), &query, None).unwrap();
    assert_eq!(drain(&mut scan).len(), 1);

    write(&trail, 1000, |_| bulky(1000));
    let mut last = 0;
    let result = scan.for_each(|record, _| last = record.seq);
    assert!(matches!(result, Err(ScanError::Overtaken(after)) if after == last));
}

fn tally(dir: &TempDir, by: &[By]) -> Value {
    let mut tally = Tally::new(by);
    let mut scan = Scan::new(dir.path(), &Query::default(), None).unwrap();
    scan.for_each(|record, _| tally.add(record)).unwrap();
    json!(tally.rows().collect::<Vec<_>>())
}

#[test]
fn calls_are_counted_by_any_fields() {
    let row = |user, rule: Option<&str>, [calls, allow, deny, would_stop]: [u64; 4]| json!({"user": user, "rule": rule, "calls": calls, "allow": allow, "deny": deny, "pending": 0, "would_stop": would_stop});
    let expected = [
        row("user2000", None, [2, 2, 0, 1]),
        row("user1000", Some("policy#/default"), [1, 0, 1, 0]),
        row("user1000", None, [1, 1, 0, 0]),
    ];
    assert_eq!(
        tally(&mixed_trail(), &[By::User, By::Rule]),
        json!(expected)
    );
}

#[test]
fn endless_tool_names_are_counted_together() {
    let dir = scratch();
    let long = "n".repeat(1000);
    write(&open(&dir, 64), 2500, |index| {
        call(1000, &format!("{index}{long}"))
    });
    let rows = tally(&dir, &[By::Tool]);
    let rows = rows.as_array().unwrap();
    assert_eq!(rows.last().unwrap()["tool"], OTHERS);
    assert_eq!(
        rows.iter()
            .map(|row| row["calls"].as_u64().unwrap())
            .sum::<u64>(),
        2500
    );
}
