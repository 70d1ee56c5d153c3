use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};

use mcpfence_tests::*;
use nix::sys::signal::Signal;

use crate::ALLOW;

fn hiding(tool: &str) -> String {
    format!("{ALLOW}hide: [{tool}]\n")
}

#[test]
fn a_reload_applies_to_open_sessions() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    session.call("hidden", json!({})).allowed();

    daemon.write_policy("policy.yaml", &hiding("hidden"));
    assert_ne!(daemon.cli_as(USER_A, &["policy", "reload"]).code, 0);
    session.call("hidden", json!({})).allowed();
    daemon.cli(&["policy", "reload"]).success();
    session.call("hidden", json!({})).denied();
    assert_eq!(session.tools(), ["allowed", "forbidden"]);

    daemon.write_policy("policy.yaml", &hiding("forbidden"));
    daemon.signal(Signal::SIGHUP);
    let loads = daemon.trail().wait_for("policy", 3);
    assert_eq!(session.tools(), ["allowed", "hidden"]);
    session.call("hidden", json!({})).allowed();
    assert_eq!(loads[2]["previous"], loads[1]["policy"]);
    assert_eq!(
        daemon.trail().records("call").pop().unwrap()["policy"],
        loads[2]["policy"]
    );
}

#[test]
fn no_call_sees_half_of_a_reload() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy_named("a.yaml", hiding("t")).start();
    let server = sandbox.fixture();
    let mut session = sandbox.user(USER_A).connect(&server).initialize();
    std::thread::scope(|scope| {
        // The rule moves between two files, so only a mix of old and new would lack it.
        let reloading = scope.spawn(|| {
            for round in 0..200 {
                let [with, without] = if round % 2 == 0 {
                    ["b.yaml", "a.yaml"]
                } else {
                    ["a.yaml", "b.yaml"]
                };
                daemon.write_policy(with, &hiding("t"));
                daemon.write_policy(without, ALLOW);
                assert_eq!(daemon.http("POST", "/v1/policy/reload", "").unwrap().0, 200);
            }
        });
        while !reloading.is_finished() {
            session.call("t", json!({})).denied();
        }
    });
    assert_eq!(server.calls_of("t"), 0);
}

#[test]
fn a_bad_file_keeps_the_last_good_policy_even_across_a_restart() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(&hiding("forbidden")).start();
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    let good = daemon.status()["policy"]["hash"].clone();
    let cause = "typo.yaml:3:1: error: unknown key `hid`; did you mean `hide`?";

    daemon.write_policy("policy.yaml", &hiding("allowed"));
    daemon.write_policy("typo.yaml", &format!("{ALLOW}hid: [x]"));
    let refused = daemon.cli(&["policy", "reload"]);
    assert!(refused.code != 0 && (refused.stdout + &refused.stderr).contains(cause));
    for _ in 0..2 {
        session.call("allowed", json!({})).allowed();
        session.call("forbidden", json!({})).denied();
        assert!(
            daemon
                .cli(&["status"])
                .exits(1)
                .stdout
                .contains("typo.yaml")
        );
        let record = daemon.trail().records("policy").pop().unwrap();
        assert!(record["policy"] == good && record["error"].as_str().unwrap().contains(cause));
        daemon.restart();
    }
    assert!(daemon.log().contains(cause));

    fs::remove_file(daemon.setup.policy_dir.join("typo.yaml")).unwrap();
    daemon.cli(&["policy", "reload"]).success();
    session.call("allowed", json!({})).denied();
    assert_eq!(daemon.status()["policy"]["error"], Value::Null);
}

#[test]
fn a_first_start_with_a_bad_policy_fails_and_says_why() {
    let sandbox = Sandbox::new();
    let fleet = "tests/policies/examples/50-payments.yaml";
    for (setup, cause) in [
        (
            sandbox.daemon().policy("version: 1\ndefault: maybe"),
            "policy.yaml:2:10: error: unknown value `maybe`",
        ),
        (
            sandbox.daemon().policy_file(fleet),
            "`scope: fleet` needs a fleet store",
        ),
    ] {
        let finished = run(&mut setup.command(&[])).exits(2);
        assert!(finished.stderr.contains(cause), "{}", finished.stderr);
    }
}

#[test]
fn a_policy_that_others_can_write_is_refused() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(ALLOW).start();
    let folder = &daemon.setup.policy_dir;
    let file = &folder.join("policy.yaml");
    for (path, owner, mode, cure) in [
        (file, 0, 0o646, "chmod"),
        (file, 0, 0o664, "chmod"),
        (file, USER_A.uid, 0o644, "chown"),
        (folder, 0, 0o1777, "chmod"),
    ] {
        let set = |owner, mode| {
            chown(path, Some(owner), None).unwrap();
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        };
        set(owner, mode);
        let (status, body) = daemon.http("POST", "/v1/policy/reload", "").unwrap();
        assert!(
            status == 422 && body.contains("others can write") && body.contains(cure),
            "{body}"
        );
        set(0, 0o755);
        daemon.cli(&["policy", "reload"]).success();
    }
}

#[test]
fn files_from_windows_govern_and_backups_do_not() {
    let sandbox = Sandbox::new();
    let notepad = format!("\u{feff}# Ours\n{}", hiding("a")).replace('\n', "\r\n");
    let utf16: Vec<_> = notepad.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = "\u{feff}{\r\n\t// Ours\r\n\t\"version\": 1,\r\n\t\"default\": \"allow\",\r\n\t\"hide\": [\"b\"],\r\n}";
    let mut setup = sandbox
        .daemon()
        .policy_named("a.yaml", utf16)
        .policy_named("B.JSON", json);
    for backup in [
        "a.yaml~",
        ".a.yaml.swp",
        "#a.yaml#",
        "a.yaml.bak",
        "a.yaml.dpkg-old",
        "c.yaml.txt",
    ] {
        setup = setup.policy_named(backup, hiding("c"));
    }
    let daemon = setup.start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    assert_eq!(
        ["a", "b", "c"].map(|tool| session.call(tool, json!({})).is_denied()),
        [true, true, false]
    );

    let warnings = daemon.status()["policy"]["warnings"].clone();
    assert_eq!(warnings.as_array().unwrap().len(), 1, "{warnings}");
    assert!(
        daemon
            .log()
            .contains("c.yaml.txt: warning: this is not loaded")
    );
}
