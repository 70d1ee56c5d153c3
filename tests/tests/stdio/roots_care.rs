//! A local user gains nothing from the daemon being root, and cannot use up what is everyone's.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;

use mcpfence_tests::process::{Signal, descriptor_target};
use mcpfence_tests::*;

use crate::rig::*;

#[test]
fn root_never_writes_to_a_named_socket_that_a_server_has_as_its_output() {
    let rig = Rig::new();
    let path = rig.sandbox.path("service.sock");
    let service = UnixListener::bind(&path).unwrap();
    let output = OwnedFd::from(UnixStream::connect(&path).unwrap());
    let (connection, _) = service.accept().unwrap();

    // A known server is governed even with no client at the other end.
    let server = rig.sandbox.node_server("mcp-server-filesystem", &["."]);
    let mut command = rig.sandbox.user(USER_A).command(&server.argv[0]);
    command
        .args(&server.argv[1..])
        .stdin(Stdio::piped())
        .stdout(output);
    let mut child = command.spawn().unwrap();
    let before = descriptor_target(child.id(), 1);
    write!(child.stdin.as_ref().unwrap(), "{}", line(&initialize(1))).unwrap();

    Reply(Lines::new(connection).json()).allowed();
    rig.wait_for_miss("unsafe_channel");
    assert_eq!(descriptor_target(child.id(), 1), before);
    assert_eq!(rig.count("/sessions"), 0);
    assert!(child.wait().unwrap().success());
}

#[test]
fn root_never_writes_to_a_pipe_that_the_server_could_only_read() {
    let rig = Rig::new();
    let (read_only, _writer) = std::io::pipe().unwrap();
    let server = rig.sandbox.node_server("mcp-server-filesystem", &["."]);
    let mut command = rig.sandbox.user(USER_A).command(&server.argv[0]);
    command.args(&server.argv[1..]).stdin(Stdio::piped());
    let mut child = command
        .stdout(read_only.try_clone().unwrap())
        .spawn()
        .unwrap();
    write!(child.stdin.as_ref().unwrap(), "{}", line(&forbidden(1))).unwrap();
    child.wait().unwrap();
    wait_until("the hold to be counted", || rig.holds() > 0);
    assert_eq!((rig.holds(), rig.count("/sessions")), (1, 0));
    assert!(!Lines::new(read_only).has_data(std::time::Duration::ZERO));
}

#[test]
fn a_setuid_server_is_not_held_and_is_reported() {
    let rig = Rig::new();
    let mut server = rig.sandbox.fixture();
    rig.sandbox
        .root()
        .sh("install -m 4755 -o user-b bin/mcp-fixture setuid")
        .success();
    server.argv[0] = "./setuid".into();
    // It is not stopped, so it must live until the daemon has looked at it.
    let mut session = rig.connect(&server);
    assert_ungoverned(&mut session);
    rig.wait_for_miss("privileged");
}

#[test]
fn a_process_that_reuses_the_pid_of_a_held_server_is_not_touched() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server);
    let mut parent = rig.while_held(&mut session, |session| {
        process::signal(session.pid, Signal::SIGKILL);
        session.exit_code();
        let mut python = rig.sandbox.root().command("/usr/bin/python3");
        python.args(["-IS", "peers/python/take_pid.py", &session.pid.to_string()]);
        let mut parent = python.stdout(Stdio::piped()).spawn().unwrap();
        Lines::new(parent.stdout.take().unwrap()).line().unwrap();
        parent
    });
    let switches = || process::status_field(session.pid, "voluntary_ctxt_switches");
    let before = switches();
    // Starting Python may have taken longer than the daemon's lease.
    wait_until("servers to be held again", || {
        rig.connect(&server).exchange(&forbidden(1)).is_denied()
    });
    for _ in 0..20 {
        assert_governed(rig.connect(&server));
    }
    assert!(process::is_held(session.pid));
    assert_eq!(switches(), before);
    process::signal(session.pid, Signal::SIGCONT);
    assert!(parent.wait().unwrap().success());
}

/// One user goes past a cap, which is reported, and another is governed as before.
fn exceed(config: &str, excess: impl FnOnce(&Rig, &Server) -> Vec<Session>) {
    let rig = Rig::with(|daemon| daemon.policy(POLICY).config(config));
    let server = rig.sandbox.fixture();
    let _open = excess(&rig, &server);
    assert_eq!(rig.wait_for_miss("over_limit")["user"], USER_A.name);
    assert_governed(rig.sandbox.user(USER_B).connect(&server));
}

#[test]
fn holds_per_second_are_capped_for_each_user() {
    exceed("[capture]\nholds_per_second = 5", |rig, server| {
        wait_for("a burst to pass the cap", || {
            let mut sessions: Vec<_> = (0..50).map(|_| rig.connect(server)).collect();
            for session in &mut sessions {
                session.send(&allowed(1));
            }
            for session in &mut sessions {
                session.receive().allowed();
            }
            (rig.misses("over_limit") > 0).then_some(sessions)
        })
    });
}

#[test]
fn sessions_are_capped_for_each_user() {
    exceed("[capture]\nsessions_per_user = 3", |rig, server| {
        let sessions = (0..5).map(|_| rig.connect(server).initialize()).collect();
        assert_eq!(rig.count("/sessions"), 3);
        sessions
    });
}

#[test]
fn a_server_that_cannot_be_spliced_is_killed_if_the_setting_says_so() {
    exceed(
        "[capture]\nsessions_per_user = 1\non_failure = 'kill'",
        |rig, server| {
            let governed = rig.connect(server).initialize();
            let mut session = rig.connect(server);
            session.send(&forbidden(1));
            assert_eq!(session.exit_code(), 128 + libc::SIGKILL);
            assert_eq!(server.calls_of("forbidden"), 0);
            assert_eq!(rig.wait_for_miss("over_limit")["killed"], true);
            vec![governed]
        },
    );
}

#[test]
fn unfinished_messages_are_capped_for_each_user() {
    let config = "[capture]\nmemory_per_user = '8MiB'";
    let rig = Rig::with(|daemon| daemon.policy(POLICY).config(config));
    let server = rig.sandbox.fixture();
    let unfinished = crate::framing::call_of_size(1, 4 << 20);
    let mut sessions: Vec<_> = (0..20).map(|_| rig.connect(&server).initialize()).collect();
    sessions
        .iter_mut()
        .for_each(|session| session.write(&unfinished));
    assert!(rig.resident_mib() < 40, "{} MiB", rig.resident_mib());

    let mut other = rig.sandbox.user(USER_B).connect(&server);
    other.write(unfinished + "\n");
    other.receive().allowed();
    for mut session in sessions {
        session.write("\n");
        assert_eq!(session.receive().0["id"], 1);
        assert_governed(session);
    }
    rig.daemon.trail().wait_for("refusal", 1);
}

#[test]
fn text_from_the_wire_reaches_no_terminal_log_or_label_as_control_characters() {
    const TRICK: &str = "\u{1b}[2J\u{7}\u{9b}31m\u{202e}\rtrick";
    let rig = Rig::with(|daemon| daemon.policy(DENY_ALL).env("MCPFENCE_LOG", "debug"));
    let mut session = rig.connect(&rig.sandbox.named_fixture(TRICK));
    let mut hello = initialize(0);
    hello["params"]["clientInfo"]["name"] = TRICK.into();
    session.exchange(&hello).allowed();
    session.call(TRICK, json!({TRICK: TRICK})).denied();

    let tables = ["audit", "sessions", "servers"].map(|command| rig.daemon.cli(&[command]).stdout);
    assert!(
        tables.iter().all(|table| table.contains("trick")),
        "{tables:?}"
    );
    for text in tables
        .into_iter()
        .chain([rig.daemon.log(), rig.daemon.get("/v1/metrics")])
    {
        assert!(
            !text.contains(['\u{1b}', '\u{7}', '\u{9b}', '\u{202e}', '\r']),
            "{text:?}"
        );
    }
}

#[test]
fn an_orphaned_server_is_not_taken_for_roots() {
    let rig = Rig::new();
    rig.sandbox.write("call.json", line(&forbidden(1)));
    let server = rig.sandbox.named_fixture("notes-mcp");
    let script = format!(
        "{{ until [ -e gate ]; do sleep 0.05; done; exec cat call.json; }} | {} | cat >/dev/null &",
        server.shell_words()
    );
    rig.sandbox.user(USER_A).sh(&script).success();
    rig.sandbox.write("gate", "");
    let call = &rig.daemon.trail().wait_for("call", 1)[0];
    assert_eq!([&call["user"], &call["verdict"]], [USER_A.name, "deny"]);
}
