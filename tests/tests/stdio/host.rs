//! Hosts on which the daemon cannot work, and `doctor`, which says so beforehand.

use mcpfence_tests::*;

use crate::rig::*;

#[track_caller]
fn assert_names(output: &str, words: &[&str]) {
    for word in words {
        assert!(output.contains(word), "no {word} in: {output}");
    }
}

fn refusal_to_start(wrapper: &[&str]) -> String {
    let sandbox = Sandbox::new();
    run(&mut sandbox.daemon().command(wrapper)).exits(2).stderr
}

#[test]
fn without_root_the_daemon_names_the_privilege_and_the_fix() {
    let message = refusal_to_start(&["setpriv", "--reuid", USER_A.name]);
    assert_names(&message, &["CAP_", "sudo"]);
}

#[test]
fn without_root_run_does_not_start_the_command() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.user(USER_A).command("mcpfence");
    command.arg("run").args(sandbox.daemon().options());
    let finished = run(command.args(["--", "echo", "started"])).exits(2);
    assert_eq!(finished.stdout, "");
    assert_names(&finished.stderr, &["sudo"]);
}

#[test]
fn a_missing_capability_is_named() {
    for (dropped, named) in [
        ("-sys_ptrace", "CAP_SYS_PTRACE"),
        ("-bpf,-sys_admin", "CAP_BPF"),
    ] {
        assert_names(
            &refusal_to_start(&["setpriv", "--bounding-set", dropped]),
            &[named],
        );
    }
}

const WITHOUT_BTF: &str = r#"mount -t tmpfs none /sys/kernel/btf && exec "$@""#;

#[test]
fn a_kernel_without_btf_is_named() {
    let message = refusal_to_start(&["unshare", "--mount", "sh", "-c", WITHOUT_BTF, "sh"]);
    assert_names(&message, &["CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn a_pid_namespace_without_its_own_proc_is_named() {
    let message = refusal_to_start(&["unshare", "--pid", "--fork"]);
    assert_names(&message, &["PID namespace", "--mount-proc"]);
}

#[test]
fn doctor_leaves_nothing_of_its_own_in_servers() {
    let rig = Rig::new();
    let report = rig.sandbox.root().sh("mcpfence doctor").stdout;
    assert_names(&report, &["through the running daemon"]);
    rig.daemon.trail().wait_for("session_end", 1);
    assert_eq!(rig.daemon.cli(&["servers", "--json"]).success().stdout, "");
}

#[test]
fn a_scope_that_is_no_cgroup_is_an_error_and_not_the_whole_host() {
    let sandbox = Sandbox::new();
    for scope in [sandbox.dir.clone(), sandbox.scope.path.join("missing")] {
        let mut daemon = sandbox.outside(ROOT).command("mcpfence");
        daemon
            .args(["daemon", "--cgroup"])
            .arg(&scope)
            .args(sandbox.daemon().options());
        assert_names(
            &run(&mut daemon).exits(2).stderr,
            &["cgroup", scope.to_str().unwrap()],
        );
    }
}

#[test]
fn a_second_daemon_on_the_same_state_is_refused_and_harms_nothing() {
    let rig = Rig::new();
    let session = rig.connect(&rig.sandbox.fixture()).initialize();
    run(&mut rig.daemon.setup.command(&[])).exits(2);
    assert_governed(session);
    assert_governed(rig.connect(&rig.sandbox.fixture()));
    rig.daemon.status();
}

#[test]
fn doctor_denies_a_child_of_its_own_and_touches_nothing_else() {
    let sandbox = Sandbox::new();
    let client = sandbox.user(USER_A).client();
    let server = sandbox.fixture();
    let mut doctor = sandbox.root().command("mcpfence");
    let report = std::thread::scope(|scope| {
        let doctor = scope.spawn(|| run(doctor.arg("doctor")));
        while !doctor.is_finished() {
            assert_ungoverned(&mut client.connect(&server, Channel::Pipes));
        }
        doctor.join().unwrap()
    });
    assert_names(&report.success().stdout, &["denied"]);
    assert!(sandbox.scope.children().is_empty());
}

#[test]
fn doctor_names_the_fix_for_each_failure() {
    let sandbox = Sandbox::new();
    let report = sandbox.user(USER_A).sh("mcpfence doctor").exits(1);
    assert_names(&report.stdout, &["sudo"]);
    let mut doctor = sandbox.root().command("unshare");
    doctor.args([
        "--mount",
        "sh",
        "-c",
        WITHOUT_BTF,
        "sh",
        "mcpfence",
        "doctor",
        "--json",
    ]);
    let report = run(&mut doctor).exits(1);
    assert!(report.rows().len() > 1);
    assert_names(&report.stdout, &["CONFIG_DEBUG_INFO_BTF"]);
}

#[test]
fn doctor_warns_of_passwordless_sudo() {
    let sandbox = Sandbox::new();
    assert!(
        !sandbox
            .root()
            .sh("mcpfence doctor")
            .stdout
            .contains(USER_A.name)
    );
    sandbox.allow_sudo(USER_A);
    assert_names(
        &sandbox.root().sh("mcpfence doctor").stdout,
        &["sudo", USER_A.name],
    );
}

#[test]
fn a_state_directory_that_a_user_can_write_is_refused() {
    let sandbox = Sandbox::new();
    for dir in [sandbox.user(USER_A).home(), sandbox.shared_dir("open")] {
        let finished = run(&mut sandbox.daemon().state_dir(&dir).command(&[])).exits(2);
        assert_names(&finished.stderr, &[dir.to_str().unwrap()]);
        assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0);
    }
}

#[test]
fn new_servers_are_governed_after_the_runtime_directory_is_removed() {
    let rig = Rig::new();
    std::fs::remove_dir_all(rig.daemon.setup.state_dir.join("run")).unwrap();
    assert_governed(rig.connect(&rig.sandbox.fixture()));
}
