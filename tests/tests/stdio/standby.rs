//! A restart leaves no window. SIGUSR2 stops a daemon as `systemctl restart` does.

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

fn stop_for_restart(daemon: &mut Daemon) {
    daemon.signal(Signal::SIGUSR2);
    assert_eq!(daemon.exit_code(), 0);
}

/// The lease is five seconds, and a loaded machine can take longer to start a daemon. A server is
/// then let go, and that must be on record.
#[test]
fn servers_that_start_during_a_restart_wait_for_the_next_daemon() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut escaped = 0;
    for _ in 0..10 {
        let mut sessions: Vec<_> = (0..RACES / 20)
            .map(|n| rig.connect_for_round(&server, n))
            .collect();
        stop_for_restart(&mut rig.daemon);
        sessions.extend((0..RACES / 20).map(|n| rig.connect_for_round(&server, n)));
        for session in &mut sessions {
            session.send(&forbidden(1));
        }
        rig.daemon.start();
        for mut session in sessions {
            escaped += usize::from(!session.receive().is_denied());
            session.finish();
        }
    }
    assert_eq!(server.calls_of("forbidden"), escaped);
    assert!(escaped < RACES, "no server ever waited");
    rig.daemon.restart();
    rig.daemon.trail().wait_for("miss", escaped);
    eprintln!("{escaped} of {RACES} servers outwaited the lease");
}

#[test]
fn with_no_next_daemon_they_are_let_go_when_the_lease_ends() {
    let mut rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut open = rig.connect(&server).initialize();
    stop_for_restart(&mut rig.daemon);
    let mut new = rig.connect(&server);
    assert_ungoverned(&mut new);
    assert_ungoverned(&mut open);
    wait_until("only the copier to be left", || {
        rig.daemon.cgroup().pids().len() == 1
    });

    rig.daemon.start();
    assert!(
        rig.wait_for_miss("escaped")["detail"]
            .as_str()
            .unwrap()
            .contains("restart")
    );
    assert_caught(new);
    assert_governed(open);
}
