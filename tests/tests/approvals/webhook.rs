use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use mcpfence_tests::*;
use sha2::Sha256;

use crate::{POLICY, pending};

const SECRET: &str = "a key for this test";

/// Takes one post and checks its signature. It is answered when the test chooses.
fn receive(listener: &TcpListener) -> (Value, TcpStream) {
    let (stream, _) = wait_for("a notice", || listener.accept().ok());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().skip(1).map(Result::unwrap);
    let headers: HashMap<_, _> = lines
        .map_while(|line| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        })
        .collect();
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    reader.read_exact(&mut body).unwrap();

    let signed = [headers["x-mcpfence-timestamp"].as_bytes(), b".", &body].concat();
    let signature = Hmac::<Sha256>::new_from_slice(SECRET.as_bytes())
        .unwrap()
        .chain_update(signed)
        .finalize();
    assert_eq!(
        headers["x-mcpfence-signature"],
        format!("sha256={}", hex::encode(signature.into_bytes()))
    );
    (serde_json::from_slice(&body).unwrap(), reader.into_inner())
}

fn answer(mut stream: TcpStream, status: u16) {
    write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\n\r\n").unwrap();
}

/// A daemon that posts to the listener.
fn posting(sandbox: &Sandbox, policy: &str) -> (Daemon, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let secret = sandbox.write("secret", format!("{SECRET}\n"));
    let config =
        format!("[judge]\nwebhook_url = 'http://{address}/hook'\nwebhook_secret_file = {secret:?}");
    let daemon = sandbox.daemon().policy(policy).config(&config).start();
    (daemon, listener)
}

#[test]
fn notices_are_signed_and_retried_and_hold_up_no_call() {
    let sandbox = Sandbox::new();
    let (daemon, listener) = posting(&sandbox, POLICY);
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());

    let id = pending(session.call("pay", json!({"memo": "for the roof"})));
    let (first, unanswered) = receive(&listener);
    assert_eq!(
        [
            &first["event"],
            &first["id"],
            &first["user"],
            &first["tool"]
        ],
        ["requested", &id, "user-a", "pay"]
    );
    assert!(!first.to_string().contains("roof"));

    daemon.cli_as(USER_APPROVER, &["approve", &id]).success();
    session
        .call("pay", json!({"memo": "for the roof"}))
        .allowed();

    answer(unanswered, 503);
    let (again, stream) = receive(&listener);
    assert_eq!(again, first);
    answer(stream, 200);
    let (decision, _) = receive(&listener);
    assert_eq!(
        [&decision["event"], &decision["by"]],
        ["approved", "approver"]
    );
}

#[test]
fn a_notice_that_is_refused_for_good_is_counted_and_holds_up_no_later_one() {
    let sandbox = Sandbox::new();
    let (daemon, listener) = posting(&sandbox, POLICY);
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    for status in [301, 400, 401, 403, 404, 410, 413, 200] {
        let id = pending(session.call("pay", json!({"n": status})));
        let (notice, stream) = receive(&listener);
        assert_eq!(notice["id"], id);
        answer(stream, status);
    }
    assert_eq!(daemon.status()["webhook_failures"], 7);
}

#[test]
fn a_notice_is_not_repeated_before_the_receiver_s_retry_after() {
    let sandbox = Sandbox::new();
    let (_daemon, listener) = posting(&sandbox, POLICY);
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    pending(session.call("pay", json!({})));
    let (first, mut stream) = receive(&listener);
    let asked = Instant::now();
    write!(
        stream,
        "HTTP/1.1 429 X\r\nretry-after: 3\r\ncontent-length: 0\r\n\r\n"
    )
    .unwrap();
    assert_eq!(receive(&listener).0, first);
    // A slow machine can only lengthen this.
    assert!(asked.elapsed() >= Duration::from_secs(3));
}

#[test]
fn names_put_no_mention_or_link_into_the_text() {
    let sandbox = Sandbox::new();
    let (_daemon, listener) = posting(&sandbox, &POLICY.replace("pay", "'*'"));
    let server = sandbox.named_fixture("@here www.a.example");
    let tool = "@channel <!here> [x](https://a.example) #general ~town\n`";
    pending(sandbox.user(USER_A).connect(&server).call(tool, json!({})));

    let (notice, _) = receive(&listener);
    assert_eq!(notice["tool"], tool);
    let text = notice["text"].as_str().unwrap();
    let names = text.split_once(": user-a calls ").unwrap().1;
    let (tool, server) = names.split_once(" on exe:").unwrap();
    assert_eq!(
        tool,
        "_channel___here___x__https_//a_example___general__town__"
    );
    assert!(server.ends_with("/_here_www_a_example"), "{server}");
}

#[test]
fn a_notice_goes_over_tls() {
    let sandbox = Sandbox::new();
    let (certificate, secret) = (sandbox.certificate(), sandbox.write("secret", SECRET));
    let mut command = sandbox.outside(ROOT).command("openssl");
    command.args("s_server -quiet -accept 127.0.0.1:8443 -cert cert.pem -key key.pem".split(' '));
    let mut receiver = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let config = format!(
        "[judge]\nwebhook_url = 'https://127.0.0.1:8443/hook'\nwebhook_secret_file = {secret:?}"
    );
    let setup = sandbox.daemon().policy(POLICY).config(&config);
    let _daemon = setup.env("SSL_CERT_FILE", certificate).start();

    pending(
        sandbox
            .user(USER_A)
            .connect(&sandbox.fixture())
            .call("pay", json!({})),
    );
    let first = Lines::new(receiver.stdout.take().unwrap()).line();
    assert!(first.unwrap().starts_with(b"POST /hook "));
    receiver.kill().unwrap();
    receiver.wait().unwrap();
}

#[test]
fn a_webhook_with_no_key_is_refused() {
    let sandbox = Sandbox::new();
    let setup = sandbox
        .daemon()
        .config("[judge]\nwebhook_url = 'http://127.0.0.1:9/token-in-url'");
    let stderr = run(&mut setup.command(&[])).exits(2).stderr;
    assert!(
        stderr.contains("webhook_secret_file") && !stderr.contains("token-in-url"),
        "{stderr}"
    );
}
