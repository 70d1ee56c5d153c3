use mcpfence_tests::*;

use crate::{REFUNDS_NEED_APPROVAL, assert_shows, fields};

const CANDIDATE: &str = r#"version: "1"
default: allow
tools:
  add_note: {limits: [{counter: notes, max: 2, window: hour}]}
  refund: {require: [{conditions: [{path: args.amount, op: lte, value: 500}]}]}
"#;

fn make_calls(sandbox: &Sandbox) {
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    for _ in 0..7 {
        session.call("add_note", json!({}));
    }
    session.call("delete_shop", json!({}));
    session.call("refund", json!({"amount": 5}));
    session.call("refund", json!({"amount": 900}));
}

const ROW: [&str; 5] = ["kind", "tool", "recorded", "verdict", "calls"];

#[test]
fn changes_are_listed_and_a_value_that_was_not_kept_is_never_guessed() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(REFUNDS_NEED_APPROVAL).start();
    make_calls(&sandbox);
    sandbox.write("new.yaml", CANDIDATE);

    let rows = daemon
        .cli(&["policy", "replay", "new.yaml", "--json"])
        .exits(1)
        .rows();
    assert_eq!(
        fields(&rows[..3], &ROW),
        [
            "changed add_note allow deny 3",
            "changed delete_shop deny allow 1",
            "unjudged refund pending null 2"
        ]
    );
    assert_eq!(
        fields(&rows[3..], &["kind", "calls", "unchanged", "unjudged"]),
        ["totals 10 4 2"]
    );

    let others = daemon
        .cli_as(USER_B, &["policy", "replay", "new.yaml"])
        .success();
    assert_shows(&others.stdout, &["no recorded calls"]);

    daemon.stop();
    let state = daemon.setup.state_dir.to_str().unwrap();
    assert_shows(
        &daemon
            .cli(&["policy", "replay", "new.yaml", "--state-dir", state])
            .exits(1)
            .stdout,
        &[
            "not kept: args.amount",
            "10 calls: 4 unchanged, 3 newly denied, 1 newly allowed, 2 could not be judged",
        ],
    );
}

#[test]
fn the_policy_that_was_in_force_changes_nothing() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(CANDIDATE).start();
    make_calls(&sandbox);
    sandbox.write("same.yaml", CANDIDATE);
    let shown = daemon
        .cli(&["policy", "replay", "same.yaml"])
        .success()
        .stdout;
    assert_shows(&shown, &["10 calls: 10 unchanged"]);
}

#[test]
fn a_file_in_observe_mode_leaves_the_values_and_is_replayed_as_enforced() {
    let sandbox = Sandbox::new();
    let observing = format!("mode: observe\n{CANDIDATE}");
    let daemon = sandbox.daemon().policy(&observing).start();
    make_calls(&sandbox);
    sandbox.write("new.yaml", observing);
    let rows = daemon
        .cli(&["policy", "replay", "new.yaml", "--json"])
        .exits(1)
        .rows();
    assert_eq!(
        fields(&rows[..2], &ROW),
        [
            "changed add_note allow deny 5",
            "changed refund allow deny 1"
        ]
    );
    assert_eq!(rows[2]["unjudged"], 0);
}
