//! `approve --for`, and ids given by their start.

use std::collections::HashMap;

use mcpfence_tests::*;

use crate::{POLICY, pending};

#[test]
fn a_grant_covers_one_user_instance_and_tool_until_it_is_revoked() {
    let sandbox = Sandbox::new();
    let policy = POLICY.replace("pay", "'pay*'");
    let mut daemon = sandbox.daemon().policy(&policy).start();
    let staging = sandbox.fixture().wrapped(&["env", "DB_URL=staging"]);
    let call = |user, server: &Server, tool, to: &str| {
        sandbox
            .user(user)
            .connect(server)
            .call(tool, json!({"to": to}))
    };
    let pay = |to: &str| call(USER_A, &staging, "pay", to);
    let id = pending(pay("a"));
    pending(pay("waiting"));
    daemon.cli(&["reject", &pending(pay("rejected"))]).success();
    daemon
        .cli_as(USER_A, &["approve", &id, "--for", "1h"])
        .exits(2);
    daemon
        .cli_as(USER_APPROVER, &["approve", &id, "--for", "1h"])
        .success();

    daemon.kill();
    daemon.start();
    for to in ["a", "a", "b", "waiting", &"x".repeat(300_000)] {
        pay(to).allowed();
    }
    assert_eq!(
        daemon.trail().records("call").pop().unwrap()["approval"],
        id
    );
    assert!(pay("rejected").denied().text().contains("rejected"));
    pending(call(USER_B, &staging, "pay", "a"));
    pending(call(USER_A, &staging, "pay_twice", "a"));
    pending(call(USER_A, &staging.clone().in_dir("/"), "pay", "a"));

    let shown = daemon.cli(&["approvals", "--json"]).rows().remove(0);
    assert!(shown["id"] == id && shown["any_arguments"] == true);
    let record = daemon.trail().records("approval").pop().unwrap();
    assert_eq!(record["granted_until"], shown["expires"]);
    assert_eq!(record["instance"], shown["instance"]["id"]);

    daemon.cli_as(USER_APPROVER, &["reject", &id]).success();
    pending(pay("b"));
    daemon.restart();
    pending(pay("c"));
    pay("a").denied();
}

#[test]
fn a_grant_ends_with_its_time_or_with_its_approver_s_right() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    let mut pay = |sum: u32| session.call("pay", json!({"sum": sum}));
    let id = pending(pay(1));
    for bad in ["0s", "soon", "9999y"] {
        daemon.cli(&["approve", &id, "--for", bad]).exits(2);
    }
    daemon.cli(&["approve", &id, "--for", "1s"]).success();
    assert_eq!(
        daemon.trail().wait_for("approval", 2)[1]["state"],
        "expired"
    );

    let id = pending(pay(2));
    daemon
        .cli_as(USER_APPROVER, &["approve", &id, "--for", "1h"])
        .success();
    pay(3).allowed();
    daemon.write_policy("policy.yaml", &POLICY.replace("[approvers]", "[mcpfence]"));
    daemon.cli(&["policy", "reload"]).success();
    pending(pay(3));
    pending(pay(2));
}

#[test]
fn the_start_of_an_id_is_enough_unless_it_is_ambiguous() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    // There are 16 first digits, so two of 17 ids share one.
    let mut by_digit = HashMap::new();
    let (one, other) = (0..17)
        .find_map(|sum| {
            let id = pending(session.call("pay", json!({"sum": sum})));
            Some((by_digit.insert(id[..1].to_owned(), id.clone())?, id))
        })
        .unwrap();

    for command in ["approve", "reject"] {
        let error = daemon.cli(&[command, &one[..1]]).exits(2).stderr;
        assert!(error.contains("ambiguous") && error.contains(&one) && error.contains(&other));
        let error = daemon.cli_as(USER_B, &[command, &one[..1]]).exits(2).stderr;
        assert!(error.contains("there is no request"), "{error}");
    }
    assert!(daemon.cli(&["approvals", &one[..11]]).stdout.contains(&one));
    daemon.cli(&["approve", &one[..11]]).success();
    daemon.cli(&["reject", &other[..11]]).success();
    let records = daemon.trail().records("approval");
    assert!(records[0]["approval"] == one && records[1]["approval"] == other);
}
