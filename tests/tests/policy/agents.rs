//! `agent.called[]`.

use mcpfence_tests::*;

#[test]
fn a_fetch_blocks_outbound_tools_for_that_client_only() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox
        .daemon()
        .policy_file("tests/policies/examples/70-untrusted.yaml")
        .start();
    let (fetch, mail) = (
        sandbox.python_server("mcp-server-fetch", &[]),
        sandbox.named_fixture("mail"),
    );
    let (agent, other_agent) = (sandbox.user(USER_A).client(), sandbox.user(USER_A).client());
    let mut fetching = agent.connect(&fetch, Channel::Pipes).initialize();
    let mut mailing = agent.connect(&mail, Channel::Sockets).initialize();
    let mut other = other_agent.connect(&mail, Channel::Pipes).initialize();
    mailing.call("send", json!({})).allowed();

    // A forwarded call counts whatever comes of it. The server rejects this length at once.
    let page = json!({"url": "https://page.example/", "max_length": 0});
    assert!(!fetching.call("fetch", page.clone()).is_denied());
    assert!(
        mailing
            .call("send", json!({}))
            .denied()
            .text()
            .contains("has read untrusted content")
    );
    assert!(!fetching.call("fetch", page).is_denied());
    other.call("send", json!({})).allowed();

    daemon.restart();
    mailing.call("send", json!({})).denied();
    other.call("send", json!({})).allowed();

    // It is the client that is marked, not its sessions.
    drop((fetching, mailing));
    daemon.kill();
    daemon.start();
    agent
        .connect(&mail, Channel::Pipes)
        .call("send", json!({}))
        .denied();
    drop(agent);
    sandbox
        .user(USER_A)
        .connect(&mail)
        .call("send", json!({}))
        .allowed();
    assert_eq!(mail.calls_of("send"), 4);
}

#[test]
fn every_example_that_needs_no_fleet_store_passes_check_and_loads() {
    let sandbox = Sandbox::new();
    let examples = std::fs::read_dir(repository().join("tests/policies/examples")).unwrap();
    let examples = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("50-payments.yaml"));
    let daemon = examples
        .fold(sandbox.daemon(), DaemonBuilder::policy_file)
        .start();
    assert_eq!(
        daemon.status()["policy"]["files"].as_array().unwrap().len(),
        8
    );

    let folder = daemon.setup.policy_dir.to_str().unwrap();
    let checked = run(sandbox
        .user(USER_A)
        .command("mcpfence")
        .args(["policy", "check", "--json", folder]));
    // The exception in 20-github.yaml has a fixed date.
    let is_expected = |row: &Value| {
        row["message"]
            .as_str()
            .is_none_or(|text| text.contains("(SEC-412) expired"))
    };
    assert!(
        checked.code < 2 && checked.rows().iter().all(is_expected),
        "{checked:?}"
    );
}
