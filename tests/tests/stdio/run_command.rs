//! `mcpfence run`: the engine around one command.

use std::fs;
use std::process::{Command, Stdio};

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

fn fenced(actor: &Actor, setup: &DaemonBuilder, script: &str) -> Command {
    let mut command = actor.command("mcpfence");
    command
        .arg("run")
        .args(setup.options())
        .args(["--", "sh", "-c", script]);
    command
}

/// A script in which the rmcp client calls these tools and prints the replies.
fn agent(sandbox: &Sandbox, server: &Server, tools: &[&str]) -> String {
    let order = |tool| line(&json!({"tool": tool, "arguments": {}}));
    let orders = sandbox.write(tools.join("-"), tools.iter().map(order).collect::<String>());
    format!(
        "rmcp-peer initialize stdio {} <{}",
        server.shell_words(),
        orders.display()
    )
}

fn denials(finished: &Finished) -> Vec<bool> {
    let replies = finished
        .rows()
        .into_iter()
        .filter(|row| row.get("result").is_some());
    replies.map(|reply| Reply(reply).is_denied()).collect()
}

#[test]
fn works_in_a_pid_namespace_and_in_those_below_it() {
    let sandbox = Sandbox::new();
    let (setup, server) = (sandbox.daemon().policy(POLICY), sandbox.fixture());
    let script = agent(&sandbox, &server, &["forbidden", "allowed"]);
    let nested = ["--pid", "--fork", "--mount-proc"];
    for depth in [1, 3] {
        let mut command = sandbox.root().command("env");
        for _ in 0..depth {
            command.arg("unshare").args(nested);
        }
        command.args(["mcpfence", "run"]).args(setup.options());
        let both = format!("{script} && unshare --pid --fork {script}");
        let finished = run(command.args(["--", "sh", "-c", &both])).success();
        assert_eq!(denials(&finished), [true, false, true, false]);
    }
    assert_eq!(server.calls_of("forbidden"), 0);
    assert_eq!(setup.trail().records("miss"), [] as [Value; 0]);
}

#[test]
fn governs_the_command_and_ends_with_a_summary_on_stderr() {
    let sandbox = Sandbox::new();
    let (setup, server) = (sandbox.daemon().policy(POLICY), sandbox.fixture());
    let script = agent(&sandbox, &server, &["allowed", "forbidden", "allowed"]);
    let finished = run(&mut fenced(&sandbox.root(), &setup, &script)).success();
    assert_eq!(denials(&finished), [false, true, false]);
    assert_eq!(server.calls_of("forbidden"), 0);
    for part in ["2 allowed", "1 denied", "forbidden"] {
        assert!(finished.stderr.contains(part), "{}", finished.stderr);
    }

    let audit = format!(
        "mcpfence audit --state-dir {} --verdict deny --json",
        setup.state_dir.display()
    );
    assert_eq!(sandbox.root().sh(&audit).rows()[0]["tool"], "forbidden");
    assert!(sandbox.scope.children().is_empty() && sandbox.scope.pids().is_empty());
}

#[test]
fn the_command_keeps_our_stdio_and_gives_the_exit_status() {
    let sandbox = Sandbox::new();
    let (root, setup) = (sandbox.root(), sandbox.daemon());
    let input = fs::File::open(sandbox.write("input", "typed\n")).unwrap();
    let finished = run(fenced(&root, &setup, "cat; echo warned >&2; exit 7").stdin(input)).exits(7);
    assert_eq!(finished.stdout, "typed\n");
    assert!(
        finished.stderr.starts_with("warned\n"),
        "{}",
        finished.stderr
    );
    run(&mut fenced(&root, &setup, "kill -USR1 $$")).exits(128 + libc::SIGUSR1);

    // The C library keeps signals 32 and 33 to itself, so only the standard ones are compared.
    let signals = r"sed -nE 's/^(SigBlk|SigIgn).*(.{7})$/\1 \2/p' /proc/self/status";
    let inherited = &format!("ls /proc/self/fd; {signals}; ulimit -n; umask");
    assert_eq!(
        run(&mut fenced(&root, &setup, inherited)).stdout,
        root.sh(inherited).stdout
    );

    let mut missing = root.command("mcpfence");
    let missing = run(missing
        .arg("run")
        .args(setup.options())
        .args(["--", "no-such-program"]));
    assert!(missing.exits(127).stderr.contains("no-such-program"));
}

#[test]
fn under_nohup_the_command_outlives_a_hangup() {
    let sandbox = Sandbox::new();
    let mut nohup = sandbox.root().command("nohup");
    nohup
        .args(["mcpfence", "run"])
        .args(sandbox.daemon().options());
    let finished = run(nohup.args(["--", "sh", "-c", "kill -HUP $PPID $$; echo alive"]));
    assert_eq!(finished.success().stdout, "alive\n");
}

#[test]
fn the_command_runs_as_the_user_who_called_sudo() {
    let sandbox = Sandbox::new();
    sandbox.allow_sudo(USER_AUDITOR);
    let (user, setup) = (sandbox.user(USER_AUDITOR), sandbox.daemon());
    let script = "id; echo $HOME; grep -E 'CapEff|CapPrm' /proc/self/status";
    let mut sudo = user.command("sudo");
    sudo.arg(sandbox.path("bin/mcpfence"))
        .arg("run")
        .args(setup.options());
    let finished = run(sudo.args(["--", "sh", "-c", script])).success();
    assert_eq!(finished.stdout, user.sh(script).stdout);
}

#[test]
fn fail_on_deny_fails_only_if_something_was_denied() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(POLICY).arg("--fail-on-deny");
    let server = sandbox.fixture();
    let code = |tool, status| {
        let script = format!("{}; exit {status}", agent(&sandbox, &server, &[tool]));
        run(&mut fenced(&sandbox.root(), &setup, &script)).code
    };
    assert_eq!(
        [
            code("forbidden", 0),
            code("allowed", 0),
            code("forbidden", 7)
        ],
        [1, 0, 7]
    );
}

#[test]
fn a_bad_policy_keeps_the_command_from_starting() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy("{ version: '1', default: alow }");
    let finished = run(&mut fenced(&sandbox.root(), &setup, "echo started")).exits(2);
    assert_eq!(finished.stdout, "");
    assert!(finished.stderr.contains("alow"), "{}", finished.stderr);
}

/// Sends `signal` to a `run` whose script has printed a line. Returns its exit code.
fn signal_run(script: &str, signal: Signal) -> i32 {
    let sandbox = Sandbox::new();
    let mut command = fenced(&sandbox.root(), &sandbox.daemon(), script);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    Lines::new(child.stdout.take().unwrap()).line().unwrap();
    process::signal(child.id(), signal);
    let status = wait_for("run to end", || child.try_wait().unwrap());
    wait_until("every process of the command to end", || {
        sandbox.scope.pids().is_empty()
    });
    process::shell_code(status)
}

#[test]
fn the_command_and_all_that_it_started_die_with_a_killed_run() {
    signal_run(
        "setsid sleep 600 & echo started; sleep 600",
        Signal::SIGKILL,
    );
}

#[test]
fn sigterm_is_passed_to_the_command() {
    let script = "trap 'exit 9' TERM; sleep 600 & echo started; wait";
    assert_eq!(signal_run(script, Signal::SIGTERM), 9);
}

#[test]
fn a_server_beside_the_command_is_not_governed() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(DENY_ALL);
    let mut command = fenced(&sandbox.root(), &setup, "echo started; cat");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    Lines::new(child.stdout.take().unwrap()).line().unwrap();
    assert_ungoverned(&mut sandbox.root().connect(&sandbox.fixture()));
    assert!(child.wait().unwrap().success());
}

#[test]
fn under_a_running_service_its_policy_only_adds_to_the_hosts() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let policy =
        "{ version: '1', default: allow, tools: { forbidden: {}, extra: { action: deny } } }";
    let mut setup = rig.sandbox.daemon().policy_named("job.yaml", policy);
    setup.socket.clone_from(&rig.daemon.setup.socket);
    let script = agent(&rig.sandbox, &server, &["allowed", "forbidden", "extra"]);
    let finished = run(&mut fenced(&rig.sandbox.root(), &setup, &script)).success();
    assert_eq!(denials(&finished), [false, true, true]);
    assert!(finished.stderr.contains("2 denied"), "{}", finished.stderr);
    assert_eq!(
        rig.daemon.trail().verdicts(),
        ["allowed allow", "forbidden deny", "extra deny"]
    );
    rig.connect(&server).call("extra", json!({})).allowed();
    rig.assert_no_miss();
}

#[test]
fn its_policy_s_match_makes_no_server_of_a_program_outside_it() {
    let rig = Rig::new();
    let policy = "{ version: '1', match: { server: ['exe:*/cat'] }, default: deny }";
    let mut setup = rig.sandbox.daemon().policy_named("job.yaml", policy);
    setup.socket.clone_from(&rig.daemon.setup.socket);
    let mut command = fenced(&rig.sandbox.root(), &setup, "echo started; cat");
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut job = command.spawn().unwrap();
    Lines::new(job.stdout.take().unwrap()).line().unwrap();
    rig.sandbox.write("forbidden", line(&forbidden(1)));
    let feed = |actor: Actor| {
        let arguments = ["peers/python/feed.py", r#"[["cat"]]"#, "forbidden"];
        run(actor.command("python3").args(arguments))
            .success()
            .stdout
    };
    assert_eq!(
        feed(rig.sandbox.user(USER_A)),
        feed(rig.sandbox.outside(USER_A))
    );
    assert!(job.wait().unwrap().success());
}

#[test]
fn fail_on_deny_counts_what_was_pruned_from_the_trail() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(POLICY).arg("--fail-on-deny");
    let setup = setup.config("[audit]\nmax_size = '1MiB'");
    let many = line(&json!({"tool": "allowed", "arguments": {}})).repeat(3000);
    let denied = line(&json!({"tool": "forbidden", "arguments": {}}));
    let server = sandbox.fixture().shell_words();
    let script = format!("rmcp-peer initialize stdio {server} <orders");
    for (orders, code) in [
        (denied.clone() + &many, 1),
        (many.clone() + &denied, 1),
        (many, 0),
    ] {
        sandbox.write("orders", orders);
        let finished = run(&mut fenced(&sandbox.root(), &setup, &script)).exits(code);
        assert!(
            finished.stderr.contains("3000 allowed"),
            "{}",
            finished.stderr
        );
    }
    assert!(!setup.trail().records("prune").is_empty());
}
