//! What the trail keeps of arguments, and what it never does.

use std::fs;

use mcpfence_tests::*;

const READS_ARGUMENTS: &str = "
version: 1
default: allow
all_tools:
  deny_if:
    - conditions: [{path: [args.command, args.password, args.url], op: contains, value: rm -rf}]
";

const COMMIT: &str = "9fceb02d0ae598e95dc970b74767f19372d61af8";
const UUID: &str = "123e4567-e89b-12d3-a456-426614174000";

/// Every secret has this in it.
const MARK: &str = "Zq8Zq8Zq8";

fn arguments() -> Value {
    let token = format!("ghp_{}", MARK.repeat(4));
    json!({
        "command": format!("GH={token} git show {COMMIT} {UUID}"),
        "password": MARK,
        "url": format!("postgres://app:{MARK}@db/x"),
        "unread": {"pem": format!("{} KEY-----\n{MARK}", "-----BEGIN PRIVATE"), "note": "hello"},
        token: 1,
    })
}

#[test]
fn secrets_are_in_neither_the_trail_nor_the_log_and_hashes_are_not_masked() {
    for (keep, hashes_kept, unread_kept) in [
        ("none", false, false),
        ("read", true, false),
        ("all", true, true),
    ] {
        let sandbox = Sandbox::new();
        let builder = sandbox
            .daemon()
            .policy(READS_ARGUMENTS)
            .env("MCPFENCE_LOG", "trace");
        let mut daemon = builder
            .config(&format!("[audit]\nkeep_values = \"{keep}\""))
            .start();
        let server = sandbox.fixture();
        let mut session = sandbox.user(USER_A).connect(&server);
        session.call("run", arguments()).allowed();
        let uri = format!("https://me:{MARK}@example.org/a?token={MARK}");
        session.request("resources/read", json!({"uri": uri}));
        session.write(format!("{{\"password\":\"{MARK}\", oops\n"));
        session.receive();
        session.finish();
        daemon.stop();

        assert!(server.received_text().contains(&arguments().to_string()));
        let state = daemon.setup.state_dir.display();
        let holders = sandbox.root().sh(&format!("grep -rl {MARK} {state}"));
        assert_eq!(holders.stdout, "");
        assert!(!daemon.log().contains(MARK));
        let trail = fs::read_to_string(&daemon.trail().segments()[0]).unwrap();
        let kept = [&format!("git show {COMMIT} {UUID}"), "hello"].map(|text| trail.contains(text));
        assert_eq!(kept, [hashes_kept, unread_kept], "{keep}");
    }
}

#[test]
fn equal_arguments_have_equal_digests_in_any_key_order() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    for arguments in [
        json!({"a": 1, "b": 2}),
        json!({"b": 2, "a": 1}),
        json!({"a": 1, "b": 3}),
    ] {
        session.call("add", arguments).allowed();
    }
    let calls = daemon.trail().records("call");
    assert_eq!(calls[0]["arg_names"], json!(["a", "b"]));
    assert!(calls[0]["digest"] == calls[1]["digest"] && calls[0]["digest"] != calls[2]["digest"]);
}
