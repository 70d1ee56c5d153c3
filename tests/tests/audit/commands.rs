//! `status`, `sessions` and `audit`, as an operator uses them.

use std::fs;
use std::process::{Child, Stdio};

use mcpfence_tests::process::Signal;
use mcpfence_tests::*;

use crate::{POLICY, call_all, column, numbered, offline};

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn tables_show_sessions_calls_and_outcomes() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().policy(POLICY).start();
    assert_eq!(
        daemon.cli(&["sessions"]).success().stdout,
        "No session is open.\n"
    );
    let mut session = sandbox
        .user(USER_A)
        .connect(&sandbox.fixture())
        .initialize();
    session.call("allowed", json!({})).allowed();
    session.call("forbidden", json!({})).denied();
    session.call("\x1b[2J\u{202e}", json!({})).allowed();
    daemon.trail().wait_for("outcome", 2);

    let audit = daemon.cli(&["audit"]).success().stdout;
    let lines: Vec<&str> = audit.lines().collect();
    let from = |title, line: usize| words(&lines[line][lines[0].find(title).unwrap()..]);
    assert_eq!(lines.len(), 4, "{audit}");
    assert_eq!(from("USER", 1)[0], USER_A.name);
    assert_eq!(words(lines[1])[5..8], ["allowed", "allow", "ok"]);
    assert_eq!(words(lines[2])[5..7], ["forbidden", "deny"]);
    assert!(from("CLIENT", 2)[0].ends_with("/mcp-fixture"));
    assert_eq!(from("DETAIL", 2), ["policy#/tools/forbidden/action"]);
    assert_eq!(words(lines[3])[5], r"\u{1b}[2J\u{202e}");

    let sessions = daemon.cli(&["sessions"]).success().stdout;
    assert_eq!(
        words(sessions.lines().nth(1).unwrap())[5..9],
        ["stdio", "enforced", "3", "1"]
    );
    let status = daemon.cli(&["status"]).success().stdout;
    for said in ["1 file enforced", "1 open", "3 (2 allow, 1 deny)"] {
        assert!(status.contains(said), "{status}");
    }
}

#[test]
fn filters_and_statistics_are_the_same_with_and_without_the_daemon() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    for (user, server) in [(USER_A, "notes"), (USER_B, "mail")] {
        let mut session = sandbox.user(user).connect(&sandbox.named_fixture(server));
        session.call(&format!("read_{server}"), json!({})).allowed();
        session.call("forbidden", json!({})).denied();
        session.finish();
    }
    let third = daemon.trail().records("call")[2]["time"]
        .as_str()
        .unwrap()
        .to_owned();
    let cases: [(&[&str], Value); 7] = [
        (&["--user", USER_B.name], json!(["read_mail", "forbidden"])),
        (
            &["--server", "*/notes", "--verdict", "allow"],
            json!(["read_notes"]),
        ),
        (&["--tool", "read_*"], json!(["read_notes", "read_mail"])),
        (&["--rule", "policy#/*"], json!(["forbidden", "forbidden"])),
        (&["--since", &third], json!(["read_mail", "forbidden"])),
        (
            &["--since", "1h", "--until", &third],
            json!(["read_notes", "forbidden"]),
        ),
        (
            &["--last", "3"],
            json!(["forbidden", "read_mail", "forbidden"]),
        ),
    ];
    let check = |audit: &dyn Fn(&[&str]) -> Finished| {
        for (filters, tools) in &cases {
            let rows = audit(&[filters, &["--json", "--kind", "call"][..]].concat())
                .success()
                .rows();
            assert_eq!(column(&rows, "tool"), *tools, "{filters:?}");
        }
        let stats = audit(&["stats", "--by", "tool", "--json"]).success().rows();
        assert_eq!(
            column(&stats, "tool"),
            json!(["forbidden", "read_mail", "read_notes"])
        );
        assert_eq!(column(&stats, "deny"), json!([2, 0, 0]));
        let by_time = audit(&["stats", "--by", "month,user", "--verdict", "deny"])
            .success()
            .stdout;
        assert_eq!(
            words(by_time.lines().last().unwrap())[1..5],
            [USER_B.name, "1", "0", "1"]
        );
    };
    check(&|args| daemon.cli(&[&["audit"], args].concat()));
    daemon.stop();
    check(&|args| offline(&daemon, args));
}

#[test]
fn a_mistake_gets_a_message_that_names_it() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().start();
    let fails = |daemon: &Daemon, args: &[&str], said: &str| {
        let errors = daemon.cli(args).exits(2).stderr;
        assert!(errors.contains(said), "{args:?}: {errors}");
    };
    fails(
        &daemon,
        &["audit", "--since", "01/02/2026"],
        "such as 2026-01-31",
    );
    fails(
        &daemon,
        &["audit", "--since", "1h", "--until", "2h"],
        "must be before",
    );
    fails(
        &daemon,
        &["audit", "--after", "999"],
        "there is no record 999",
    );
    fails(
        &daemon,
        &["audit", "--user", "x", "stats"],
        "filters go after",
    );
    fails(
        &daemon,
        &["audit", "verify", "--head", "12"],
        "64 hex digits",
    );
    fails(
        &daemon,
        &["audit", "verify", "--state-dir", "."],
        "no audit trail in",
    );
    daemon.stop();
    fails(&daemon, &["status"], "no daemon is listening");
    fails(&daemon, &["audit"], "--state-dir");
}

#[test]
fn a_csv_export_reads_back_with_formulas_as_text() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    for tool in ["=HYPERLINK(\"x\",\"y\")", "a,b;\"c\"\n=1", "007"] {
        session.call(tool, json!({})).allowed();
    }
    let export = |format| {
        daemon
            .cli(&["audit", "export", "--kind", "call", "--format", format])
            .success()
    };
    assert_eq!(export("jsonl").rows(), daemon.trail().records("call"));

    sandbox.write("calls.csv", export("csv").stdout);
    let script =
        "import csv, json; [print(json.dumps(row)) for row in csv.DictReader(open('calls.csv'))]";
    let rows = run(sandbox.root().command("python3").args(["-c", script]))
        .success()
        .rows();
    assert_eq!(
        column(&rows, "tool"),
        json!(["'=HYPERLINK(\"x\",\"y\")", "a,b;\"c\"\\n=1", "'007"])
    );
    assert_eq!(rows[0]["user"], USER_A.name);
}

fn follow(daemon: &Daemon, cursor: &str) -> (Child, Lines) {
    let args = ["audit", "--follow", "--json", "--cursor-file", cursor];
    let mut command = daemon.cli_command(ROOT, &args);
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let lines = Lines::new(child.stdout.take().unwrap());
    (child, lines)
}

#[test]
fn a_follower_misses_and_repeats_nothing_across_its_own_and_the_daemons_restarts() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox
        .daemon()
        .config("[audit]\nmax_size = \"8MiB\"")
        .start();
    let mut shipped = Vec::new();
    for round in 0..6 {
        let (mut follower, mut lines) = follow(&daemon, "cursor");
        let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
        call_all(&mut session, numbered(100), &json!({}));
        shipped.push(lines.json());
        session.finish();
        match round % 3 {
            0 => daemon.restart(),
            1 => {
                daemon.kill();
                daemon.start();
            }
            _ => {}
        }
        if round % 2 == 1 {
            let newest = daemon.trail().records("start").pop().unwrap()["seq"].as_u64();
            while shipped.last().unwrap()["seq"].as_u64() < newest {
                shipped.push(lines.json());
            }
        }
        process::signal(follower.id(), Signal::SIGTERM);
        shipped.extend(json_lines(&lines.rest()));
        follower.wait().unwrap();
    }
    daemon.stop();
    shipped.extend(
        offline(&daemon, &["--json", "--cursor-file", "cursor"])
            .success()
            .rows(),
    );
    assert!(daemon.trail().segments().len() > 2);
    assert!(shipped == json_lines(daemon.trail().text().as_bytes()));
}

#[test]
fn a_cursor_of_version_1_that_the_trail_does_not_know_goes_on_by_time() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let cursor = sandbox.write(
        "cursor",
        r#"{"v":1,"seq":900,"time":"2020-01-01T00:00:00Z"}"#,
    );
    let resumed = daemon
        .cli(&["audit", "--json", "--cursor-file", "cursor"])
        .success();
    assert!(resumed.stderr.contains("no longer has record 900"));
    assert_eq!(resumed.rows()[0]["seq"], 1);
    assert!(!fs::read_to_string(cursor).unwrap().contains(":900,"));
}
