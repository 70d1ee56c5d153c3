//! Things that happen to a server in the middle of its splice.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mcpfence_tests::fixture::{Options, Wait};
use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

fn govern_signalled_server(mode: &str) {
    let rig = Rig::new();
    let python = ["/usr/bin/python3", "-IS", "peers/python/signalled.py", mode];
    let server = rig.sandbox.recording(&python);
    for round in 0..RACES {
        let mut session = rig.client.connect(&server, CHANNELS[round % 2]);
        assert_eq!(session.receive().0["method"], "ready");
        assert_governed(session);
    }
    assert_eq!(server.calls_of("forbidden"), 0);
    assert_eq!(server.calls_of("allowed"), RACES);
}

#[test]
fn signals_sent_during_the_splice_all_arrive() {
    govern_signalled_server("storm");
}

#[test]
fn a_signal_that_overtakes_the_stop_leaks_nothing() {
    govern_signalled_server("overtake");
}

#[test]
fn a_sigcont_before_the_seize_is_recorded_and_the_next_request_is_caught() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        rig.while_held(&mut session, |session| {
            process::signal(session.pid, Signal::SIGCONT);
            assert_eq!(session.receive().text(), "ran forbidden");
        });
        wait_until("the escape to be counted", || {
            rig.misses("escaped") > round as u64
        });
        assert_caught(session);
    }
    assert_eq!(server.calls_of("forbidden"), RACES);
    assert_eq!(rig.wait_for_miss("escaped")["user"], USER_A.name);
}

#[test]
fn a_stream_of_sigcont_never_corrupts_a_server_or_leaks_unrecorded() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut leaks = 0;
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        let (pid, answered) = (session.pid, AtomicBool::new(false));
        let escapes = rig.misses("escaped");
        let reply = thread::scope(|scope| {
            scope.spawn(|| {
                for _ in (0..10_000).take_while(|_| !answered.load(Ordering::Relaxed)) {
                    process::signal(pid, Signal::SIGCONT);
                    thread::sleep(Duration::from_micros(round as u64 * 10));
                }
            });
            let reply = session.exchange(&forbidden(1));
            answered.store(true, Ordering::Relaxed);
            reply
        });
        if !reply.is_denied() {
            leaks += 1;
            wait_until("the escape to be counted", || {
                rig.misses("escaped") > escapes
            });
        }
        assert_caught(session);
    }
    assert_eq!(server.calls_of("forbidden"), leaks);
    eprintln!("{leaks} of {RACES} escaped");
}

#[test]
fn a_server_that_polled_finds_something_to_read_after_a_denial() {
    let rig = Rig::new();
    for wait in [Wait::Poll, Wait::Select, Wait::LevelEpoll] {
        let server = rig.sandbox.fixture_with(Options {
            wait,
            ..Options::default()
        });
        for round in 0..RACES {
            assert_governed(rig.connect_for_round(&server, round));
        }
    }
}

#[test]
fn two_threads_that_each_read_a_forbidden_call_leak_neither() {
    let rig = Rig::new();
    let calls = [1, 2, 3, 4].map(|id| line(&forbidden(id)));
    let server = rig.sandbox.fixture_with(Options {
        extra_readers: 1,
        chunk: Some(calls[0].len()),
        ..Options::default()
    });
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        wait_until("both readers", || {
            process::status_number(session.pid, "Threads") == 2
        });
        calls.iter().for_each(|call| session.write(call));
        let mut ids = [(); 4].map(|()| session.receive().denied().0["id"].as_u64().unwrap());
        ids.sort_unstable();
        assert_eq!(ids, [1, 2, 3, 4]);
        session.finish();
    }
    assert_eq!(server.received_text().trim(), "");
}

#[test]
fn two_threads_that_each_read_an_allowed_call_lose_neither() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture_with(Options {
        extra_readers: 1,
        ..Options::default()
    });
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        wait_until("both readers", || {
            process::status_number(session.pid, "Threads") == 2
        });
        (0..4).for_each(|id| session.send(&allowed(id)));
        (0..4).for_each(|_| drop(session.receive().allowed()));
        session.finish();
    }
    assert_eq!(server.calls_of("allowed"), 4 * RACES);
    assert_eq!(rig.daemon.trail().records("call").len(), 4 * RACES);
}

#[test]
fn a_server_killed_during_its_splice_leaves_nothing_behind() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        session.send(&forbidden(1));
        // Spreads the signal over the steps of the splice.
        thread::sleep(Duration::from_micros(round as u64 * 25));
        process::signal(session.pid, Signal::SIGKILL);
        session.output.rest();
        assert_eq!(session.exit_code(), 128 + libc::SIGKILL);
    }
    assert_governed(rig.connect(&server));
    wait_until("the sessions to end", || rig.count("/sessions") == 0);
}

#[test]
fn a_server_frozen_in_its_hold_blocks_no_other_and_is_not_left_stopped() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let freezer = rig.sandbox.scope.child("frozen");
    let mut frozen = rig
        .sandbox
        .user(USER_B)
        .in_cgroup(&freezer)
        .connect(&server);
    rig.while_held(&mut frozen, |_| freezer.freeze(true));
    for round in 0..RACES {
        assert_governed(rig.connect_for_round(&server, round));
    }
    freezer.freeze(false);
    if !frozen.receive().is_denied() {
        rig.wait_for_miss("splice_failed");
    }
    frozen.exchange(&allowed(1)).allowed();
    frozen.finish();
}
