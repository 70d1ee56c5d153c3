//! `policy test`.

use mcpfence_tests::*;

use crate::{REFUNDS_NEED_APPROVAL, assert_shows, fields, offline};

fn policy_test(tests: &str, flags: &[&str]) -> Finished {
    let sandbox = Sandbox::new();
    sandbox.write("ci/shop.yaml", REFUNDS_NEED_APPROVAL);
    sandbox.write("open.yaml", "version: \"1\"\ndefault: allow\n");
    sandbox.write(
        "ci/tests.yaml",
        format!("policy: shop.yaml\ntests:\n{tests}"),
    );
    offline(
        &sandbox,
        &[&["policy", "test", "ci/tests.yaml"], flags].concat(),
    )
}

#[test]
fn a_wrong_verdict_fails_with_the_lines_of_the_test_and_of_the_rule() {
    let tests = "- {tool: refund, expect: pending}\n- {tool: delete_shop, expect: allow}\n";
    assert_shows(
        &policy_test(tests, &[]).exits(1).stdout,
        &[
            "ci/tests.yaml:4: delete_shop: expected allow, got deny by shop#/tools/delete_shop/action",
            "ci/shop.yaml:7 deny",
            "1 passed, 1 failed",
        ],
    );
}

#[test]
fn the_right_verdict_by_the_wrong_rule_fails() {
    let tests = "- {tool: delete_shop, expect: deny, rule: '#/default'}\n";
    policy_test(tests, &[]).exits(1);
}

#[test]
fn each_test_has_fresh_counters_and_its_earlier_calls_must_pass() {
    let tests = "- {tool: add_note, after: 5, expect: deny}
- {tool: add_note, after: 4, expect: allow}
- {tool: add_note, after: 9, expect: deny}\n";
    let rows = policy_test(tests, &["--json"]).exits(1).rows();
    assert_eq!(
        fields(&rows, &["passed", "call"]),
        ["true 6", "true 5", "false 6"]
    );
}

#[test]
fn a_policy_on_the_command_line_replaces_the_one_in_the_file() {
    policy_test(
        "- {tool: delete_shop, expect: allow}\n",
        &["--policy", "open.yaml"],
    )
    .success();
}

#[test]
fn a_test_that_would_check_nothing_is_an_error() {
    for (tests, cause) in [
        ("- {tool: refund, expct: deny}\n", "`expect`"),
        (
            "- {tool: refund}\n",
            "ci/tests.yaml:3: this test needs `expect`",
        ),
        ("- {expect: deny}\n", "needs a `tool`"),
        ("- {tool: refund, args: [1], expect: deny}\n", "JSON object"),
        ("  []\n", "has no tests"),
    ] {
        assert_shows(&policy_test(tests, &[]).exits(2).stderr, &[cause]);
    }
}
