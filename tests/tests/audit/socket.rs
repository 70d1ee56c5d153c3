//! Who may ask the control socket what, and clients that misbehave.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use mcpfence_tests::*;

use crate::{POLICY, call_all, column, numbered};

/// The status and the body, as `curl` run by this user gets them.
fn curl(actor: &Actor, daemon: &Daemon, method: &str, route: &str) -> (String, Vec<Value>) {
    let mut curl = actor.command("curl");
    curl.args([
        "-sS",
        "-w",
        "%{stderr}%{http_code}",
        "-X",
        method,
        "--unix-socket",
    ]);
    let done = run(curl
        .arg(&daemon.setup.socket)
        .arg(format!("http://localhost/v1/{route}")));
    (done.stderr.clone(), done.success().rows())
}

#[test]
fn each_route_shows_a_user_only_their_own() {
    let sandbox = Sandbox::new();
    let limited = "version: 1\ndefault: allow\ntools:\n  allowed: {rate_limit: {max: 9, window: hour}}\n  risky: {action: require_approval}";
    let daemon = sandbox.daemon().policy(limited).start();
    let _open = [USER_A, USER_B].map(|user| {
        let mut session = sandbox.user(user).connect(&sandbox.fixture()).initialize();
        session.tools();
        session.call("allowed", json!({})).allowed();
        session.call("risky", json!({})).denied();
        session
    });

    let routes = [
        "audit",
        "audit?outcomes=true&last=50",
        "audit/stats?by=user",
        "sessions",
        "servers",
        "tools",
        "limits",
        "approvals",
    ];
    for route in routes {
        for (reader, sees) in [
            (USER_A, [true, false]),
            (USER_APPROVER, [false; 2]),
            (USER_AUDITOR, [true; 2]),
        ] {
            let (status, rows) = curl(&sandbox.outside(reader), &daemon, "GET", route);
            let shown = [USER_A, USER_B].map(|user| json!(rows).to_string().contains(user.name));
            assert_eq!(
                (status.as_str(), shown),
                ("200", sees),
                "{route} as {}",
                reader.name
            );
        }
    }
    let own = curl(&sandbox.outside(USER_A), &daemon, "GET", "audit").1;
    assert_eq!(column(&own, "uid"), json!(vec![USER_A.uid; own.len()]));
}

#[test]
fn only_operators_verify_reload_and_see_why_a_policy_failed() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    for (method, route, statuses) in [
        ("GET", "audit/verify", ["403", "200", "200"]),
        ("POST", "policy/reload", ["403", "403", "200"]),
        ("POST", "overlays", ["403", "403", "400"]),
    ] {
        let status = |user| curl(&sandbox.outside(user), &daemon, method, route).0;
        assert_eq!(
            [USER_A, USER_AUDITOR, ROOT].map(status),
            statuses,
            "{route}"
        );
    }

    daemon.write_policy("policy.yaml", "version: 1\ndefault: allow\nconfidential: 1");
    assert_eq!(daemon.http("POST", "/v1/policy/reload", "").unwrap().0, 422);
    let told = |user| {
        daemon
            .cli_as(user, &["status"])
            .exits(1)
            .stdout
            .contains("confidential")
    };
    assert_eq!([USER_A, ROOT].map(told), [false, true]);
}

#[test]
fn a_bad_request_gets_an_error_that_names_the_cause() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let huge = format!("{{\"note\":\"{}\"}}", "x".repeat(17_000));
    for (method, route, body, status, said) in [
        ("GET", "/v1/nothing", "", 404, "no route GET /v1/nothing"),
        ("DELETE", "/v1/audit", "", 404, "no route DELETE"),
        ("GET", "/v1/audit?usr=me", "", 400, "usr"),
        (
            "GET",
            "/v1/audit?kind=calls",
            "",
            400,
            "no kind of record `calls`",
        ),
        ("GET", "/v1/audit?verdict=denied", "", 400, "denied"),
        ("GET", "/v1/audit/stats?by=week", "", 400, "week"),
        (
            "GET",
            "/v1/sessions?user=me",
            "",
            400,
            "takes no parameters",
        ),
        ("POST", "/v1/approvals/none/approve", "", 404, "none"),
        (
            "POST",
            "/v1/approvals/none/approve",
            "{\"notes\":1}",
            400,
            "notes",
        ),
        (
            "POST",
            "/v1/approvals/none/approve",
            &huge,
            400,
            "length limit",
        ),
    ] {
        let answer = daemon.http(method, route, body).unwrap();
        assert!(
            answer.0 == status && answer.1.contains(said),
            "{route}: {answer:?}"
        );
    }
    let extremes = format!(
        "/v1/audit?after={0}&last={0}&since=-009999-01-03T00:00:00Z",
        u64::MAX
    );
    assert_eq!(daemon.get(&extremes), "");
}

const HOG: &str = "
import socket, sys
held = []
for _ in range(300):
    held.append(socket.socket(socket.AF_UNIX))
    held[-1].connect(sys.argv[1])
    try:
        held[-1].send(b'GET /v1/audit?follow=true HTTP/1.1\\r\\n\\r\\n')
    except BrokenPipeError:
        pass
print(len(held), flush=True)
sys.stdin.read()
";

#[test]
fn a_user_with_many_stalled_connections_holds_up_nobody_else() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    call_all(&mut session, numbered(1000), &json!({}));
    let descriptors = || daemon.descriptor_count();
    let before = descriptors();

    let mut python = sandbox.outside(USER_A).command("/usr/bin/python3");
    python.args(["-c", HOG]).arg(&daemon.setup.socket);
    let mut hog = python
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(Lines::new(hog.stdout.take().unwrap()).json(), 300);

    assert!(
        daemon
            .cli_as(USER_A, &["status"])
            .exits(2)
            .stderr
            .contains("too many connections")
    );
    daemon.cli_as(USER_B, &["audit"]).success();
    daemon.cli(&["audit", "verify"]).success();
    session.call("allowed", json!({})).allowed();
    wait_until("stalled readers to hold no file", || {
        descriptors() <= before + 16
    });

    drop(hog.stdin.take());
    hog.wait().unwrap();
    wait_until("the connections to close", || descriptors() <= before);
    daemon.cli_as(USER_A, &["status"]).success();
}

#[test]
fn a_request_that_never_ends_and_an_answer_that_is_never_read_are_dropped() {
    let sandbox = Sandbox::new();
    let policy = "version: 1\ndefault: allow\nall_tools: {action: require_approval}";
    let daemon = sandbox.daemon().policy(policy).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    call_all(
        &mut session,
        numbered(8),
        &json!({"text": "x".repeat(100_000)}),
    );
    let whole = daemon.get("/v1/approvals").len();

    let starts = [
        "GET /v1/approvals HTTP/1.1\r\n\r\n",
        "POST /v1/tools/accept HTTP/1.1\r\nContent-Length: 9\r\n\r\n{",
        "GET /v1/sta",
        "",
    ];
    let streams = starts.map(|start| {
        let mut stream = UnixStream::connect(&daemon.setup.socket).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    });
    wait_until("the daemon to hang up", || {
        (&streams[0]).write(b"").is_err()
    });
    let answers = streams.map(|stream| Lines::new(stream).rest());
    assert!(answers[0].starts_with(b"HTTP/1.1 200") && answers[0].len() < whole);
    assert!(answers[1].starts_with(b"HTTP/1.1 408"));
}
