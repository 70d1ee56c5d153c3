//! State files that changed on the disk.

use std::fs;
use std::path::PathBuf;

use mcpfence_tests::*;

use crate::{POLICY, pending};

fn file(daemon: &Daemon, name: &str) -> PathBuf {
    daemon.setup.state_dir.join("judge").join(name)
}

/// Changes the last `from` in a state file, and gives the file's new text.
fn spoil(daemon: &Daemon, name: &str, from: &str, to: &str) -> String {
    let text = fs::read_to_string(file(daemon, name)).unwrap();
    let (before, after) = text.rsplit_once(from).unwrap();
    let text = [before, to, after].concat();
    fs::write(file(daemon, name), &text).unwrap();
    text
}

#[test]
fn a_bad_byte_is_a_problem_until_the_kept_copy_is_removed() {
    let sandbox = Sandbox::new();
    let policy = format!("{POLICY}all_tools: {{limits: [{{counter: n, max: 9, window: day}}]}}");
    let mut daemon = sandbox.daemon().policy(&policy).start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    session.tools();
    session.call("allowed", json!({})).allowed();
    session.finish();

    let faults = [
        ("inventory.log", "\"server\"", "\"ser\0er\""),
        ("counters.log", r#""amount":"1""#, r#""amount":"0""#),
        ("history.log", "boot", "boat"),
        ("approvals.log", "\"version\":1", "\"version\":9"),
        ("overlays.log", "}", " "),
    ];
    for (earlier, (name, from, to)) in faults.into_iter().enumerate() {
        daemon.stop();
        let spoilt = spoil(&daemon, name, from, to);
        daemon.start();
        daemon.kill();
        daemon.start();

        let records = daemon.trail().records("state_loss");
        assert_eq!(records.len(), earlier + 1);
        assert_eq!(records[earlier]["file"], name);
        let copy = records[earlier]["copy"].as_str().unwrap();
        assert!(fs::read_to_string(copy).unwrap().starts_with(&spoilt));
        assert!(daemon.cli(&["status"]).exits(1).stdout.contains(copy));
        assert!(daemon.get("/v1/metrics").contains("state_damaged_files 1"));
        assert!(daemon.cli(&["audit"]).stdout.contains(name));

        fs::remove_file(copy).unwrap();
        daemon.cli(&["status"]).success();
    }
}

#[test]
fn damage_does_not_bring_back_an_approval_that_was_withdrawn() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let server = sandbox.fixture();
    let pay = |sum: u32| {
        sandbox
            .user(USER_A)
            .connect(&server)
            .call("pay", json!({"sum": sum}))
    };
    let withdrawn = pending(pay(1));
    let waiting = pending(pay(2));
    daemon.cli(&["approve", &withdrawn]).success();
    daemon.cli(&["reject", &withdrawn]).success();
    daemon.stop();

    spoil(&daemon, "approvals.log", "rejected", "rejecte?");
    daemon.start();
    daemon.restart();
    pending(pay(1));
    assert_eq!(pending(pay(2)), waiting);
}

#[test]
fn a_torn_last_line_is_no_problem_and_spoils_no_approval() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let server = sandbox.fixture();
    let pay = || sandbox.user(USER_A).connect(&server).call("pay", json!({}));
    daemon.cli(&["approve", &pending(pay())]).success();
    daemon.kill();

    let path = file(&daemon, "approvals.log");
    fs::write(&path, fs::read_to_string(&path).unwrap() + "{\"put\":{\"vi").unwrap();
    daemon.start();
    daemon.restart();
    pay().allowed();
    daemon.cli(&["status"]).success();
}

#[test]
fn status_says_when_the_last_good_policy_in_force_is_damaged() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    daemon.write_policy("policy.yaml", "typo");
    daemon.restart();
    assert!(
        !daemon
            .cli(&["status"])
            .exits(1)
            .stdout
            .contains("is damaged")
    );

    spoil(&daemon, "last-good-policy.json", "pay", "pax");
    daemon.restart();
    assert!(
        daemon
            .cli(&["status"])
            .exits(1)
            .stdout
            .contains("is damaged")
    );
    let record = daemon.trail().records("policy").pop().unwrap();
    assert!(record["error"].as_str().unwrap().contains("is damaged"));
}

#[test]
fn charges_that_a_full_disk_kept_out_of_their_file_are_a_problem_after_a_restart() {
    let sandbox = Sandbox::new();
    let disk = sandbox.small_disk("disk/state/judge", "1m");
    let policy = format!("{POLICY}all_tools: {{limits: [{{counter: n, max: 999, window: day}}]}}");
    let setup = sandbox.daemon().state_dir(sandbox.path("disk/state"));
    let mut daemon = setup.policy(&policy).start();
    assert!(fs::write(disk.join("filler"), vec![0; 2 << 20]).is_err());
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    for _ in 0..200 {
        session.call("allowed", json!({})).allowed();
    }
    session.finish();
    daemon.stop();
    fs::remove_file(disk.join("filler")).unwrap();
    daemon.start();

    let status = daemon.cli(&["status"]).exits(1).stdout;
    assert!(status.contains("counters.log.damaged-"), "{status}");
    let losses = daemon.trail().records("state_loss");
    daemon.restart();
    assert_eq!(daemon.trail().records("state_loss"), losses);
}
