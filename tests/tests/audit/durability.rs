//! The trail under tampering, crashes, floods and a full disk.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::thread;
use std::time::Duration;

use mcpfence_tests::*;

use crate::{POLICY, call_all, column, numbered, offline};

/// The unit tests of `verify` change each line in turn. This is the command, on a real trail.
#[test]
fn verify_names_the_place_of_a_change_and_checks_the_logged_head() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    call_all(&mut session, numbered(500), &json!({}));
    session.finish();
    daemon.cli(&["audit", "verify"]).success();
    daemon.stop();
    let (segment, text) = (&daemon.trail().segments()[0], daemon.trail().text());
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    assert!(lines.len() > 1000);

    for at in [0, 499, lines.len() - 2] {
        let edited = lines[at].replacen("\"time\":\"2", "\"time\":\"1", 1);
        for (instead, problem, line) in [
            (vec![&edited, lines[at + 1]], "edited", at + 1),
            (vec![lines[at + 1]], "removed", at + 1),
            (vec![lines[at + 1], lines[at]], "reordered", at + 2),
            (
                vec![lines[at], lines[at], lines[at + 1]],
                "inserted",
                at + 2,
            ),
        ] {
            fs::write(
                segment,
                [&lines[..at], &instead, &lines[at + 2..]].concat().concat(),
            )
            .unwrap();
            let table = offline(&daemon, &["verify"]).exits(1).stdout;
            let place = format!(
                "{problem}  {}:{line} ",
                segment.file_name().unwrap().display()
            );
            assert!(
                table.replace("   ", "  ").contains(&place),
                "{place}: {table}"
            );
        }
    }

    let log = daemon.log();
    let head = log
        .rsplit("audit head ")
        .next()
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap();
    fs::write(segment, &text).unwrap();
    offline(&daemon, &["verify", "--head", head]).success();
    fs::write(segment, lines[..900].concat()).unwrap();
    fs::remove_file(daemon.setup.state_dir.join("audit.head")).unwrap();
    let report = &offline(&daemon, &["verify", "--json", "--head", head])
        .exits(1)
        .rows()[0];
    assert_eq!(report["findings"][0]["problem"], "cut_off");
}

#[test]
fn after_a_hundred_kills_under_load_each_call_that_arrived_has_a_record() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon().policy(POLICY).start();
    let (client, server) = (sandbox.user(USER_A).client(), sandbox.fixture());
    let mut random = fastrand::Rng::with_seed(1);
    let mut sent = 0;
    for _ in 0..100 {
        let mut session = client.connect(&server, Channel::Pipes);
        session.call("forbidden", json!({})).denied();
        let delay = Duration::from_micros(random.u64(..10_000));
        let (mut input, output) = (session.input().try_clone().unwrap(), &mut session.output);
        thread::scope(|scope| {
            let killer = scope.spawn(|| {
                output.line();
                thread::sleep(delay);
                daemon.kill();
            });
            while !killer.is_finished() {
                sent += 1;
                let next = line(&call(sent, &format!("tool-{sent}"), json!({})));
                // A pipe takes a short line whole or not at all.
                let _ = input.write(next.as_bytes());
                thread::sleep(Duration::from_micros(50));
            }
        });
        drop(input);
        session.close_input();
        session.exit_code();
        daemon.start();
    }

    let calls = daemon.trail().records("call");
    let recorded: HashSet<_> = calls
        .iter()
        .map(|call| call["tool"].as_str().unwrap())
        .collect();
    let received = server.received_text();
    let names = received
        .split("\"name\":\"")
        .skip(1)
        .filter_map(|rest| rest.split_once('"'));
    let arrived: Vec<&str> = names.map(|(name, _)| name).collect();
    let unrecorded: Vec<_> = arrived
        .iter()
        .filter(|name| !recorded.contains(**name))
        .collect();
    assert!(unrecorded.is_empty(), "{unrecorded:?}");
    println!(
        "{sent} sent, {} recorded, {} arrived",
        calls.len() - 100,
        arrived.len()
    );
    assert!(
        arrived.len() >= 100 && arrived.len() < calls.len() - 100,
        "no kill fell mid-stream"
    );

    daemon.cli(&["audit", "verify"]).success();
    assert_eq!(
        column(&daemon.trail().records("gap"), "reason"),
        json!(vec!["crash"; 100])
    );
}

#[test]
fn a_flood_stays_within_the_cap_and_spares_another_users_history() {
    let sandbox = Sandbox::new();
    // The disk holds the cap and the other small files, so passing the cap would deny a call.
    let disk = sandbox.small_disk("disk", "1280k");
    let builder = sandbox
        .daemon()
        .policy(POLICY)
        .state_dir(disk.join("state"));
    let daemon = builder.config("[audit]\nmax_size = \"1MiB\"").start();
    let server = sandbox.fixture();
    call_all(
        &mut sandbox.user(USER_A).connect(&server),
        numbered(20),
        &json!({}),
    );
    let flood = std::iter::repeat_n("flood".to_owned(), 4000);
    call_all(
        &mut sandbox.user(USER_B).connect(&server),
        flood,
        &json!({}),
    );

    let audit = &daemon.status()["audit"];
    assert!(
        audit["pruned_records"].as_u64() > Some(4000) && audit["lost_records"] == 0,
        "{audit}"
    );
    assert_eq!(server.calls_of("flood"), 4000);
    let own = daemon
        .cli_as(USER_A, &["audit", "--json", "--kind", "call"])
        .success()
        .rows();
    assert_eq!(column(&own, "tool"), numbered(20).collect::<Value>());
    assert!(
        daemon
            .cli(&["audit", "verify"])
            .success()
            .stdout
            .contains("Pruning has removed")
    );
    let late = daemon.cli(&["audit", "--json", "--after", "1"]).success();
    assert!(late.stderr.contains("only those that pruning spared"));
}

#[test]
fn a_full_disk_denies_or_counts_as_configured_and_the_daemon_recovers() {
    let carry_on = "[audit]\non_failure = \"continue\"";
    for (policy, config, denies) in [
        (Some(POLICY), "", true),
        (Some(POLICY), carry_on, false),
        (None, "", false),
    ] {
        let sandbox = Sandbox::new();
        let disk = sandbox.small_disk("disk", "1m");
        let builder = sandbox
            .daemon()
            .config(config)
            .state_dir(disk.join("state"));
        let daemon = policy
            .into_iter()
            .fold(builder, DaemonBuilder::policy)
            .start();
        let server = sandbox.fixture();
        let mut session = sandbox.user(USER_A).connect(&server).initialize();

        let mut filler = fs::File::create(disk.join("filler")).unwrap();
        while filler.write_all(&[0; 4096]).is_ok() {}
        // The segment's last page still takes a few lines.
        call_all(&mut session, numbered(40), &json!({}));
        let reply = session.call("while_full", json!({}));
        assert_eq!(
            (reply.is_denied(), server.calls_of("while_full")),
            (denies, usize::from(!denies))
        );
        assert!(
            !denies || reply.text().contains("audit"),
            "{}",
            reply.text()
        );
        assert!(
            daemon
                .cli(&["status"])
                .exits(1)
                .stdout
                .contains("audit records lost")
        );

        filler.set_len(0).unwrap();
        wait_until("the daemon to recover unasked", || {
            daemon.status()["audit"]["failing"].is_null()
        });
        session.call("afterwards", json!({})).allowed();
        let losses = daemon.trail().records("loss");
        let lost: u64 = losses
            .iter()
            .map(|loss| loss["calls"].as_u64().unwrap())
            .sum();
        assert_eq!(lost + daemon.trail().records("call").len() as u64, 42);
        assert!(
            daemon
                .cli(&["audit", "verify"])
                .success()
                .stdout
                .contains("No space left")
        );
    }
}

#[test]
fn calls_lost_on_a_full_disk_are_reported_once_after_a_stop_and_a_crash() {
    let sandbox = Sandbox::new();
    let disk = sandbox.small_disk("disk", "1m");
    sandbox.small_disk("disk/state/run", "1m");
    let mut daemon = sandbox.daemon().state_dir(disk.join("state")).start();
    assert!(fs::write(disk.join("filler"), vec![0; 2 << 20]).is_err());
    for end in [Daemon::stop, Daemon::kill] {
        let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
        call_all(&mut session, numbered(100), &json!({}));
        session.finish();
        end(&mut daemon);
        daemon.start();
    }
    daemon.stop();
    fs::remove_file(disk.join("filler")).unwrap();
    daemon.start();
    daemon.restart();
    daemon.stop();

    let losses = daemon.trail().records("loss");
    let lost: u64 = losses
        .iter()
        .filter_map(|loss| loss["calls"].as_u64())
        .sum();
    let recorded = daemon.trail().records("call").len() as u64;
    assert!(lost > 100 && lost + recorded == 200, "{losses:?}");
    let report = offline(&daemon, &["verify"]).success().stdout;
    assert!(report.contains("No space left"), "{report}");
}

#[test]
fn the_daemon_starts_on_a_full_disk() {
    let sandbox = Sandbox::new();
    let disk = sandbox.small_disk("disk", "1m");
    // As under systemd, the runtime directory is on another file system.
    sandbox.small_disk("disk/state/run", "1m");
    let mut daemon = sandbox
        .daemon()
        .policy(POLICY)
        .state_dir(disk.join("state"))
        .start();
    daemon.stop();
    let mut filler = fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}

    daemon.start();
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    call_all(&mut session, numbered(40), &json!({}));
    session.call("allowed", json!({})).denied();
    filler.set_len(0).unwrap();
    session.call("allowed", json!({})).allowed();
    daemon.cli(&["audit", "verify"]).success();
}

#[test]
fn a_second_daemon_cannot_share_a_state_directory_or_a_socket() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon().start();
    let same_dir = sandbox.daemon().state_dir(&daemon.setup.state_dir);
    let mut same_socket = sandbox.daemon();
    same_socket.socket.clone_from(&daemon.setup.socket);
    for (second, said) in [(same_dir, "--state-dir"), (same_socket, "--socket")] {
        let errors = run(&mut second.command(&[])).exits(2).stderr;
        assert!(errors.contains(said), "{errors}");
    }
    daemon.cli(&["audit", "verify"]).success();
}
