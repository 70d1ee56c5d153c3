//! Many sessions, and users who misbehave.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use mcpfence_tests::fixture::Options;
use mcpfence_tests::process::Signal;
use mcpfence_tests::*;
use rustix::pipe::{SpliceFlags, splice};

use crate::rig::*;

/// Far below what the floods here would take if they were buffered.
const MEMORY_BOUND_MIB: u64 = 48;

/// Another user's new and open sessions are served.
fn assert_others_are_served(rig: &Rig) {
    let server = rig.sandbox.fixture();
    let client = rig.sandbox.user(USER_B).client();
    let mut open = client.connect(&server, Channel::Pipes);
    for round in 0..6 {
        assert_governed(client.connect(&server, CHANNELS[round % 2]));
        for _ in 0..10 {
            open.exchange(&allowed(1)).allowed();
        }
        assert!(
            rig.resident_mib() < MEMORY_BOUND_MIB,
            "{} MiB",
            rig.resident_mib()
        );
    }
}

#[test]
fn two_hundred_servers_that_start_at_once_are_all_governed() {
    let rig = Rig::new();
    let gate = rig.sandbox.path("gate");
    let server = rig.sandbox.fixture_with(Options {
        gate: Some(gate.clone()),
        ..Options::default()
    });
    let mut sessions: Vec<_> = (0..200)
        .map(|n| rig.connect_for_round(&server, n))
        .collect();
    sessions
        .iter_mut()
        .for_each(|session| session.send(&forbidden(1)));
    rig.sandbox.write(gate, "");
    for session in &mut sessions {
        session.receive().denied();
    }
    assert_eq!(rig.count("/sessions"), 200);
    sessions.into_iter().for_each(assert_governed);
    assert_eq!(server.calls_of("forbidden"), 0);
    rig.assert_no_miss();
}

#[test]
fn a_client_that_reads_neither_replies_nor_denials_holds_up_nobody() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let [mut replies, mut denials] = [(); 2].map(|()| rig.connect(&server).initialize());
    replies.send(&call(1, "allowed", json!({"reply_bytes": 100 << 20})));
    let flood = line(&forbidden("i".repeat(200))).repeat(200_000);
    let taken = denials.offer(flood.as_bytes(), Duration::from_millis(500));
    assert!(
        taken < 4 << 20,
        "{taken} bytes were answered to a client that does not read"
    );
    assert!(replies.output.has_data(DEADLINE));
    assert_others_are_served(&rig);
}

#[test]
fn a_frozen_server_holds_up_nobody_and_loses_nothing() {
    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    process::stop(session.pid);
    let request = line(&call(1, "allowed", json!({"text": "x".repeat(2000)})));
    let taken = session.offer(
        request.repeat(40_000).as_bytes(),
        Duration::from_millis(500),
    );
    assert_others_are_served(&rig);
    assert!(
        process::is_held(session.pid),
        "a stop that was not ours was undone"
    );
    process::signal(session.pid, Signal::SIGCONT);
    for _ in 0..taken / request.len() {
        session.receive().allowed();
    }
}

#[test]
fn a_splice_call_that_keeps_a_pipe_locked_holds_up_no_other_user() {
    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    session.exchange(&allowed(0)).allowed();
    let path = format!("/proc/self/fd/{}", session.input().as_raw_fd());
    let blocking = File::options().write(true).open(path).unwrap();
    // The daemon finds a request in the pipe, and then the pipe locked.
    let gate = rig.daemon.gate_pid();
    process::stop(gate);
    session.send(&forbidden(1));
    thread::scope(|scope| {
        let (silent, _peer) = UnixStream::pair().unwrap();
        let (tell, told) = mpsc::channel();
        scope.spawn(move || {
            tell.send(nix::unistd::gettid()).unwrap();
            splice(silent, None, blocking, None, 1, SpliceFlags::empty())
        });
        let tid = told.recv().unwrap();
        wait_until("the call to block", || {
            let call = fs::read_to_string(format!("/proc/{tid}/syscall")).unwrap();
            call.starts_with(&format!("{} ", libc::SYS_splice))
        });
        process::signal(gate, Signal::SIGCONT);
        assert_others_are_served(&rig);
    });
    session.receive().denied();
}

#[test]
fn a_flood_from_one_user_holds_up_nobody() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let flood = (line(&allowed(1)) + &line(&forbidden(2))).repeat(50);
    let sessions = [(); 4].map(|()| rig.connect(&server).initialize());
    thread::scope(|scope| {
        // The flood lasts until the others have been served, or have waited past the deadline.
        let mut keep_flooding = Vec::new();
        for mut session in sessions {
            let (sender, receiver) = mpsc::channel::<()>();
            keep_flooding.push(sender);
            let flood = &flood;
            scope.spawn(move || {
                while receiver.try_recv() == Err(mpsc::TryRecvError::Empty) {
                    session.write(flood);
                    (0..100).for_each(|_| drop(session.output.line().unwrap()));
                }
            });
        }
        assert_others_are_served(&rig);
    });
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn after_5000_short_sessions_everything_is_back_at_baseline() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let run_sessions = |count: usize| {
        parallel(2, |_| {
            let client = rig.sandbox.user(USER_A).client();
            for round in 0..count / 2 {
                let mut session = client.connect(&server, CHANNELS[round % CHANNELS.len()]);
                session.exchange(&forbidden(1)).denied();
                session.exchange(&allowed(2)).allowed();
            }
        });
        wait_until("the sessions to end", || rig.count("/sessions") == 0);
    };
    let usage = || {
        [
            rig.daemon.descriptor_count() as u64,
            rig.daemon.usage("Threads"),
        ]
    };
    let map_entries = || rig.daemon.status()["capture"]["maps"].clone();

    let empty_maps = map_entries();
    assert!(empty_maps.is_object());
    // The first sessions grow the allocator's arenas and start what is started on demand.
    run_sessions(200);
    let (baseline, memory) = (usage(), rig.daemon.usage("RssAnon"));
    run_sessions(5000);

    wait_until("descriptors and threads to return", || {
        usage().iter().zip(baseline).all(|(&now, then)| now <= then)
    });
    wait_until("the maps to empty", || map_entries() == empty_maps);
    let after = rig.daemon.usage("RssAnon");
    eprintln!(
        "descriptors, threads: {baseline:?} then {:?}; KiB: {memory} then {after}",
        usage()
    );
    assert!(after < memory + 1024, "{memory} KiB grew to {after}");
    assert_eq!(server.calls_of("forbidden"), 0);
    rig.assert_no_miss();
}
