//! Sizes and splits that middlemen get wrong.

use std::io::{IoSlice, Write};
use std::thread;

use mcpfence_tests::*;

use crate::rig::*;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A call of exactly `bytes`, without its line ending.
pub fn call_of_size(id: u64, bytes: usize) -> String {
    let empty = call(id, "allowed", json!({"text": ""})).to_string();
    let (head, tail) = empty.split_at(empty.len() - r#""}}}"#.len());
    [head, &"x".repeat(bytes - empty.len()), tail].concat()
}

#[test]
fn large_messages_arrive_intact_each_way() {
    with_and_without(|case| {
        for bytes in [64 * KIB + 1, MIB + 1, 16 * MIB] {
            let server = case.sandbox.fixture();
            let mut session = case.connect(&server);
            let request = call_of_size(1, bytes) + "\n";
            session.write(&request);
            session.receive().allowed();
            assert_same(&server.received(), request.as_bytes());
            let reply = session.call("allowed", json!({"reply_bytes": bytes}));
            assert_same(reply.text().as_bytes(), "x".repeat(bytes).as_bytes());
            session.finish();
        }
    });
}

#[test]
fn a_call_written_byte_by_byte_is_judged() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        for _first_and_later in 0..2 {
            line(&forbidden(1))
                .bytes()
                .for_each(|byte| session.write([byte]));
            case.assert_judged(session.receive());
        }
    });
}

#[test]
fn a_call_written_by_writev_is_judged() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        let message = line(&forbidden(1));
        let pieces: Vec<_> = message.as_bytes().chunks(7).map(IoSlice::new).collect();
        for _first_and_later in 0..2 {
            assert_eq!(
                session.input().write_vectored(&pieces).unwrap(),
                message.len()
            );
            case.assert_judged(session.receive());
        }
    });
}

#[test]
fn a_call_with_its_name_after_100_kib_of_arguments_is_judged() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        let params = json!({"arguments": {"text": "x".repeat(100 * KIB)}, "name": "forbidden"});
        let message = json!({"method": "tools/call", "params": params, "jsonrpc": "2.0", "id": 0});
        for _first_and_later in 0..2 {
            case.assert_judged(session.exchange(&message));
        }
    });
}

#[test]
fn a_character_split_at_any_offset_is_unchanged() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        let request = line(&call(1, "allowed", json!({"é": "€🦀"})));
        let reply = line(&json!({"jsonrpc": "2.0", "id": 1, "result": {"é": "€🦀"}}));
        let mut expected = server.received();
        for offset in 1..request.len() {
            let (head, tail) = request.as_bytes().split_at(offset);
            session.write(head);
            thread::yield_now();
            session.write(tail);
            expected.extend(request.bytes());
            wait_until("the call", || server.received().len() >= expected.len());

            let (head, tail) = reply.as_bytes().split_at(offset % reply.len());
            session.server_writes(head);
            thread::yield_now();
            session.server_writes(tail);
            assert_same(&session.output.line().unwrap(), reply.as_bytes());
        }
        assert_same(&server.received(), &expected);
    });
}

#[test]
fn banners_blank_lines_and_logs_from_the_server_pass() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        deliver(
            &mut session,
            &server,
            line(&request(1, "tools/list", json!({}))),
        );
        relay(
            &mut session,
            b"Server v1 ready\n\n\r\n{\"level\":\"info\",\"id\":1}\n\xff\xfe{[\n",
        );
        relay(
            &mut session,
            "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"tools\":[]}}\r\n",
        );
        session.server_writes("no ending");
        session.close_input();
        assert_same(&session.output.rest(), b"no ending");
    });
}

#[test]
fn a_denial_follows_a_large_reply_that_is_half_sent() {
    with_and_without(|case| {
        let mut session = case.connect(&case.sandbox.fixture());
        session.send(&call(1, "allowed", json!({"reply_bytes": MIB})));
        assert!(session.output.has_data(DEADLINE));
        session.send(&forbidden(2));
        if let Some(daemon) = case.daemon {
            daemon.trail().wait_for("call", 2);
        }
        assert_eq!(session.receive().text().len(), MIB);
        case.assert_judged(session.receive());
    });
}

#[test]
fn a_lone_surrogate_is_relayed_and_paired() {
    with_and_without(|case| {
        let (server, mut session) = case.puppet();
        let request = line(&call(1, "allowed", json!({"text": "HALF"})));
        deliver(&mut session, &server, request.replace("HALF", r"\ud83d"));
        relay(
            &mut session,
            "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"text\":\"\\ud83d\"}}\n",
        );
        case.assert_outcomes(&["ok"]);
    });
}
