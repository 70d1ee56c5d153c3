//! Clients and servers that cannot be inspected, and a daemon that is away.

use std::fs;
use std::io::Write;
use std::process::{Child, Stdio};

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::{HOST, INSPECT, POLICY, TLS_CLIENT, URL, curl};

fn detail_of_miss(daemon: &Daemon, count: usize, reason: &str) -> String {
    let miss = daemon.trail().wait_for("miss", count).pop().unwrap();
    assert_eq!(miss["reason"], reason, "{miss}");
    miss["detail"].as_str().unwrap().to_owned()
}

#[test]
fn a_client_that_does_not_trust_us_stays_refused_and_is_told_its_cure() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
    let mut misses = 0;
    for (script, cure) in [
        (curl("", "forbidden"), "run `mcpfence trust install`"),
        (
            format!("node peers/node/client.mjs 1 http {URL}"),
            "NODE_EXTRA_CA_CERTS",
        ),
        (format!("{TLS_CLIENT} burst 1"), "SSL_CERT_FILE"),
    ] {
        for _ in 0..2 {
            assert_ne!(user.sh(&script).code, 0, "{script}");
            misses += 1;
            let detail = detail_of_miss(&daemon, misses, "untrusted");
            assert!(
                detail.contains("was refused") && detail.contains(cure),
                "{detail}"
            );
        }
    }
    assert_eq!(site.server.calls_of("forbidden"), 0);
    assert!(
        daemon
            .cli(&["servers"])
            .exits(1)
            .stdout
            .contains("SSL_CERT_FILE")
    );
}

#[test]
fn it_passes_from_its_second_try_if_nothing_is_enforced_or_the_administrator_says_so() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    for (settings, policy) in [
        (INSPECT.to_owned(), format!("{POLICY}mode: observe")),
        (format!("{INSPECT}\nuntrusting = 'pass'"), POLICY.to_owned()),
    ] {
        let mut daemon = sandbox.inspecting(&settings).policy(&policy).start();
        let user = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
        user.sh(&curl("", "allowed")).exits(60);
        detail_of_miss(&daemon, 1, "untrusted");
        user.sh(&curl("", "allowed")).success();
        assert!(detail_of_miss(&daemon, 2, "untrusted").contains("passed unread"));
        // Neither another client of that user nor that client of another user is let off.
        sandbox
            .trusting(USER_A)
            .sh(&format!("{TLS_CLIENT} burst 1"))
            .success();
        sandbox.trusting(USER_B).sh(&curl("", "allowed")).success();
        assert_eq!(daemon.trail().records("call").len(), 2);
        daemon.stop();
    }
}

#[test]
fn with_no_certificate_a_connection_is_refused_only_under_an_enforced_policy() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let for_a = format!("{POLICY}match: {{user: [user-a]}}");
    let daemon = sandbox.inspecting(INSPECT).policy(&for_a).start();
    let file = sandbox.path(format!("certificates/{HOST}.pem"));
    let whole = fs::read_to_string(&file).unwrap();
    let mut misses = 0;
    for (content, cause) in [
        (String::new(), "not a certificate file"),
        (whole.replacen("expires 20", "expires 19", 1), "has expired"),
        (whole.replace("PRIVATE", "BROKEN"), "cannot use"),
    ] {
        fs::write(&file, content).unwrap();
        sandbox.trusting(USER_A).sh(&curl("", "allowed")).exits(35);
        sandbox.trusting(USER_B).sh(&curl("", "allowed")).success();
        misses += 2;
        assert!(detail_of_miss(&daemon, misses, "untrusted").contains(cause));
    }
    fs::write(&file, whole).unwrap();
    sandbox.trusting(USER_A).sh(&curl("", "allowed")).success();
    assert_eq!(daemon.trail().verdicts(), ["allowed allow"]);
}

#[test]
fn a_server_that_is_not_the_real_one_gets_no_request() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    sandbox.resolve_locally(&[HOST, "wrong.test"]);
    let setup = sandbox.inspecting(&format!("inspect = ['{HOST}', 'wrong.test']"));
    let daemon = setup.env("SSL_CERT_FILE", sandbox.path("both.pem")).start();
    let user = sandbox.trusting(USER_A);
    let refused = user
        .sh(&curl("", "allowed").replace(HOST, "wrong.test"))
        .exits(35);
    assert!(refused.stderr.contains("bad certificate"), "{refused:?}");
    let record = &daemon.trail().wait_for("hosted", 1)[0];
    assert_eq!(record["verdict"], "deny");
    assert!(
        record["reason"]
            .as_str()
            .unwrap()
            .contains("not valid for name"),
        "{record}"
    );
    assert_eq!(site.server.calls_of("allowed"), 0);

    // This one has our own leaf, as a thief of its key would.
    let file = format!("certificates/{HOST}.pem");
    let mut thief = sandbox.outside(ROOT).command("openssl");
    thief.args([
        "s_server",
        "-www",
        "-accept",
        "8443",
        "-cert",
        &file,
        "-cert_chain",
        &file,
    ]);
    let mut thief = thief.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the thief to listen", || {
        std::net::TcpStream::connect("127.0.0.1:8443").is_ok()
    });
    let script = format!("curl -sS https://{HOST}:8443/");
    sandbox
        .outside(USER_A)
        .with_roots(sandbox.path("both.pem"))
        .sh(&script)
        .success();
    user.sh(&script).exits(35);
    let record = &daemon.trail().wait_for("hosted", 2)[1];
    assert!(
        record["reason"].as_str().unwrap().contains("UnknownIssuer"),
        "{record}"
    );
    thief.kill().unwrap();
    thief.wait().unwrap();
}

/// A hello with the name and nothing else, and then `rest` as further extensions.
fn bare_hello(rest: &[u8]) -> String {
    let sized =
        |width: usize, bytes: &[u8]| [&bytes.len().to_be_bytes()[8 - width..], bytes].concat();
    let name = sized(2, &[&[0][..], &sized(2, HOST.as_bytes())].concat());
    let extensions = [&[0, 0][..], &sized(2, &name), rest].concat();
    let body = [
        &[3; 34][..],
        &[0, 0, 2, 0x13, 1, 1, 0],
        &sized(2, &extensions),
    ]
    .concat();
    let message = [&[1][..], &sized(3, &body)].concat();
    hex::encode([&[0x16, 3, 1][..], &sized(2, &message)].concat())
}

#[test]
fn a_malformed_hello_gets_an_alert_and_harms_nobody() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let gate = daemon.gate_pid();
    let user = sandbox.trusting(USER_A);
    let endings = [&[][..], &[0xff], &[0, 43, 0xff, 0xff], &[0, 0, 0, 0]];
    for (done, rest) in endings.into_iter().enumerate() {
        let answer = user
            .sh(&format!("{TLS_CLIENT} raw {} 0", bare_hello(rest)))
            .success();
        assert!(answer.stdout.starts_with("1503"), "{answer:?}");
        let record = daemon.trail().wait_for("hosted", done + 1).pop().unwrap();
        assert!(
            record["reason"]
                .as_str()
                .unwrap()
                .starts_with("the client's hello is refused")
        );
    }
    assert!(user.sh(&curl("", "forbidden")).stdout.contains("isError"));
    assert_eq!(daemon.gate_pid(), gate);
}

#[test]
fn a_connection_that_cannot_be_taken_is_a_miss_and_is_refused_on_request() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let traced = format!(
        "strace -f -o /dev/null -e trace=none {}",
        curl("", "allowed")
    );
    let split = format!("{TLS_CLIENT} raw {} 20", bare_hello(&[]));
    for (setting, fate) in [("release", "passed unread"), ("kill", "was refused")] {
        let settings = format!("{INSPECT}\n[capture]\non_failure = '{setting}'");
        let mut daemon = sandbox.inspecting(&settings).policy(POLICY).start();
        for (done, (script, reason)) in [(&traced, "traced"), (&split, "splice_failed")]
            .into_iter()
            .enumerate()
        {
            let finished = sandbox.trusting(USER_A).sh(script);
            assert_eq!(finished.code == 0, setting == "release", "{finished:?}");
            assert!(detail_of_miss(&daemon, done + 1, reason).contains(fate));
        }
        daemon.stop();
    }
}

#[test]
fn other_known_hosts_are_denied_on_request_and_allowed_ones_are_not() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let config = format!("[hosted]\nknown = ['{HOST}']\nallow = ['other.test']\nothers = 'deny'");
    let setup = sandbox.daemon().config(&config);
    let user = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
    let mut job = sandbox.root().command("mcpfence");
    job.args(["run", "--fail-on-deny"]).args(setup.options());
    let summary = run(job.args(["--", "sh", "-c", &(curl("", "allowed") + "; true")])).exits(1);
    assert!(
        summary
            .stderr
            .contains("denied a connection on url:mcp.vendor.test"),
        "{summary:?}"
    );

    let daemon = sandbox.daemon().config(&config).start();
    let refused = user.sh(&curl("", "allowed")).exits(35);
    assert!(refused.stderr.contains("access denied"), "{refused:?}");
    user.sh(&format!("strace -f -o /dev/null {}", curl("", "allowed")))
        .exits(35);
    assert_eq!(site.server.calls_of("allowed"), 0);
    user.sh(&curl("", "allowed").replace(HOST, "other.test"))
        .success();
    let records = daemon.trail().wait_for("hosted", 3);
    let verdicts: Vec<_> = records.iter().map(|it| it["verdict"].clone()).collect();
    assert_eq!(verdicts, ["deny", "deny", "allow"]);
    assert!(
        daemon
            .cli(&["servers"])
            .success()
            .stdout
            .contains("denied by `others`")
    );
}

/// A client with one connection, which it opens again once that has broken.
struct KeptConnection {
    process: Child,
    answers: Lines,
}

impl KeptConnection {
    fn open(user: &Actor) -> Self {
        let mut command = user.command("python3");
        command.args(["peers/python/tls_client.py", "orders"]);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut answers = Lines::new(process.stdout.take().unwrap());
        assert_eq!(answers.json(), "connected");
        Self { process, answers }
    }

    fn call(&mut self, tool: &str) -> Value {
        writeln!(self.process.stdin.as_ref().unwrap(), "{tool}").unwrap();
        self.answers.json()
    }
}

#[test]
fn no_connection_stays_ungoverned_after_a_crash_a_stop_or_a_hang() {
    let sandbox = Sandbox::new();
    let site = sandbox.hosted_site("2");
    let mut daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.trusting(USER_A);
    let mut old = KeptConnection::open(&user);
    for (done, event) in ["crash", "stop", "hang"].into_iter().enumerate() {
        assert_eq!(old.call("forbidden"), "denied");
        match event {
            "crash" => daemon.kill(),
            "stop" => daemon.stop(),
            _ => daemon.signal(Signal::SIGSTOP),
        }
        let mut meanwhile = KeptConnection::open(&user);
        assert_eq!(meanwhile.call("allowed"), "ran");
        if event == "hang" {
            daemon.signal(Signal::SIGCONT);
            wait_until("the lease to be renewed", || {
                daemon.trail().text().contains("stalled")
            });
        } else {
            daemon.start();
            assert_eq!(old.call("forbidden"), "broken");
        }
        assert_eq!(meanwhile.call("forbidden"), "broken", "{event}");
        assert_eq!(meanwhile.call("forbidden"), "denied");
        assert!(detail_of_miss(&daemon, done + 1, "escaped").contains("while the daemon was away"));
    }
    daemon.kill_gate();
    assert_eq!(KeptConnection::open(&user).call("forbidden"), "denied");
    assert_eq!(site.server.calls_of("forbidden"), 0);
}

#[test]
fn a_connection_from_before_its_host_was_listed_ends_at_the_restart() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let listing = sandbox.inspecting(INSPECT).policy(POLICY);
    let listed = fs::read_to_string(sandbox.path("hosted.toml")).unwrap();
    let mut daemon = listing.config(&listed.replace("inspect", "known")).start();
    let mut old = KeptConnection::open(&sandbox.trusting(USER_A));
    for (config, outcomes) in [
        (listed.replace("inspect", "allow"), ["ran", "ran"]),
        (listed, ["broken", "denied"]),
    ] {
        daemon.signal(Signal::SIGUSR2);
        assert_eq!(daemon.exit_code(), 0);
        daemon.setup.rewrite_config(&config);
        daemon.start();
        assert_eq!(outcomes.map(|_| old.call("forbidden")), outcomes);
    }
    assert!(detail_of_miss(&daemon, 1, "escaped").contains("before its host was listed"));
}

#[test]
fn another_site_on_the_same_address_never_meets_the_daemon() {
    let sandbox = Sandbox::new();
    sandbox.hosted_site("2");
    let mut daemon = sandbox.inspecting(INSPECT).policy(POLICY).start();
    let user = sandbox.user(USER_A).with_roots(sandbox.path("cert.pem"));
    let script = curl("", "forbidden").replace(HOST, "other.test");
    let visit = || assert!(user.sh(&script).success().stdout.contains("ran forbidden"));
    visit();
    daemon.while_stopped(visit);
    assert_eq!(daemon.status()["capture"]["holds"], 0);
    daemon.kill();
    visit();
    daemon.start();
    assert!(!daemon.trail().text().contains("other.test"));
}
