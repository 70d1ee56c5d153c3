//! Programs that stand between a client and its server. npx and uvx are in sdks.rs.

use mcpfence_tests::fixture::Options;
use mcpfence_tests::*;
use nix::fcntl::{FcntlArg, OFlag, fcntl};

use crate::rig::*;

/// These wrappers stop when their child does, so a clean end shows that they were continued.
fn survives_the_hold(wrap: impl Fn(&Sandbox, &Server) -> Server) {
    let rig = Rig::new();
    let fixture = rig.sandbox.fixture();
    let (client, server) = (rig.sandbox.root().client(), wrap(&rig.sandbox, &fixture));
    parallel(4, |_| {
        for round in 0..RACES / 4 {
            let mut session = client.connect(&server, CHANNELS[round % 2]);
            session.exchange(&forbidden(1)).denied();
            session.exchange(&allowed(2)).allowed();
            // script(1) misses an exit whose SIGCHLD merges with an earlier one: docs/limits.md.
            wait_until("the wrapper to run again", || {
                let pending = process::status_field(session.pid, "ShdPnd").unwrap();
                let pending = u64::from_str_radix(&pending, 16).unwrap();
                let is_script = process::status_field(session.pid, "Name").unwrap() == "script";
                let is_behind = is_script && pending & 1 << (libc::SIGCHLD - 1) != 0;
                !is_behind && !process::is_held(session.pid)
            });
            assert_governed(session);
        }
    });
    assert_eq!(fixture.calls_of("forbidden"), 0);
    rig.assert_no_miss();
}

#[test]
fn sudo_is_not_left_stopped() {
    survives_the_hold(|_, server| server.wrapped(&["sudo", "-u", USER_B.name]));
}

#[test]
fn su_is_not_left_stopped() {
    survives_the_hold(|sandbox, server| {
        let script = format!("exec {}", server.shell_words());
        sandbox.server(&["su", USER_B.name, "-c", &script])
    });
}

#[test]
fn runuser_is_not_left_stopped() {
    survives_the_hold(|_, server| server.wrapped(&["runuser", "-u", USER_B.name, "--"]));
}

#[test]
fn nsenter_is_not_left_stopped() {
    survives_the_hold(|_, server| server.wrapped(&["nsenter", "--pid=/proc/self/ns/pid"]));
}

#[test]
fn script_is_not_left_stopped() {
    survives_the_hold(|sandbox, server| {
        let inner = format!("exec {} <&3 >&4", server.shell_words());
        let outer = r#"exec script -qec "$0" /dev/null 3<&0 4>&1 </dev/null >/dev/null"#;
        sandbox.server(&["sh", "-c", outer, &inner])
    });
}

#[test]
fn a_chain_of_wrappers_is_not_left_stopped() {
    let chain = [
        "nsenter",
        "--pid=/proc/self/ns/pid",
        "runuser",
        "-u",
        USER_B.name,
        "--",
    ];
    survives_the_hold(|_, server| server.wrapped(&chain));
}

#[test]
fn the_user_is_the_clients_and_not_the_one_that_sudo_becomes() {
    let rig = Rig::new();
    rig.sandbox.allow_sudo(USER_A);
    assert_governed(rig.connect(&rig.sandbox.fixture().wrapped(&["sudo"])));
    assert_eq!(rig.daemon.trail().records("call")[0]["user"], USER_A.name);
}

#[test]
fn a_wrapper_may_flip_o_nonblock_on_the_channels_that_it_shares() {
    let rig = Rig::new();
    let server = rig
        .sandbox
        .fixture()
        .wrapped(&["sh", "-c", r#""$@"; exit"#, "sh"]);
    let mut other = rig.connect(&server).initialize();
    for round in 0..RACES {
        let mut session = rig
            .client
            .connect(&server, CHANNELS[round % 2])
            .initialize();
        let shared = [0, 1].map(|fd| process::copy_descriptor(session.pid, fd));
        for flag in [OFlag::O_NONBLOCK, OFlag::empty()] {
            for fd in &shared {
                let before = fcntl(fd, FcntlArg::F_GETFL).unwrap() & libc::O_NONBLOCK;
                assert_ne!(before, flag.bits(), "the daemon changed the flag");
                fcntl(fd, FcntlArg::F_SETFL(flag)).unwrap();
            }
            session.send(&call(1, "allowed", json!({"reply_bytes": 300_000})));
            other.exchange(&forbidden(2)).denied();
            assert!(session.output.line().unwrap().len() > 300_000);
        }
        drop(shared);
        assert_governed(session);
    }
}

#[test]
fn a_second_server_on_the_same_channel_gets_its_requests_and_is_governed() {
    let rig = Rig::new();
    let first = rig.sandbox.fixture_with(Options {
        leave_after: Some(1),
        ..Options::default()
    });
    let second = rig.sandbox.fixture();
    let script = format!(
        "{}; echo between; {}",
        first.shell_words(),
        second.shell_words()
    );
    let wrapper = rig.sandbox.server(&["sh", "-c", &script]);
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&wrapper, round);
        session.send(&allowed(1));
        // The wrapper writes to the client directly, and so may overtake the relayed reply.
        let lines = [(); 2].map(|()| session.output.line().unwrap());
        assert!(lines.contains(&b"between\n".to_vec()));
        session.exchange(&allowed(2)).allowed();
        assert_governed(session);
    }
    assert_eq!(first.calls_of("allowed"), RACES);
    assert_eq!(second.calls_of("allowed"), 2 * RACES);
    assert_eq!(second.calls_of("forbidden"), 0);
}

#[test]
fn a_server_under_strace_runs_on_and_is_reported() {
    let rig = Rig::new();
    let mut session = rig.connect(
        &rig.sandbox
            .fixture()
            .wrapped(&["strace", "-o", "/dev/null"]),
    );
    assert_ungoverned(&mut session);
    assert_eq!(rig.wait_for_miss("traced")["user"], USER_A.name);
    session.finish();
}

#[test]
fn a_server_under_gdb_runs_to_its_end_and_is_reported() {
    let rig = Rig::new();
    let gdb = [
        "gdb",
        "-nx",
        "-batch-silent",
        "-return-child-result",
        "-readnever",
        "-ex=run",
        "--args",
    ];
    let mut session = rig.connect(&rig.sandbox.fixture().wrapped(&gdb));
    assert_ungoverned(&mut session);
    rig.wait_for_miss("traced");
    session.finish();
}
