//! A policy is compared with the servers and tools that were seen.

use mcpfence_tests::*;

use crate::{assert_shows, fields, offline};

const TYPOS: &str = r#"version: "1"
default: allow
approvers: [aprovers]
unless: {server: ["npm:@modelcontextprotocol/server-filesytem"]}
tools:
  write_files: {action: deny}
  edit_file:
    deny_if: [{conditions: [{path: args.paths, op: contains, value: x, optional: true}]}]
"#;

const NEAR_MISSES: [&str; 4] = [
    "did you mean `approvers`?",
    "did you mean `npm:@modelcontextprotocol/server-filesystem`?",
    "did you mean `write_file`?",
    "did you mean `path`?",
];

#[test]
fn check_reload_and_replay_suggest_the_near_miss() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().start();
    let server = sandbox.node_server("mcp-server-filesystem", &["."]);
    sandbox.user(USER_A).connect(&server).initialize().tools();
    sandbox.write("p.yaml", TYPOS);
    daemon.write_policy("p.yaml", TYPOS);

    let check = ["policy", "check", "--strict", "p.yaml"];
    assert_shows(&daemon.cli(&check).exits(1).stdout, &NEAR_MISSES);
    assert_shows(
        &daemon.cli(&["policy", "replay", "p.yaml"]).success().stderr,
        &NEAR_MISSES,
    );
    assert_shows(
        &daemon.cli(&["policy", "reload"]).success().stdout,
        &NEAR_MISSES,
    );
    assert_shows(&daemon.log(), &NEAR_MISSES);
    // Another user learns nothing of these tools.
    assert!(
        !daemon
            .cli_as(USER_B, &check)
            .stdout
            .contains("`write_file`")
    );
    assert!(!daemon.status().to_string().contains("write_file"));

    daemon.stop();
    assert_shows(
        &offline(&sandbox, &check).success().stderr,
        &["not compared"],
    );
    let saved = [
        &check[..],
        &["--state-dir", daemon.setup.state_dir.to_str().unwrap()],
    ]
    .concat();
    assert_shows(&daemon.cli(&saved).exits(1).stdout, &NEAR_MISSES);
}

#[test]
fn a_state_directory_is_shown_under_the_policy_that_was_in_force() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox
        .daemon()
        .policy("{version: 1, default: deny}")
        .start();
    sandbox.user(USER_A).connect(&sandbox.fixture()).tools();
    daemon.stop();
    let state = daemon.setup.state_dir.to_str().unwrap();

    let servers = daemon
        .cli(&["servers", "--json", "--state-dir", state])
        .success();
    assert_eq!(fields(&servers.rows(), &["coverage"]), ["enforced"]);
    let tools = daemon
        .cli(&["tools", "--json", "--state-dir", state])
        .success();
    assert_eq!(fields(&tools.rows(), &["verdict"]), ["deny"; 3]);
    daemon
        .cli(&["policy", "explain", "--state-dir", state, "allowed"])
        .exits(1);
}

#[test]
fn a_draft_passes_a_strict_check_or_is_not_written() {
    let sandbox = Sandbox::new();
    let names = [
        "get a",
        "prompts",
        "mcp__fs__delete",
        "read|write",
        "list.+",
    ];
    sandbox.write(
        "tools.json",
        json!(names.map(|name| json!({"name": name}))).to_string(),
    );
    let user = sandbox.outside(USER_A);
    let suggest = "mcpfence policy suggest --from tools.json --out ~/draft";

    let refused = user.sh(&format!("{suggest} --server github")).exits(2);
    assert_shows(&refused.stderr, &["`github` can never match a server"]);
    let written = user.sh(&format!(
        "{suggest} && mcpfence policy check --strict ~/draft"
    ));
    assert_shows(&written.success().stderr, &["applies to every server"]);
}
