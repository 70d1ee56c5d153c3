//! Many hosts: shared limits, signed bundles, approvals from elsewhere, and their trails as one.

mod approvers;
mod bundles;
mod connections;
mod failover;
mod key;
mod replicated;
mod signing;
mod site;
mod store;
mod trails;
mod twenty;

use std::sync::Barrier;

use mcpfence_tests::*;
use nix::sys::signal::Signal;
use store::{Store, URL};

/// So that a busy machine is not taken for a store that is down.
const PATIENT: &str = "[judge]\nfleet_timeout_ms = 30000";

fn limiting(limits: &str) -> String {
    format!("version: 1\ndefault: allow\ntools: {{shared: {{limits: [{limits}]}}}}\n")
}

fn daemon(sandbox: &Sandbox, policy: &str, url: &str) -> DaemonBuilder {
    sandbox
        .daemon()
        .policy(policy)
        .config(PATIENT)
        .arg("--fleet-store")
        .arg(url)
}

#[test]
fn three_daemons_under_load_pass_exactly_100() {
    let hosts = [Sandbox::new(), Sandbox::new(), Sandbox::new()];
    let store = Store::start(&hosts[0], &[]);
    let policy = limiting("{counter: n, max: 100, window: hour, scope: fleet}");
    let urls = [
        URL.into(),
        URL.into(),
        format!("redis+unix://{}", store.socket.display()),
    ];
    let daemons = [0, 1, 2].map(|host| daemon(&hosts[host], &policy, &urls[host]).start());
    let servers = hosts.each_ref().map(Sandbox::fixture);

    let all_open = Barrier::new(24);
    parallel(24, |number| {
        let (host, user) = (number % 3, [USER_A, USER_B][number % 2]);
        let mut session = hosts[host].user(user).connect(&servers[host]).initialize();
        session.call("shared", json!({})).allowed();
        all_open.wait();
        for _ in 0..20 {
            let reply = session.call("shared", json!({}));
            assert!(
                reply.is_allowed() || reply.text().contains("100 calls per hour"),
                "{reply:?}"
            );
        }
    });
    assert_eq!(
        servers
            .iter()
            .map(|server| server.calls_of("shared"))
            .sum::<usize>(),
        100
    );
    assert!(
        daemons
            .iter()
            .all(|daemon| daemon.status()["fleet"]["failures"] == 0)
    );
}

#[test]
fn with_the_store_down_only_its_tools_are_denied_and_they_recover() {
    let sandbox = Sandbox::new();
    let policy = limiting(
        "{counter: here, max: 3, window: hour}, {counter: n, max: 100, window: hour, scope: fleet}",
    );
    let daemon = daemon(&sandbox, &policy, URL).start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    for _ in 0..2 {
        for _ in 0..5 {
            let reply = session.call("shared", json!({})).denied();
            assert!(
                reply.text().contains("cannot be reached")
                    && reply.text().ends_with("Retry later.")
            );
            session.call("local", json!({})).allowed();
        }
        assert!(daemon.status()["fleet"]["error"].is_string());

        let _store = Store::start(&sandbox, &[]);
        wait_until("the limit to work", || {
            session.call("shared", json!({})).is_allowed()
        });
        assert_eq!(daemon.status()["fleet"]["error"], Value::Null);
    }
    // A restart between two calls goes unnoticed, and no denial above was charged on the host.
    let store = Store::start(&sandbox, &[]);
    session.call("shared", json!({})).allowed();
    drop(store);
    assert!(
        session
            .call("shared", json!({}))
            .denied()
            .text()
            .contains("limits/here")
    );
}

#[test]
fn a_store_that_hangs_holds_up_no_other_session() {
    let sandbox = Sandbox::new();
    let store = Store::start(&sandbox, &[]);
    let policy = limiting("{counter: n, max: 1000, window: hour, scope: fleet}");
    let server = sandbox.fixture();

    let mut patient = daemon(&sandbox, &policy, URL).start();
    let [mut waiting, mut other] =
        [USER_A, USER_B].map(|user| sandbox.user(user).connect(&server).initialize());
    process::stop(store.pid());
    waiting.send(&call(1, "shared", json!({})));
    for _ in 0..20 {
        other.call("local", json!({})).allowed();
    }
    process::signal(store.pid(), Signal::SIGCONT);
    waiting.receive().allowed();
    waiting.finish();
    other.finish();
    patient.stop();

    let hasty = daemon(&sandbox, &policy, URL).config("").start();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    process::stop(store.pid());
    for _ in 0..50 {
        session.call("shared", json!({})).denied();
    }
    process::signal(store.pid(), Signal::SIGCONT);
    let waits = hasty.status()["fleet"]["failures"].as_u64().unwrap();
    assert!(
        (1..25).contains(&waits),
        "{waits} of 50 calls waited for the store"
    );
    wait_until("the limit to work", || {
        session.call("shared", json!({})).is_allowed()
    });
}

#[test]
fn sums_are_exact_and_all_windows_are_charged_or_none() {
    let sandbox = Sandbox::new();
    let _store = Store::start(&sandbox, &[]);
    let policy = limiting(
        "{counter: calls, max: 4, window: hour, scope: fleet}, {counter: calls, max: 9, window: day, scope: fleet},
         {counter: wei, max: 100000000000000000000.3, window: day, scope: fleet, increment_from: args.n}",
    );
    let _daemon = daemon(&sandbox, &policy, URL).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let mut spend = |amount: &str| session.call("shared", json!({"n": amount}));

    spend("99999999999999999999.9").allowed();
    spend("0.2").allowed();
    for _ in 0..5 {
        assert!(
            spend("0.200000001")
                .denied()
                .text()
                .contains("limits/wei. Retry in 8")
        );
    }
    spend("0.2").allowed();
    spend("0").allowed();
    assert!(spend("0").denied().text().contains("4 calls per hour"));
}

#[test]
fn room_comes_back_as_the_window_slides() {
    let sandbox = Sandbox::new();
    let _store = Store::start(&sandbox, &[]);
    let _daemon = daemon(
        &sandbox,
        &limiting("{counter: n, max: 2, window: 1, scope: fleet}"),
        URL,
    )
    .start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    wait_until("a denial", || {
        session
            .call("shared", json!({}))
            .text()
            .contains("Retry in")
    });
    wait_until("room", || session.call("shared", json!({})).is_allowed());
}

#[test]
fn the_payments_example_caps_approves_and_sums_over_tls() {
    let sandbox = Sandbox::new();
    let certificate = sandbox.certificate();
    // The account has just the commands that the manual lists.
    let tls = "--port 0 --tls-port 6380 --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no \
               --user default off --user fence on >sesame ~mcpfence:* \
               +select +evalsha +script|load +time +hgetall +hget +hset +hdel +pexpire";
    let _store = Store::start(&sandbox, &tls.split(' ').collect::<Vec<_>>());
    let example =
        std::fs::read_to_string(repository().join("tests/policies/examples/50-payments.yaml"))
            .unwrap();
    let daemon = sandbox
        .daemon()
        .policy(&example.replace("npm:@paypal/mcp", "exe:*"))
        .config(&format!(
            "{PATIENT}\nfleet_store = 'rediss://fence:sesame@127.0.0.1:6380/1'"
        ))
        .env("SSL_CERT_FILE", certificate)
        .start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let mut refund = |value: Value| {
        session.call(
            "create_refund",
            json!({"amount": {"currency_code": "USD", "value": value}}),
        )
    };

    for bad in [json!(null), json!(-1), json!("500.01"), json!("lots")] {
        assert!(refund(bad).denied().text().contains("require/cap"));
    }
    for _ in 0..15 {
        refund(json!("100.00")).allowed();
    }
    assert!(
        refund(json!("450.00"))
            .denied()
            .text()
            .contains("approval_if/large")
    );
    let request = &daemon.cli(&["approvals", "--json"]).rows()[0];
    daemon
        .cli(&["approve", request["id"].as_str().unwrap()])
        .success();
    refund(json!("450.00")).allowed();
    assert!(
        refund(json!("450.00"))
            .denied()
            .text()
            .contains("limits/usd")
    );
    refund(json!(50)).allowed();
    assert!(!format!("{}{}", daemon.log(), daemon.status()).contains("sesame"));
}

#[test]
fn a_call_that_cannot_be_recorded_is_given_back_to_the_store() {
    let sandbox = Sandbox::new();
    let _store = Store::start(&sandbox, &[]);
    let disk = sandbox.small_disk("disk", "1m");
    let policy = limiting("{counter: n, max: 3, window: hour, scope: fleet}");
    let _daemon = daemon(&sandbox, &policy, URL)
        .state_dir(disk.join("state"))
        .start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();

    assert!(std::fs::write(disk.join("filler"), vec![0; 2 << 20]).is_err());
    wait_until("the trail to fail", || {
        session.call("local", json!({})).is_denied()
    });
    for _ in 0..5 {
        assert!(
            session
                .call("shared", json!({}))
                .denied()
                .text()
                .contains("audit trail")
        );
    }
    std::fs::remove_file(disk.join("filler")).unwrap();
    wait_until("the trail to recover", || {
        session.call("local", json!({})).is_allowed()
    });
    assert_eq!(
        (0..5)
            .filter(|_| session.call("shared", json!({})).is_allowed())
            .count(),
        3
    );
}
