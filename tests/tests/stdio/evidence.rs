//! A process is governed once it is known to be a server, and a wrong "bystander" is put right.

use mcpfence_tests::*;

use crate::rig::*;

const FRAMED_SERVER: &str = r#"
import json, re, sys
stdin = sys.stdin.buffer.raw if sys.argv[1] == "bytewise" else sys.stdin.buffer
while line := stdin.readline():
    if found := re.match(rb"Content-Length: (\d+)", line):
        length = int(found[1])
    if not line.strip():
        body = json.dumps({"jsonrpc": "2.0", "id": json.loads(stdin.read(length))["id"], "result": {}}) + "\n"
        print(f"Content-Length: {len(body)}\r\n\r\n{body}", end="", flush=True)
"#;

fn after_prose(message: &Value) -> String {
    format!("hello\n{}", line(message))
}

fn records(rig: &Rig, kind: &str) -> usize {
    rig.daemon.trail().records(kind).len()
}

#[test]
fn a_conversation_that_does_not_wait_for_its_handshake_is_judged_once_that_is_answered() {
    let rig = Rig::new();
    for round in 0..RACES {
        // Its folder makes each a new command line, which has never answered.
        let server = rig.sandbox.fixture();
        let mut session = rig.connect_for_round(&server, round);
        session.write(
            [initialize(0), forbidden(1), allowed(2)]
                .each_ref()
                .map(line)
                .concat(),
        );
        if round % 2 == 0 {
            session.close_input();
        }
        session.receive().allowed();
        session.receive().denied();
        session.receive().allowed();
        session.finish();
        assert_eq!(server.calls_of("forbidden"), 0);
    }
    rig.assert_no_miss();
}

#[test]
fn a_server_that_was_taken_for_a_bystander_is_put_right_with_a_miss_and_remembered() {
    let mut rig = Rig::new();
    let stray_response = line(&json!({"jsonrpc": "2.0", "id": 77, "result": {}}));
    let mut server = rig.sandbox.fixture();
    for round in 0..RACES {
        server = rig.sandbox.fixture();
        let mut session = rig.connect_for_round(&server, round);
        session.write(["hello\n", &stray_response][round % 2].to_owned() + &line(&forbidden(1)));
        assert_eq!(session.receive().text(), "ran forbidden");
        assert_caught(session);
        assert_eq!(server.calls_of("forbidden"), 1);
    }
    assert_eq!(rig.misses("escaped"), RACES as u64);

    rig.daemon.restart();
    let mut session = rig.connect(&server);
    session.write(after_prose(&forbidden(1)));
    assert_eq!(session.receive().0["error"]["code"], -32700);
    session.receive().denied();
}

#[test]
fn a_server_that_is_silent_for_too_long_is_put_right_when_it_answers() {
    let rig = Rig::new();
    let server = rig.sandbox.fixture_with(mute());
    let mut session = rig.connect(&server);
    deliver(
        &mut session,
        &server,
        line(&initialize(0)) + &line(&forbidden(1)),
    );
    assert_eq!(records(&rig, "session_start"), 0);
    relay(
        &mut session,
        line(&json!({"jsonrpc": "2.0", "id": 0, "result": {}})),
    );
    rig.wait_for_miss("escaped");
    session.exchange(&forbidden(2)).denied();
}

#[test]
fn a_name_or_a_policy_s_match_is_evidence_and_a_catch_all_is_not() {
    for (name, pattern, is_server) in [
        ("acme-mcp-server", "*", true),
        ("acme", "exe:*/acme", true),
        ("acme", "exe:*", false),
    ] {
        let policy = format!("{POLICY}match: {{server: ['{pattern}']}}");
        let rig = Rig::with(|daemon| daemon.policy(&policy));
        let server = rig.sandbox.named_fixture(name);
        let mut session = rig.connect(&server);
        session.write(after_prose(&forbidden(1)));
        session.close_input();
        session.output.rest();
        assert_eq!(
            server.calls_of("forbidden") == 0,
            is_server,
            "{name} {pattern}"
        );
    }
}

#[test]
fn what_a_program_answered_with_other_arguments_is_no_evidence() {
    let rig = Rig::new();
    rig.connect(&rig.sandbox.fixture()).initialize().finish();
    let as_filter = rig.sandbox.fixture_with(mute());
    deliver(
        &mut rig.connect(&as_filter),
        &as_filter,
        after_prose(&forbidden(1)),
    );
}

#[test]
fn allowed_calls_that_are_fed_to_a_script_leave_no_record() {
    for policy in [None, Some(POLICY)] {
        let rig = Rig::with(|daemon| policy.iter().fold(daemon, |it, text| it.policy(text)));
        let script = rig.sandbox.fixture_with(mute());
        let mut session = rig.connect(&script);
        deliver(&mut session, &script, line(&allowed(1)).repeat(1000));
        deliver(&mut session, &script, line(&forbidden(1)));
        session.finish();
        assert_eq!(records(&rig, "call") + records(&rig, "session_start"), 0);
    }
}

#[test]
fn a_bystander_stays_one_for_later_lines_and_over_a_restart() {
    let mut rig = Rig::new();
    let call = line(&forbidden(1));
    // The first is let go at once, and the second is on trial first.
    let mut sessions = [after_prose(&forbidden(1)), line(&initialize(0)) + &call].map(|start| {
        let script = rig.sandbox.fixture_with(mute());
        let mut session = rig.connect(&script);
        deliver(&mut session, &script, start);
        (0..100).for_each(|_| deliver(&mut session, &script, &call));
        (session, script)
    });
    rig.daemon.restart();
    let (session, script) = &mut sessions[1];
    deliver(session, script, &call);
    assert_eq!(records(&rig, "call") + records(&rig, "miss"), 0);
}

#[test]
fn an_exempt_program_is_never_held() {
    let sandbox = Sandbox::new();
    let script = sandbox.write("copy.py", "import sys\nprint(sys.stdin.read(), end='')");
    std::fs::copy("/bin/cat", sandbox.path("my-cat")).unwrap();
    let config = format!("[capture]\nexempt = ['my-cat', '{}']", script.display());
    let daemon = sandbox.daemon().policy(DENY_ALL).config(&config).start();
    let holds_after = |argv: &[&str]| {
        let mut session = sandbox.user(USER_A).connect(&sandbox.server(argv));
        session.send(&forbidden(1));
        session.close_input();
        assert_same(&session.output.rest(), line(&forbidden(1)).as_bytes());
        daemon.status()["capture"]["holds"].clone()
    };
    assert_eq!(holds_after(&["./my-cat"]), 0);
    assert_eq!(holds_after(&["python3", script.to_str().unwrap()]), 0);
    // By another path it is known only once it has been stopped.
    holds_after(&["python3", "-u", "copy.py"]);
    assert_eq!(daemon.trail().verdicts(), [] as [&str; 0]);
}

#[test]
fn content_length_frames_pass_and_are_one_miss() {
    let rig = Rig::new();
    let mut misses = 0;
    for name in ["acme-mcp-server.py", "server.py"] {
        rig.sandbox.write(name, FRAMED_SERVER);
        for (reader, is_split) in [("buffered", false), ("buffered", true), ("bytewise", false)] {
            let label = format!("{name} {reader} {is_split}");
            let mut session = rig.connect(&rig.sandbox.server(&["python3", name, reader, &label]));
            for message in [initialize(0), forbidden(1)] {
                let body = message.to_string();
                let header = format!("Content-Length: {}\r\n\r\n", body.len());
                if is_split {
                    session.write(&header);
                    wait_until("the header to be read", || {
                        rustix::io::ioctl_fionread(session.input()) == Ok(0)
                    });
                    session.write(&body);
                } else {
                    session.write(header + &body);
                }
                let _header = [session.output.line(), session.output.line()];
                session.receive().allowed();
            }
            session.finish();
            misses += 1;
            wait_until(&label, || rig.misses("unreadable") == misses);
        }
    }
}

#[test]
fn a_frame_that_is_read_while_the_first_answer_is_reported_is_no_second_miss() {
    let rig = Rig::new();
    rig.sandbox.write("server.py", FRAMED_SERVER);
    for round in 1..=RACES {
        // The round makes each a new command line, which has never answered.
        let label = format!("round {round}");
        let command = ["python3", "-S", "server.py", "buffered", &label];
        let mut session = rig.connect(&rig.sandbox.server(&command));
        for message in [initialize(0), forbidden(1)] {
            let body = message.to_string();
            session.write(format!("Content-Length: {}\r\n\r\n{body}", body.len()));
            let _header = [session.output.line(), session.output.line()];
            session.receive().allowed();
        }
        session.finish();
        wait_until(&label, || rig.misses("unreadable") >= round as u64);
    }
    assert_eq!(rig.misses("unreadable"), RACES as u64);
}
