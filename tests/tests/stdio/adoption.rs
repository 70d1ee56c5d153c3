//! Servers that were running before the daemon started.

use std::time::Duration;

use mcpfence_tests::fixture::{Options, Wait};
use mcpfence_tests::*;

use crate::rig::*;

#[test]
fn a_running_server_is_adopted_at_its_next_request() {
    let sandbox = Sandbox::new();
    let client = sandbox.user(USER_A).client();
    let mut sessions = Vec::new();
    for options in [
        Options::default(),
        Options {
            move_channels: true,
            ..Options::default()
        },
        Options {
            wait: Wait::EdgeEpoll,
            ..Options::default()
        },
        Options {
            chunk: Some(1),
            ..Options::default()
        },
    ] {
        let server = sandbox.fixture_with(options);
        sessions.extend(CHANNELS.map(|channel| client.connect(&server, channel).initialize()));
    }
    sessions.iter_mut().for_each(assert_ungoverned);
    let count = sessions.len();

    let daemon = sandbox.daemon().policy(POLICY).start();
    sessions
        .iter_mut()
        .for_each(|session| session.send(&forbidden(1)));
    for mut session in sessions {
        session.receive().denied();
        assert_eq!(session.tools(), ["allowed", "forbidden"]);
        assert_governed(session);
    }
    for start in daemon.trail().wait_for("session_start", count) {
        assert_eq!(
            (&start["adopted"], &start["user"]),
            (&json!(true), &json!(USER_A.name))
        );
    }
}

#[test]
fn running_official_clients_and_servers_are_adopted() {
    let sandbox = Sandbox::new();
    let node = sandbox.node_server("mcp-server-everything", &["stdio"]);
    let python = sandbox.python_server("mcp-server-time", &["--local-timezone=UTC"]);
    let pairs = [
        (Sdk::Rmcp, node, "echo", json!({"message": "hello"})),
        (
            Sdk::TypeScript2,
            python,
            "get_current_time",
            json!({"timezone": "UTC"}),
        ),
    ];
    let clients = pairs.map(|(sdk, server, tool, input)| {
        let mut client = sandbox.user(USER_A).sdk(sdk, &server);
        client.call(tool, input.clone()).allowed();
        (client, tool, input)
    });
    let _daemon = sandbox.daemon().policy(POLICY).start();
    for (mut client, tool, input) in clients {
        client.call("forbidden", json!({})).denied();
        client.call(tool, input).allowed();
        assert_eq!(client.close(), Some(0));
    }
}

#[test]
fn a_denial_at_adoption_never_lands_inside_a_large_reply() {
    const BYTES: usize = 600_000;
    let sandbox = Sandbox::new();
    let server = sandbox.fixture_with(Options {
        extra_readers: 1,
        ..Options::default()
    });
    let client = sandbox.user(USER_A).client();
    let begin_reply = |round| {
        let mut session = client.connect(&server, CHANNELS[round % 2]);
        session.send(&call(1, "allowed", json!({"reply_bytes": BYTES})));
        assert!(session.output.has_data(DEADLINE));
        session
    };
    let mut sessions: Vec<_> = (0..RACES).map(begin_reply).collect();

    let daemon = sandbox.daemon().policy(POLICY).start();
    sessions
        .iter_mut()
        .for_each(|session| session.send(&forbidden(2)));
    daemon.trail().wait_for("call", RACES);
    // Longer than the daemon waits for a silent server, which these must not be taken for.
    std::thread::sleep(Duration::from_millis(1500));
    for mut session in sessions {
        assert_eq!(session.receive().text().len(), BYTES);
        session.receive().denied();
        session.finish();
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn a_request_half_read_before_the_daemon_started_is_not_broken() {
    let sandbox = Sandbox::new();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    session.exchange(&allowed(0)).allowed();
    let message = line(&call(1, "allowed", json!({"nested": forbidden(2)})));
    let (head, tail) = message.split_at(message.rfind(r#"{"jsonrpc""#).unwrap());
    deliver(&mut session, &server, head);

    let _daemon = sandbox.daemon().policy(POLICY).start();
    deliver(&mut session, &server, tail);
    session.receive().allowed();
    assert_governed(session);
}
