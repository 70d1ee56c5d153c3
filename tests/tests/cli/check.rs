use mcpfence_tests::*;

use crate::{assert_shows, fields, offline};

const TYPO: &str = "version: \"1\"\ndefault: allow\ntools:\n  write_file:\n    acton: deny\n";
const CLOSED: &str = "version: \"1\"\ndefault: deny\n";

#[test]
fn a_mistake_is_shown_with_its_file_its_line_and_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox.write("typo.yaml", TYPO);
    let shown = offline(&sandbox, &["policy", "check", "typo.yaml"])
        .exits(1)
        .stdout;
    let lines: Vec<&str> = shown.lines().collect();
    assert!(lines[0].starts_with("typo.yaml:5:5: error: "), "{shown}");
    assert_eq!(lines[1..3], ["  5 |     acton: deny", "    |     ^"]);
    assert!(lines[3].contains("`action`"), "{shown}");

    let rows = offline(&sandbox, &["policy", "check", "typo.yaml", "--json"])
        .exits(1)
        .rows();
    assert_eq!(
        fields(&rows, &["severity", "file", "line"]),
        ["error typo.yaml 5"]
    );
}

#[test]
fn one_bad_file_among_several_fails_the_check_and_all_are_reported() {
    let sandbox = Sandbox::new();
    sandbox.write("typo.yaml", TYPO);
    sandbox.write("good.yaml", CLOSED);
    let shown = offline(&sandbox, &["policy", "check", "typo.yaml", "good.yaml"]).exits(1);
    assert_shows(&shown.stdout, &["typo.yaml: 1 error", "good.yaml: ok"]);
}

#[test]
fn warnings_are_shown_and_fail_only_a_strict_check() {
    let sandbox = Sandbox::new();
    sandbox.write("dir/closed.yaml", CLOSED);
    sandbox.write(
        "dir/stale.yaml",
        r#"version: "1"
default: allow
tools:
  merge: {action: deny}
  pay:
    deny_if:
      - conditions: [{path: tool.name, op: eq, value: refund}]
exceptions:
  - {match: {user: [ada]}, waive: [/tools/merge/action], expires: "2020-01-01T00:00:00Z", reason: old}
"#,
    );
    let rows = offline(&sandbox, &["policy", "check", "dir", "--json"])
        .success()
        .rows();
    let mut found = fields(&rows, &["severity", "file", "line"]);
    found.sort();
    assert_eq!(
        found,
        [
            "warning dir/closed.yaml 2",
            "warning dir/stale.yaml 7",
            "warning dir/stale.yaml 9"
        ]
    );
    let strict = offline(&sandbox, &["policy", "check", "dir", "--strict"]).exits(1);
    assert_shows(&strict.stdout, &["3 warnings"]);
}

#[test]
fn a_path_that_is_not_there_is_an_error_and_not_an_empty_policy() {
    let sandbox = Sandbox::new();
    let failed = offline(&sandbox, &["policy", "check", "polcy.d"]).exits(2);
    assert_shows(&failed.stderr, &["polcy.d", "No such file"]);
}

#[test]
fn a_failed_reload_says_why_and_a_good_one_says_what_is_in_force() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(CLOSED).start();
    daemon.write_policy("policy.yaml", TYPO);
    let failed = daemon.cli(&["policy", "reload"]);
    assert_ne!(failed.code, 0);
    assert_shows(&failed.stderr, &["policy.yaml:5:5", "`action`"]);

    daemon.write_policy("policy.yaml", &TYPO.replace("acton", "action"));
    daemon.cli_as(USER_A, &["policy", "reload"]).exits(2);
    assert_shows(
        &daemon.cli(&["policy", "reload"]).success().stdout,
        &["1 file in enforce mode"],
    );
}
