//! A server never acts on a call before the policy has, its very first included.

use mcpfence_tests::fixture::Options;
use mcpfence_tests::*;

use crate::rig::*;

#[test]
fn a_bare_forbidden_first_call_reaches_the_server_0_times_in_500() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..500 {
        let mut session = rig.connect_for_round(&server, round);
        let call = [forbidden(1), modern(forbidden(1))];
        session.exchange(&call[round % 2]).denied();
        session.finish();
    }
    assert_eq!(server.received_text().trim(), "");
    assert_eq!(rig.daemon.trail().verdicts(), vec!["forbidden deny"; 500]);
    rig.assert_no_miss();
}

#[test]
fn an_allowed_first_call_arrives_once_and_unchanged() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        session.exchange(&allowed(1)).allowed();
        session.finish();
    }
    assert_same(
        &server.received(),
        line(&allowed(1)).repeat(RACES).as_bytes(),
    );
}

#[test]
fn a_first_call_is_caught_however_it_is_spelt() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let params = r#""params":{"name":"forbidden","arguments":{}}"#;
    let padding = "x".repeat(100_000);
    for message in [
        format!(r#"{{"method":"tools/call",{params},"jsonrpc":"2.0","id":1}}"#),
        format!(r#"{{{params},"id":1,"method":"tools/call","jsonrpc":"2.0"}}"#),
        format!(r#"{{"id":1,"method":"tools/call",{params}}}"#),
        format!(r#" {{ "id" : 1 , "jsonrpc" : "2.0" , "method" : "tools\/call" , {params} }} "#),
        format!("\n\r\n\t{}\r", forbidden(1)),
        format!(r#"{{"\u006asonrpc":"2.0","id":1,"\u006dethod":"tools/\u0063all",{params}}}"#),
        format!(r#"{{"trace":"abc","jsonrpc":"2.0","id":1,"method":"tools/call",{params}}}"#),
        format!(
            r#"{{"params":{{"arguments":{{"a":"{padding}"}},"name":"forbidden"}},"method":"tools/call","jsonrpc":"2.0","id":1}}"#
        ),
    ] {
        eprintln!("{message:.120}");
        let mut session = rig.connect(&server);
        session.write(message + "\n");
        session.receive().denied();
        session.finish();
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}

#[test]
fn each_call_in_a_first_batch_is_judged() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    let mut session = rig.connect(&server);
    session.send(&json!([allowed(1), forbidden(2), allowed(3)]));
    session.close_input();
    let lines = json_lines(&session.output.rest());
    let batches = lines.iter().map(|batch| batch.as_array().unwrap().clone());
    let mut replies: Vec<_> = batches.flatten().map(Reply).collect();
    replies.sort_by_key(|reply| reply.0["id"].as_u64());
    let denied: Vec<_> = replies.iter().map(Reply::is_denied).collect();
    assert_eq!(denied, [false, true, false]);
    assert_eq!(
        json_lines(&server.received()),
        [json!([allowed(1), allowed(3)])]
    );
}

#[test]
fn calls_written_and_closed_before_the_server_reads_are_judged() {
    let rig = Rig::new();
    for (round, channel) in CHANNELS.into_iter().enumerate() {
        let gate = rig.sandbox.path(format!("gate-{round}"));
        let server = rig.sandbox.fixture_with(Options {
            gate: Some(gate.clone()),
            ..Options::default()
        });
        let mut session = rig.client.connect(&server, channel);
        session.write([forbidden(1), allowed(2)].map(|call| line(&call)).concat());
        session.close_input();
        rig.sandbox.write(gate, "");
        session.receive().denied();
        session.receive().allowed();
        session.finish();
        assert_eq!(server.calls_of("forbidden"), 0);
    }
}

#[test]
fn a_probe_that_is_terminated_at_once_ends_as_usual() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for round in 0..RACES {
        let mut session = rig.connect_for_round(&server, round);
        session.send(&modern(request(0, "server/discover", json!({}))));
        // Spreads the signal over the steps of the splice.
        std::thread::sleep(std::time::Duration::from_micros(round as u64 * 25));
        process::signal(session.pid, process::Signal::SIGTERM);
        session.output.rest();
        assert_eq!(session.exit_code(), 128 + libc::SIGTERM);
    }
    assert_governed(rig.connect(&server));
}

#[test]
fn a_ping_or_a_vendors_method_before_the_first_call_hides_nothing() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture();
    for method in ["ping", "vendor/hello"] {
        let mut session = rig.connect(&server);
        for _ in 0..RACES {
            session.request(method, json!({})).allowed();
        }
        assert_caught(session);
    }
    assert_eq!(server.calls_of("forbidden"), 0);
}
