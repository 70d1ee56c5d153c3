//! Confining a server that already runs, and keeping the truth over reloads and restarts.

use mcpfence_tests::process::{child_named, descriptor_count, status_field};
use mcpfence_tests::*;

use crate::scene::*;

#[test]
fn a_reload_confines_200_running_servers_and_leaves_each_as_it_was() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    for _ in 0..10 {
        reload(&daemon, "policy.yaml", ALLOW);
        let sessions = Vec::from_iter((0..20).map(|_| scene.session()));
        reload(&daemon, "policy.yaml", &confining(SHUT));
        for mut session in sessions {
            let descriptors = descriptor_count(session.pid);
            assert_eq!(add(&mut session), ALL_REFUSED);
            assert_eq!(descriptor_count(session.pid), descriptors);
            assert_eq!(status_field(session.pid, "TracerPid").unwrap(), "0");
            assert_eq!(
                status_field(session.pid, "SigBlk").unwrap(),
                "0000000000000000"
            );
            session.finish();
        }
    }
}

#[test]
fn a_looser_policy_waits_for_a_restart_for_files_but_not_for_the_network() {
    let scene = Scene::new();
    let daemon = scene.daemon(&confining(SHUT));
    let mut session = scene.session();
    assert_eq!(add(&mut session), ALL_REFUSED);
    assert_eq!(confinement(&daemon)["needs_restart"], false);

    reload(&daemon, "policy.yaml", ALLOW);
    assert_eq!(add(&mut session), "refused refused ok refused refused ok");
    assert_eq!(confinement(&daemon)["needs_restart"], true);
    let table = daemon.cli(&["sessions"]).success().stdout;
    assert!(table.contains("restart"), "{table}");
    assert_eq!(add(&mut scene.session()), ALL_OK);
}

#[test]
fn restarts_and_crashes_keep_it_confined_and_spend_no_layer() {
    let scene = Scene::new();
    let mut daemon = scene.daemon(&confining(SHUT));
    let mut session = scene.session();
    assert_eq!(add(&mut session), ALL_REFUSED);
    for round in 0..4 {
        if round % 2 == 0 {
            daemon.restart();
        } else {
            daemon.kill_gate();
        }
        assert_eq!(add(&mut session), ALL_REFUSED);
        let shown = confinement(&daemon);
        assert_eq!(shown["state"], "confined");
        assert_eq!(shown["files"].as_array().unwrap().len(), 1, "{shown}");
    }
}

#[test]
fn a_server_that_is_older_than_the_daemon_is_confined_when_it_is_adopted() {
    let scene = Scene::new();
    let mut session = scene.session();
    assert_eq!(add(&mut session), ALL_OK);
    let daemon = scene.daemon(&confining(SHUT));
    assert_eq!(add(&mut session), ALL_REFUSED);
    assert_eq!(confinement(&daemon)["state"], "confined");
}

#[test]
fn a_helper_whose_parent_has_ended_is_confined_too_and_stays_so_over_a_restart() {
    let scene = Scene::new();
    let mut daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    let mut outcomes = || {
        [("read", scene.key.as_str()), ("tcp", OUTSIDE)].map(|(act, target)| {
            let arguments = json!({"act": act, "targets": [target], "from": "orphan"});
            session.call("attempt", arguments).text().to_owned()
        })
    };
    assert_eq!(outcomes(), ["ok"; 2]);
    reload(&daemon, "policy.yaml", &confining(SHUT));
    assert_eq!(outcomes(), ["refused"; 2]);
    daemon.restart();
    assert_eq!(outcomes(), ["refused"; 2]);
}

#[test]
fn a_child_that_a_debugger_holds_denies_calls_and_the_retries_spend_no_layer() {
    let scene = Scene::new();
    let daemon = scene.daemon(ALLOW);
    let mut session = scene.session();
    let child = child_named(session.pid, "mcp-fixture").unwrap();
    let mut strace = scene.sandbox.outside(ROOT).command("strace");
    let mut strace = strace.arg(format!("--attach={child}")).spawn().unwrap();
    wait_until("strace has attached", || {
        status_field(child, "TracerPid").unwrap() != "0"
    });
    for round in 0..20 {
        // A new policy is tried at once.
        reload(
            &daemon,
            "policy.yaml",
            &format!("{}# {round}", confining(SHUT)),
        );
        let denial = session.call("add", json!({})).denied();
        assert!(
            denial.text().contains(&format!("process {child}")),
            "{denial:?}"
        );
    }
    strace.kill().unwrap();
    strace.wait().unwrap();
    reload(&daemon, "policy.yaml", &confining(SHUT));
    assert_eq!(add(&mut session), ALL_REFUSED);
}
