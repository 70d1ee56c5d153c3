//! What reads the traffic has no rights, and root's part is not in a call's way.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

#[track_caller]
fn assert_has_no_rights(pid: u32) {
    let field = |name| process::status_field(pid, name).unwrap();
    for ids in ["Uid", "Gid"] {
        assert!(field(ids).split_whitespace().all(|id| id != "0"), "{ids}");
    }
    assert_eq!(field("Groups"), "");
    for set in ["CapInh", "CapPrm", "CapEff", "CapAmb"] {
        assert_eq!(u64::from_str_radix(&field(set), 16), Ok(0), "{set}");
    }
    for thread in fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let tid = thread.file_name().to_str().unwrap().parse().unwrap();
        for (name, value) in [("NoNewPrivs", "1"), ("Seccomp", "2")] {
            // A thread may end meanwhile.
            assert!(
                process::status_field(tid, name).is_none_or(|it| it == value),
                "{name}"
            );
        }
    }
}

#[test]
fn the_gate_and_the_copier_have_no_rights() {
    let mut rig = Rig::with(|daemon| daemon.policy(POLICY).env("JOB_TOKEN", "hunter2"));
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    session.exchange(&forbidden(1)).denied();
    let gate = rig.daemon.gate_pid();
    assert_has_no_rights(gate);
    assert_eq!(rig.count("/capture/gate_pid"), u64::from(gate));
    assert_eq!(rig.count("/pid"), u64::from(rig.daemon.pid()));
    let environment = fs::read(format!("/proc/{gate}/environ")).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("hunter2"));
    for entry in fs::read_dir(format!("/proc/{gate}/fd")).unwrap().flatten() {
        let target = fs::read_link(entry.path()).unwrap_or_default();
        assert!(!target.to_string_lossy().contains("bpf"), "{target:?}");
    }

    rig.daemon.stop();
    let [copier] = wait_for("only the copier to be left", || {
        rig.daemon.cgroup().pids().try_into().ok()
    });
    assert_has_no_rights(copier);
    assert_ungoverned(&mut session);
}

#[test]
fn the_gate_of_a_command_has_no_rights_either() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(POLICY);
    let mut command = sandbox.root().command("mcpfence");
    command
        .arg("run")
        .args(setup.options())
        .args(["--", "sh", "-c", "echo started; sleep 600"]);
    let mut run = command
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    assert!(Lines::new(run.stdout.take().unwrap()).has_data(DEADLINE));
    assert_has_no_rights(process::child_named(run.id(), "mcpfence-gate").unwrap());
    process::signal(run.id(), Signal::SIGTERM);
    run.wait().unwrap();
}

#[test]
fn a_steady_call_needs_no_monitor() {
    let rig = Rig::new();
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    session.exchange(&allowed(1)).allowed();
    process::stop(rig.daemon.pid());
    session.exchange(&forbidden(2)).denied();
    session.exchange(&allowed(3)).allowed();
    rig.daemon.signal(Signal::SIGCONT);
    assert_governed(session);
}

#[test]
fn a_policy_and_a_state_directory_that_only_root_can_reach_still_work() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(POLICY);
    let folder = setup.state_dir.parent().unwrap().to_owned();
    let mut daemon = setup.start();
    daemon.stop();
    for path in [&folder, &daemon.setup.policy_dir, &daemon.setup.config_file] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o700)).unwrap();
    }
    daemon.start();
    daemon.write_policy("more.yaml", "{ version: '1', default: allow }");
    daemon.cli(&["policy", "reload"]).success();
    assert!(!daemon.log().contains("WARN cannot"), "{}", daemon.log());
    assert_governed(sandbox.user(USER_A).connect(&sandbox.fixture()));
    daemon.cli(&["audit", "verify"]).success();
    assert_eq!(daemon.trail().verdicts().len(), 3);
}

/// Version 0.1.0 refuses a state directory that is not root's.
#[test]
fn the_state_directory_is_root_s_again_after_a_stop_or_a_crash() {
    let mut rig = Rig::new();
    let dir = rig.daemon.setup.state_dir.clone();
    let owner = || fs::metadata(&dir).unwrap().uid();
    assert_ne!(owner(), 0);
    for kept in ["run", "daemon.pid"] {
        assert_eq!(fs::metadata(dir.join(kept)).unwrap().uid(), 0);
    }
    rig.daemon.stop();
    assert_eq!(owner(), 0);
    rig.daemon.start();
    rig.daemon.kill();
    wait_until("the guardian to give it back", || owner() == 0);
}
