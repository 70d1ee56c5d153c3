//! A store with replicas and Sentinel. `twenty` has the primary crash under load.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use mcpfence_tests::*;
use nix::sys::signal::Signal;

use crate::key::Key;
use crate::limiting;
use crate::replicated::{Replicated, use_up_the_limit};

#[test]
fn no_call_passes_on_a_charge_that_no_replica_has_and_retries_cost_nothing() {
    let sandbox = Sandbox::new();
    let store = Replicated::start(&sandbox, "127.0.0.1");
    let policy = limiting("{counter: n, max: 3, window: hour, scope: fleet}");
    let daemon = sandbox
        .daemon()
        .policy(&policy)
        .config(&store.settings())
        .start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    for replica in &store.processes[1..3] {
        process::stop(replica.id());
    }
    wait_until("three charges to fail", || {
        session.call("shared", json!({})).denied();
        daemon.status()["fleet"]["failures"].as_u64() >= Some(3)
    });
    for replica in &store.processes[1..3] {
        process::signal(replica.id(), Signal::SIGCONT);
    }
    use_up_the_limit(&mut session, || {});
    assert_eq!(server.calls_of("shared"), 3);
}

#[test]
fn a_failover_of_a_primary_that_lives_on_keeps_to_the_bound_and_approvals_follow_it() {
    const MAX: usize = 400;
    let sandbox = Sandbox::new();
    let store = Replicated::start(&sandbox, "127.0.0.1");
    let key = Key::new(&sandbox, "lead");
    let approvers = format!(
        "fleet_approvers = [{{name = 'lead', key = '{}'}}]",
        key.public
    );
    let setup = sandbox.daemon().config(&(store.settings() + &approvers));
    let setup = setup.policy(&limiting(&format!(
        "{{counter: n, max: {MAX}, window: hour, scope: fleet}}"
    )));
    let asking = "version: 1\ndefault: allow\ntools: {deploy: {action: require_approval}}";
    let daemon = setup.policy_named("ask.yaml", asking).start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();

    let passed = AtomicUsize::new(0);
    use_up_the_limit(&mut session, || {
        if passed.fetch_add(1, SeqCst) == 20 {
            wait_until("a failover", || {
                store.ask(26379, "SENTINEL FAILOVER limits").trim() == "OK"
            });
        }
    });
    wait_until("the former primary to step down", || {
        store.ask(6379, "ROLE").starts_with("slave")
    });
    use_up_the_limit(&mut session, || {});
    let admitted = server.calls_of("shared");
    println!("{admitted} calls passed a limit of {MAX}");
    assert!(admitted <= 2 * MAX);

    session.call("deploy", json!({})).denied();
    let config = daemon.setup.config_file.to_str().unwrap();
    let id = wait_for("the request", || {
        let rows = daemon
            .cli(&["approvals", "--fleet", "--json", "--config", config])
            .rows();
        Some(rows.first()?["fleet_id"].as_str()?.to_owned())
    });
    key.run(&["approve", "--fleet", &id, "--config", config])
        .success();
    session.call("deploy", json!({})).allowed();
}
