//! The gate dies or hangs, with no systemd. The monitor starts another.

use std::fs;

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::rig::*;

const LIMITED: &str = r#"
version: "1"
default: allow
tools:
  forbidden: { action: deny }
  once: { limits: [{ counter: once, max: 1, window: day }] }
  open:
    require: [{ conditions: [{ path: args.path, op: path_under, value: [/usr] }] }]
"#;

/// The gate marks a session idle just after it has written the reply.
fn wait_until_idle(rig: &Rig) {
    let gate = rig.daemon.gate_pid();
    wait_until("the relay to sleep", || {
        let mut holds = 0;
        let mut busy_relays = 0;
        for thread in fs::read_dir(format!("/proc/{gate}/task"))
            .unwrap()
            .flatten()
        {
            let read = |name| fs::read_to_string(thread.path().join(name)).unwrap_or_default();
            match read("comm").trim_end() {
                "hold" => holds += 1,
                "relay" if !read("wchan").contains("poll") => busy_relays += 1,
                _ => {}
            }
        }
        // One thread always waits for the next hold.
        holds <= 1 && busy_relays == 0
    });
}

#[test]
fn idle_sessions_go_on_governed_and_new_servers_wait() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut idle = CHANNELS.map(|channel| rig.client.connect(&server, channel).initialize());
    for round in 0..RACES {
        let session = &mut idle[round % CHANNELS.len()];
        session.exchange(&allowed(round)).allowed();
        wait_until_idle(&rig);
        let gate = rig.daemon.gate_pid();
        process::signal(gate, Signal::SIGKILL);
        wait_until("the gate to end", || !process::is_alive(gate));
        session.send(&forbidden(round));
        assert_governed(rig.connect_for_round(&server, round));
        session.receive().denied();
    }
    idle.into_iter().for_each(assert_governed);
    assert_eq!(server.calls_of("forbidden"), 0);
    assert_eq!(rig.count("/capture/gate_restarts"), RACES as u64);
    assert_eq!(rig.daemon.trail().records("gap").len(), RACES);
    rig.assert_no_miss();
    rig.daemon.cli(&["audit", "verify"]).success();
}

#[test]
fn a_gate_that_dies_among_starting_servers_leaves_none_stopped_or_unjudged() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..RACES / 10 {
        let mut sessions: Vec<_> = (0..10).map(|n| rig.connect_for_round(&server, n)).collect();
        for session in &mut sessions {
            session.send(&forbidden(1));
        }
        // Each round kills it at another point of the splices.
        assert!(sessions[round % 10].output.has_data(DEADLINE));
        rig.daemon.kill_gate();
        for mut session in sessions {
            // One whose bytes died with the gate is closed.
            session.close_input();
            session.output.rest();
            assert!(!process::is_held(session.pid));
        }
    }
    assert_eq!(server.calls_of("forbidden"), 0);
    wait_until("the sessions to end", || rig.count("/sessions") == 0);
}

#[test]
fn a_session_whose_bytes_died_with_the_gate_is_closed() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server).initialize();
    // More than a pipe holds, so the gate has taken some of it.
    session.write(format!(
        r#"{{"params":{{"arguments":{{"a":"{}"#,
        "a".repeat(1 << 20)
    ));
    rig.daemon.kill_gate();
    assert_same(&session.output.rest(), b"");
    assert_eq!(rig.daemon.trail().wait_for("gap", 1)[0]["reason"], "crash");
}

#[test]
fn hundreds_of_busy_sessions_do_not_keep_the_next_gate_from_the_idle_ones() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut sessions: Vec<_> = (0..700)
        .map(|_| rig.connect(&server).initialize())
        .collect();
    let idle = sessions.split_off(400);
    for session in &mut sessions {
        // The reply shows that the gate has read the half line behind its request.
        session.write(line(&allowed(1)) + r#"{"id":"#);
        session.receive().allowed();
    }
    wait_until_idle(&rig);
    rig.daemon.kill_gate();
    idle.into_iter().for_each(assert_governed);
}

#[test]
fn the_next_gate_keeps_the_limits_the_paths_and_the_policy_that_was_in_force() {
    let mut rig = Rig::with(|daemon| daemon.policy(LIMITED));
    let mut session = rig.connect(&rig.sandbox.fixture()).initialize();
    session.call("once", json!({})).allowed();
    for is_whole_daemon in [false, true] {
        if is_whole_daemon {
            rig.daemon.restart();
        } else {
            rig.daemon.write_policy("policy.yaml", DENY_ALL);
            wait_until_idle(&rig);
            rig.daemon.kill_gate();
            rig.daemon.write_policy("policy.yaml", LIMITED);
        }
        session.call("once", json!({})).denied();
        session
            .call("open", json!({"path": "/usr/share"}))
            .allowed();
        session
            .call("open", json!({"path": "/usr/../etc"}))
            .denied();
    }
}

#[test]
fn a_hung_gate_holds_no_server_past_the_lease_and_is_replaced() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let idle = rig.connect(&server).initialize();
    wait_until_idle(&rig);
    let gate = rig.daemon.gate_pid();
    process::stop(gate);
    let mut waiting = rig.connect(&server);
    assert_ungoverned(&mut waiting);

    rig.daemon.wait_for_gate_after(gate);
    assert!(
        rig.wait_for_miss("escaped")["detail"]
            .as_str()
            .unwrap()
            .contains("did not answer")
    );
    assert_governed(idle);
    assert_caught(waiting);
}

#[test]
fn a_command_s_summary_counts_the_calls_of_all_its_gates() {
    let sandbox = Sandbox::new();
    let setup = sandbox.daemon().policy(POLICY);
    let order = sandbox.write(
        "order",
        line(&json!({"tool": "forbidden", "arguments": {}})),
    );
    let agent = format!(
        "rmcp-peer initialize stdio {} <{}",
        sandbox.fixture().shell_words(),
        order.display()
    );
    let kill = "for child in $(cat /proc/$PPID/task/*/children); do \
                    if grep -qx mcpfence-gate /proc/$child/comm; then kill -9 $child; fi; done";
    let mut command = sandbox.root().command("mcpfence");
    command
        .args(["run", "--fail-on-deny"])
        .args(setup.options());
    let finished =
        run(command.args(["--", "sh", "-c", &format!("{agent}; {kill}; {agent}")])).exits(1);
    for part in ["0 allowed, 2 denied", "another is started"] {
        assert!(finished.stderr.contains(part), "{}", finished.stderr);
    }
}
