use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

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

#[test]
fn notices_are_signed_and_retried_and_hold_up_no_call() {
    let sandbox = Sandbox::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let (address, secret) = (
        listener.local_addr().unwrap(),
        sandbox.write("secret", format!("{SECRET}\n")),
    );
    let config =
        format!("[judge]\nwebhook_url = 'http://{address}/hook'\nwebhook_secret_file = {secret:?}");
    let daemon = sandbox.daemon().policy(POLICY).config(&config).start();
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
