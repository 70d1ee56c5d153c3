//! How sessions end, and that nothing of ours ends them.

use std::fs::File;
use std::io::Write;
use std::process::Command;
use std::time::Duration;

use mcpfence_tests::*;

use crate::framing::call_of_size;
use crate::rig::*;

#[test]
fn three_requests_then_a_closed_input_get_three_replies_then_eof() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        session.write(
            [allowed(1), forbidden(2), allowed(3)]
                .each_ref()
                .map(line)
                .concat(),
        );
        match case.channel {
            Channel::Pipes => session.close_input(),
            _ => session.half_close(),
        }
        let replies = json_lines(&session.output.rest());
        let mut ids: Vec<_> = replies
            .iter()
            .map(|reply| reply["id"].as_u64().unwrap())
            .collect();
        ids.sort_unstable();
        assert_eq!((ids, session.exit_code()), (vec![1, 2, 3], 0));
    });
}

#[test]
fn a_killed_client_gives_the_server_eof_and_frees_our_descriptors() {
    with_and_without(|case| {
        let descriptors = || case.daemon.map(|daemon| daemon.descriptor_count());
        let server = case.sandbox.fixture();
        let baseline = descriptors();
        let mut session = case.connect(&server).initialize();
        session.send(&call(1, "allowed", json!({"reply_never": true})));
        session.client.kill();
        let pid = session.pid;
        drop(session);
        wait_until("the server to end", || !process::is_alive(pid));
        wait_until("the descriptors to close", || descriptors() <= baseline);
        case.assert_outcomes(&["unanswered"]);
    });
}

#[test]
fn a_server_that_exits_3_mid_call_is_seen_to() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture()).initialize();
        session.send(&call(1, "allowed", json!({"exit_with": 3})));
        assert_same(&session.output.rest(), b"");
        assert_eq!(session.exit_code(), 3);
        case.assert_outcomes(&["unanswered"]);
        wait_until("writing to fail", || {
            let written = nix::unistd::write(session.input(), b"\n");
            written == Err(nix::errno::Errno::EPIPE)
        });
    });
}

#[test]
fn a_server_whose_client_stops_listening_gets_epipe() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture()).initialize();
        session.send(&call(1, "allowed", json!({"reply_bytes": 16_000_000})));
        assert!(session.output.has_data(DEADLINE));
        let pid = session.pid;
        drop(session);
        wait_until("the server to end", || !process::is_alive(pid));
    });
}

#[test]
fn a_silent_call_and_an_idle_session_outlast_a_day() {
    let sandbox = Sandbox::new();
    let (setup, clock) = sandbox.daemon().with_own_clock(&sandbox, "+00h");
    let daemon = setup.policy(POLICY).start();
    let case = Case {
        sandbox: &sandbox,
        daemon: Some(&daemon),
        channel: Channel::Pipes,
    };
    let (server, mut calling) = case.puppet();
    let [idle, mut busy] = [(); 2].map(|()| case.connect(&sandbox.fixture()).initialize());
    deliver(&mut calling, &server, line(&allowed(1)));

    let tomorrow = Command::new("date")
        .args(["--utc", "--date=tomorrow", "+%FT%T"])
        .output();
    let tomorrow = String::from_utf8(tomorrow.unwrap().stdout).unwrap();
    // In place, so that the file is never empty.
    let mut clock = File::options().write(true).open(clock).unwrap();
    clock.write_all(b"+25h").unwrap();
    // The library looks at its file every ten seconds.
    wait_until("the gate's clock to jump", || {
        busy.exchange(&forbidden(1)).denied();
        let calls = daemon.trail().records("call");
        calls.last().unwrap()["time"].as_str().unwrap() > tomorrow.trim()
    });
    assert!(!calling.output.has_data(Duration::from_millis(500)));
    relay(
        &mut calling,
        "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n",
    );
    assert_governed(idle);
    let outcome = &daemon.trail().wait_for("outcome", 1)[0];
    assert_eq!(outcome["outcome"], "ok");
    assert!(outcome["duration_us"].as_u64().unwrap() > 24 * 3600 * 1_000_000);
}

#[test]
fn a_reader_that_stops_reading_gets_back_pressure_and_loses_nothing() {
    const OFFERED: usize = 64 << 20;
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture()).initialize();
        session.send(&call(0, "allowed", json!({"reply_bytes": 8 << 20})));
        let request = call_of_size(1, 32_767) + "\n";
        let flood = request.repeat(OFFERED / request.len());
        let taken = session.offer(flood.as_bytes(), Duration::from_millis(500));
        assert!(
            taken < 4 << 20,
            "{taken} bytes were taken for a server that does not read"
        );

        let mut other = case.connect(&case.sandbox.fixture());
        case.assert_judged(other.exchange(&forbidden(1)));

        assert_eq!(session.receive().text().len(), 8 << 20);
        let whole = taken.next_multiple_of(request.len());
        session.write(&flood[taken..whole]);
        for _ in 0..whole / request.len() {
            session.receive().allowed();
        }
        session.finish();
    });
}
