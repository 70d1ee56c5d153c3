//! Stopping, restarting and killing a daemon that has no systemd to keep its descriptors.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

#[test]
fn sessions_go_on_after_a_stop_and_nothing_is_left_once_they_end() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut sessions = CHANNELS.map(|channel| rig.client.connect(&server, channel).initialize());
    rig.daemon.stop();
    sessions.iter_mut().for_each(assert_ungoverned);
    assert_ungoverned(&mut rig.connect(&server));
    sessions.into_iter().for_each(Session::finish);
    wait_until("the copier to end", || {
        rig.daemon.cgroup().pids().is_empty()
    });
}

#[test]
fn the_next_daemon_takes_sessions_back_and_adopts_those_it_missed() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut sessions = CHANNELS.map(|channel| rig.client.connect(&server, channel).initialize());
    sessions[0].exchange(&allowed(1)).allowed();
    rig.daemon.stop();
    let copier = wait_for("only the copier to be left", || {
        <[u32; 1]>::try_from(rig.daemon.cgroup().pids()).ok()
    })[0];
    let missed = rig.connect(&server).initialize();
    rig.daemon.start();
    wait_until("the copier to end", || !process::is_alive(copier));

    sessions.into_iter().for_each(assert_governed);
    assert_governed(missed);
    let calls = rig.daemon.trail().records("call");
    assert_eq!(calls[0]["session"], calls[1]["session"]);
    assert_eq!(calls[1]["user"], USER_A.name);
    rig.daemon.trail().wait_for("gap", 1);
}

#[test]
fn half_a_request_and_half_a_reply_survive_a_restart() {
    let mut rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture());
    session.send(&call(1, "allowed", json!({"reply_bytes": 2_000_000})));
    assert!(session.output.has_data(DEADLINE));
    let request = line(&allowed(2));
    let (head, tail) = request.split_at(30);
    session.write(head);
    rig.daemon.restart();
    session.write(tail);
    assert_eq!(session.receive().text().len(), 2_000_000);
    session.receive().allowed();
    assert_governed(session);
}

#[test]
fn twenty_restarts_under_a_stream_of_calls_lose_and_repeat_none() {
    let mut rig = Rig::new();
    let servers = CHANNELS.map(|channel| (rig.sandbox.fixture(), channel));
    let over = AtomicBool::new(false);
    thread::scope(|scope| {
        for (server, channel) in &servers {
            let (mut session, over) = (rig.client.connect(server, *channel), &over);
            let mut sent = line(&allowed(0));
            session.exchange(&allowed(0)).allowed();
            scope.spawn(move || {
                for id in (1..200_000).take_while(|_| !over.load(Ordering::Relaxed)) {
                    session.exchange(&allowed(id)).allowed();
                    sent += &line(&allowed(id));
                    thread::sleep(std::time::Duration::from_micros(500));
                }
                assert_same(&server.received(), sent.as_bytes());
                assert_governed(session);
            });
        }
        (0..20).for_each(|_| rig.daemon.restart());
        over.store(true, Ordering::Relaxed);
    });
    rig.daemon.cli(&["audit", "verify"]).success();
}

#[test]
fn a_stop_among_starting_servers_leaves_none_stopped_or_broken() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    for _ in 0..10 {
        let mut sessions: Vec<_> = (0..RACES / 10)
            .map(|n| rig.connect_for_round(&server, n))
            .collect();
        sessions
            .iter_mut()
            .for_each(|session| session.send(&allowed(1)));
        rig.daemon.stop();
        for mut session in sessions {
            session.receive().allowed();
            session.finish();
        }
        rig.daemon.start();
    }
    assert_eq!(server.calls_of("allowed"), RACES);
}

#[test]
fn a_crash_closes_governed_sessions_rather_than_forward_unjudged_calls() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server).initialize();
    rig.daemon.kill();
    assert_same(&session.output.rest(), b"");
    assert_eq!(session.exit_code(), 0);
    assert_ungoverned(&mut rig.connect(&server));

    rig.daemon.start();
    assert_eq!(rig.daemon.trail().wait_for("gap", 1)[0]["reason"], "crash");
    assert_governed(rig.connect(&server));
}

#[test]
fn a_server_held_by_a_daemon_that_crashed_is_released_by_the_next() {
    let mut rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture());
    rig.while_held(&mut session, |_| rig.daemon.signal(Signal::SIGKILL));
    rig.daemon.exit_code();
    rig.daemon.start();
    if !session.receive().is_denied() {
        rig.daemon.trail().wait_for("miss", 1);
    }
    assert_governed(session);
}

/// systemd sweeps after each stop, which is just when `off` writes its record.
#[test]
fn each_switch_is_recorded_while_sweeps_run_beside_it() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().start();
    daemon.stop();
    let state = daemon.trail().state_dir;
    let script = format!(
        "state={}; for round in $(seq {}); do for switch in off on; do \
           mcpfence daemon --sweep --state-dir $state --cgroup {} & \
           mcpfence $switch --state-dir $state || exit; wait; done; done",
        state.display(),
        RACES / 2,
        sandbox.scope.path.display(),
    );
    sandbox.outside(ROOT).sh(&script).success();
    let counts = ["off", "on"].map(|kind| daemon.trail().records(kind).len());
    assert_eq!(counts, [RACES / 2; 2]);
}
