//! The daemon governs its cgroup and what is below it, and touches nothing else.

use std::fs;

use mcpfence_tests::process::descriptor_target;
use mcpfence_tests::*;

use crate::rig::*;

fn channels(session: &Session) -> [String; 2] {
    [0, 1].map(|fd| descriptor_target(session.pid, fd))
}

#[test]
fn a_process_outside_the_scope_is_never_touched() {
    let sandbox = Sandbox::new();
    let server = sandbox.fixture();
    let beside = sandbox.outside(USER_A);
    let same_prefix = beside.in_cgroup(&sandbox.cgroup.child("scope-2"));
    let above = beside.in_cgroup(&sandbox.cgroup);
    let start = || [&beside, &same_prefix, &above].map(|actor| actor.connect(&server));

    let older = start();
    let rig = Rig {
        daemon: sandbox.daemon().policy(DENY_ALL).start(),
        client: beside.client(),
        sandbox,
    };
    let watched = rig.count("/capture/watched");
    let mut sessions: Vec<_> = older.into_iter().chain(start()).collect();
    for session in &mut sessions {
        let before = channels(session);
        assert_ungoverned(session);
        assert_eq!(channels(session), before);
    }
    for round in 0..RACES {
        assert_ungoverned(&mut rig.connect_for_round(&server, round));
    }
    assert_eq!(
        (watched, rig.count("/capture/watched"), rig.holds()),
        (0, 0, 0)
    );
    assert!(!rig.daemon.trail().text().contains(USER_A.name));

    let mut inside = rig.sandbox.user(USER_A).connect(&server);
    inside.exchange(&forbidden(1)).denied();
}

#[test]
fn a_server_that_leaves_the_scope_before_it_reads_is_not_touched() {
    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture());
    let outside = rig.sandbox.outside(USER_A).cgroup;
    fs::write(outside.path.join("cgroup.procs"), session.pid.to_string()).unwrap();
    assert_ungoverned(&mut session);
    assert_eq!(rig.holds(), 0);
}

#[test]
fn a_cgroup_made_later_below_the_scope_is_governed() {
    let rig = Rig::new();
    let below = rig.sandbox.scope.child("app/agent");
    let actor = rig.sandbox.user(USER_A).in_cgroup(&below);
    assert_governed(actor.connect(&rig.sandbox.fixture()));
    assert_eq!(
        rig.daemon.trail().records("call")[0]["cgroup"],
        below.name()
    );
}

#[test]
fn a_session_that_is_moved_into_the_scope_is_adopted() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let session = rig.sandbox.outside(USER_A).connect(&server).initialize();
    for pid in [session.client.pid, session.pid] {
        fs::write(rig.sandbox.scope.path.join("cgroup.procs"), pid.to_string()).unwrap();
    }
    wait_until("the next scan", || rig.count("/capture/watched") == 1);
    assert_caught(session);
}
