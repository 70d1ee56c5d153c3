use mcpfence_tests::*;

use crate::{REFUNDS_NEED_APPROVAL, assert_shows, fields};

#[test]
fn an_approver_sees_the_whole_call_and_decides_it_by_its_id() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(REFUNDS_NEED_APPROVAL).start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    let small = json!({"order": 9007199254740993_u64});
    let large = json!({"memo": "x".repeat(3000), "to": "mallory"});
    let denials =
        [&small, &large].map(|arguments| session.call("refund", arguments.clone()).denied());
    let approver = |args: &[&str]| daemon.cli_as(USER_APPROVER, args);

    let ids = fields(
        &approver(&["approvals", "--json"]).success().rows(),
        &["id"],
    );
    let [first, second] =
        denials.map(|denial| ids.iter().find(|id| denial.text().contains(*id)).unwrap());
    assert_shows(
        &approver(&["approvals"]).success().stdout,
        &["refund", r#"{"order":9007199254740993}"#, "KiB more]"],
    );
    assert_shows(
        &approver(&["approvals", second]).success().stdout,
        &[r#""to": "mallory""#, "Money leaves the company."],
    );

    daemon.cli_as(USER_A, &["approve", first]).exits(2);
    assert_shows(
        &approver(&["approve", first]).success().stdout,
        &["approved by approver"],
    );
    approver(&["reject", second, "--note", "not a customer"]).success();
    session.call("refund", small).allowed();
    session.call("refund", large).denied();

    let decisions = daemon.trail().wait_for("approval", 2);
    assert_eq!(
        fields(&decisions, &["state", "by", "note"]),
        ["approved approver null", "rejected approver not a customer"]
    );
    assert_shows(&approver(&["approve", first]).exits(2).stderr, &[first]);
}
