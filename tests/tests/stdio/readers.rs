//! However a server reads its input, it is governed from the first message and unharmed.

use std::fs;

use mcpfence_tests::fixture::{Options, ReadCall, Wait};
use mcpfence_tests::*;

use crate::rig::*;

const WAITS: [Wait; 5] = [
    Wait::Block,
    Wait::Poll,
    Wait::Select,
    Wait::LevelEpoll,
    Wait::EdgeEpoll,
];

/// With a denied first message and with an allowed one.
fn check(rig: &Rig, server: &Server, channel: Channel) {
    eprintln!("{channel:?} {:?}", server.argv);
    assert_governed(rig.client.connect(server, channel));
    assert_governed(rig.client.connect(server, channel).initialize());
    assert_eq!(server.calls_of("forbidden"), 0);
}

fn check_on_every_channel(options: Options) {
    let rig = Rig::new();
    let server = rig.sandbox.fixture_with(options);
    for channel in CHANNELS {
        check(&rig, &server, channel);
    }
    rig.assert_no_miss();
}

#[test]
fn every_read_call_with_every_way_of_waiting() {
    let rig = Rig::new();
    for channel in CHANNELS {
        let calls = [
            ReadCall::Read,
            ReadCall::Readv,
            ReadCall::Recvfrom,
            ReadCall::Recvmsg,
        ];
        let calls = &calls[..if channel == Channel::Pipes { 2 } else { 4 }];
        for (&read, wait) in calls.iter().flat_map(|read| WAITS.map(|wait| (read, wait))) {
            let options = Options {
                read,
                wait,
                ..Options::default()
            };
            check(&rig, &rig.sandbox.fixture_with(options), channel);
        }
    }
    rig.assert_no_miss();
}

#[test]
fn a_server_that_reads_one_byte_at_a_time() {
    for wait in [Wait::Block, Wait::Poll, Wait::EdgeEpoll] {
        check_on_every_channel(Options {
            chunk: Some(1),
            wait,
            ..Options::default()
        });
    }
}

#[test]
fn a_server_that_moves_its_channels_and_reads_in_a_worker() {
    check_on_every_channel(Options {
        move_channels: true,
        ..Options::default()
    });
}

#[test]
fn a_server_that_reopens_its_input() {
    let rig = Rig::new();
    let options = Options {
        reopen_input: true,
        ..Options::default()
    };
    check(&rig, &rig.sandbox.fixture_with(options), Channel::Pipes);
}

#[test]
fn a_server_under_a_seccomp_filter() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture_with(Options {
        seccomp: true,
        ..Options::default()
    });
    for round in 0..RACES {
        assert_governed(rig.connect_for_round(&server, round));
    }
}

#[test]
fn a_server_at_its_descriptor_limit_is_governed_and_keeps_that_limit() {
    let rig = Rig::new();
    // Another user's limit can be raised only with CAP_SYS_RESOURCE, which containers withhold.
    let (client, server) = (
        rig.sandbox.root().client(),
        at_descriptor_limit(&rig.sandbox),
    );
    let limits =
        |session: &Session| fs::read_to_string(format!("/proc/{}/limits", session.pid)).unwrap();
    let free = rig.sandbox.outside(ROOT).connect(&server).initialize();
    for round in 0..RACES {
        let mut session = client.connect(&server, CHANNELS[round % CHANNELS.len()]);
        session.exchange(&forbidden(1)).denied();
        session.exchange(&allowed(2)).allowed();
        assert_eq!(limits(&session), limits(&free));
    }
}

#[test]
fn a_descriptor_limit_that_we_may_not_raise_is_a_miss_that_names_the_capability() {
    let without = ["setpriv", "--bounding-set", "-sys_resource"];
    let rig = Rig::with(|daemon| daemon.policy(POLICY).wrapped(&without));
    let mut session = rig.connect(&at_descriptor_limit(&rig.sandbox));
    assert_ungoverned(&mut session);
    let miss = rig.wait_for_miss("splice_failed");
    assert!(
        miss["detail"].to_string().contains("CAP_SYS_RESOURCE"),
        "{miss}"
    );
    session.finish();
}

fn at_descriptor_limit(sandbox: &Sandbox) -> Server {
    sandbox.fixture_with(Options {
        at_descriptor_limit: true,
        ..Options::default()
    })
}

#[test]
fn a_splice_keeps_descriptors_flags_and_the_signal_mask() {
    let rig = Rig::new();
    let options = Options {
        move_channels: true,
        wait: Wait::EdgeEpoll,
        ..Options::default()
    };
    let server = rig.sandbox.fixture_with(options);
    let describe = |client: &Client, channel| {
        let session = client.connect(&server, channel).initialize();
        let script = format!(
            "cd /proc/{}; grep flags fdinfo/*; grep -h SigBlk task/*/status; stat -Lc '%F %U %a' fd/*",
            session.pid
        );
        rig.sandbox.root().sh(&script).success().stdout
    };
    let free = rig.sandbox.outside(USER_A).client();
    for channel in CHANNELS {
        assert_eq!(describe(&rig.client, channel), describe(&free, channel));
    }
    rig.daemon.trail().wait_for("session_start", CHANNELS.len());
}

#[test]
fn a_server_in_its_own_pid_mount_and_user_namespaces() {
    let rig = Rig::new();
    let unshare = [
        "unshare",
        "--map-root-user",
        "--pid",
        "--fork",
        "--mount-proc",
    ];
    let server = rig.sandbox.fixture().wrapped(&unshare);
    for channel in CHANNELS {
        check(&rig, &server, channel);
    }
    assert_eq!(rig.daemon.trail().records("call")[0]["user"], USER_A.name);
}

#[test]
fn a_go_server() {
    let rig = Rig::new();
    rig.sandbox
        .root()
        .sh("go build -o go-reader peers/go/reader.go")
        .success();
    let server = rig.sandbox.recording(&["./go-reader"]);
    for round in 0..RACES {
        assert_governed(rig.connect_for_round(&server, round));
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn a_java_server() {
    let rig = Rig::new();
    rig.sandbox
        .root()
        .sh("javac -d classes peers/java/Reader.java")
        .success();
    let server = rig
        .sandbox
        .recording(&["java", "-XX:-UsePerfData", "-cp", "classes", "Reader"]);
    check(&rig, &server, Channel::Pipes);
    check(&rig, &server, Channel::Sockets);
}

#[test]
fn node_bun_and_python_servers_survive_a_forbidden_first_message() {
    let rig = Rig::new();
    let node = rig.sandbox.node_server("mcp-server-filesystem", &["."]);
    let bun = rig.sandbox.server(&["bun", "--bun", &node.argv[1], "."]);
    let python = |environment: &str| {
        let program = cache_dir().join(environment).join("bin/mcp-server-time");
        rig.sandbox
            .server(&[program.to_str().unwrap(), "--local-timezone=UTC"])
    };
    for server in [node, bun, python("python-1"), python("python-2")] {
        for channel in [Channel::Pipes, Channel::Sockets] {
            eprintln!("{channel:?} {:?}", server.argv);
            let mut session = rig.client.connect(&server, channel);
            session.exchange(&forbidden(0)).denied();
            let mut session = session.initialize();
            assert!(!session.tools().is_empty());
            session.finish();
        }
    }
}
