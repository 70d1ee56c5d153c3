use mcpfence_tests::*;

use crate::{assert_shows, fields, offline};

const CAP: &str = r#"version: "1"
default: allow
tools:
  refund:
    require:
      - name: cap
        conditions:
          - {path: args.amount, op: lte, value: 500}
        on_deny: At most 500.
"#;

const IN_PROJECT: &str = r#"version: "1"
default: allow
all_tools:
  require: [{conditions: [{path: args.path, op: path_under, value: ["${project}"]}]}]
"#;

fn explain(sandbox: &Sandbox, args: &[&str]) -> Finished {
    offline(
        sandbox,
        &[&["policy", "explain", "--policy", "dir"], args].concat(),
    )
}

#[test]
fn each_files_verdict_is_shown_with_the_line_and_the_values_read() {
    let sandbox = Sandbox::new();
    sandbox.write("dir/cap.yaml", CAP);
    sandbox.write(
        "dir/ci.yaml",
        "version: \"1\"\ndefault: deny\nmatch: {user: [ci]}\n",
    );
    sandbox.write("dir/open.yaml", "version: \"1\"\ndefault: allow\n");
    assert_shows(
        &explain(&sandbox, &["refund", r#"{"amount": 9007199254740993}"#])
            .exits(1)
            .stdout,
        &[
            "dir/cap.yaml:6 deny",
            "line 8 false",
            "dir/open.yaml allow",
            "`match` or `unless`: ci",
            "args.amount 9007199254740993",
            "Verdict: deny, by cap#/tools/refund/require/cap",
            "At most 500.",
        ],
    );
    assert_shows(
        &explain(&sandbox, &["refund"]).exits(1).stdout,
        &["line 8 unknown"],
    );

    let small = ["refund", r#"{"amount": 5}"#, "--json"];
    explain(&sandbox, &small).success();
    let as_ci = explain(&sandbox, &[&small[..], &["--user", "ci"]].concat()).exits(1);
    assert_eq!(
        fields(&as_ci.rows(), &["verdict", "rule"]),
        ["deny ci#/default"]
    );
}

#[test]
fn links_are_followed_on_the_real_disk() {
    let sandbox = Sandbox::new();
    sandbox.write("dir/files.yaml", IN_PROJECT);
    let (inside, link) = (sandbox.write("app/main.rs", ""), sandbox.path("app/link"));
    std::os::unix::fs::symlink("/etc/passwd", &link).unwrap();
    let read = |path| {
        explain(
            &sandbox,
            &[
                "--project",
                "app",
                "read",
                &json!({"path": path}).to_string(),
            ],
        )
    };
    read(inside).success();
    assert_shows(&read(link).exits(1).stdout, &["leads to /etc/passwd"]);
}

#[test]
fn arguments_that_are_not_a_json_object_are_an_error() {
    let sandbox = Sandbox::new();
    sandbox.write("dir/cap.yaml", CAP);
    for arguments in ["amount=5", "[5]"] {
        assert_shows(
            &explain(&sandbox, &["refund", arguments]).exits(2).stderr,
            &["JSON object"],
        );
    }
}

#[test]
fn a_recorded_call_is_explained_to_its_owner_and_to_no_other_user() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(CAP).start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    session.call("refund", json!({"amount": 501})).denied();
    let seq = daemon.trail().records("call")[0]["seq"].to_string();

    let args = ["policy", "explain", "--record", &seq];
    assert_shows(
        &daemon.cli_as(USER_A, &args).exits(1).stdout,
        &[
            "called by user-a",
            "args.amount 501",
            "Verdict: deny",
            "Recorded: deny",
        ],
    );
    assert_shows(
        &daemon.cli_as(USER_B, &args).exits(2).stderr,
        &["no record"],
    );
}
