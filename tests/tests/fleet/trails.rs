//! Many hosts' trails, read at once.

use std::fs;

use mcpfence_tests::*;

use crate::key::denying;

/// Two hosts, `one` and `two`, that take turns, with copies of their state in `hosts`.
fn record_two_hosts() -> [Sandbox; 2] {
    let sandboxes = [Sandbox::new(), Sandbox::new()];
    let mut hosts = Vec::new();
    for (sandbox, name) in sandboxes.iter().zip(["one", "two"]) {
        let rename = format!("hostname {name} && exec \"$@\"");
        let setup = sandbox
            .daemon()
            .wrapped(&["unshare", "--uts", "sh", "-c", &rename, "sh"]);
        let setup = setup.state_dir(sandboxes[0].shared_dir("hosts").join(name));
        let daemon = setup.policy(&denying("get_secret")).start();
        let server = sandboxes[0].fixture();
        server.set_tools(&[json!({"name": format!("list_{name}"), "inputSchema": {}})]);
        let mut session = sandbox.user(USER_A).connect(&server).initialize();
        session.tools();
        hosts.push((daemon, session));
    }
    for turn in 0..6 {
        hosts[turn % 2]
            .1
            .call("get_note", json!({"turn": turn}))
            .allowed();
    }
    hosts[1].1.call("get_secret", json!({})).denied();
    for (mut daemon, session) in hosts {
        session.finish();
        daemon.stop();
    }
    sandboxes
}

fn over_hosts(sandbox: &Sandbox, words: &str) -> Finished {
    sandbox
        .outside(ROOT)
        .sh(&format!("mcpfence {words} --state-dir hosts"))
}

fn hosts_of(rows: &[Value]) -> String {
    Vec::from_iter(rows.iter().map(|it| it["host"].as_str().unwrap())).join(" ")
}

#[test]
fn audit_shows_them_in_order_of_time_and_counts_by_host() {
    let [sandbox, _other] = &record_two_hosts();
    let all = over_hosts(sandbox, "audit --json --kind call").success();
    assert_eq!(hosts_of(&all.rows()), "one two one two one two two");
    let repeated = over_hosts(sandbox, "audit --json --kind call --state-dir hosts/two/");
    assert_eq!(repeated.stdout, all.stdout);
    let last = over_hosts(sandbox, "audit --json --kind call --last 3");
    assert_eq!(last.rows(), all.rows()[4..]);

    let table = over_hosts(sandbox, "audit --last 6").success().stdout;
    let rows = Vec::from_iter(table.lines());
    assert!(rows[0].starts_with("HOST") && rows.len() == 7, "{table}");
    assert!(rows[1..6].iter().all(|row| row.contains(" ok ")), "{table}");

    let stats = over_hosts(sandbox, "audit stats --json --by host")
        .success()
        .rows();
    assert_eq!(hosts_of(&stats), "two one");
    assert_eq!(
        [&stats[0]["calls"], &stats[0]["deny"], &stats[1]["calls"]],
        [4, 1, 3]
    );
    assert_eq!(
        over_hosts(sandbox, "audit stats --json --by user").rows()[0]["calls"],
        7
    );

    for words in [
        "audit --follow",
        "audit --after 3",
        "audit --cursor-file c",
        "audit verify",
    ] {
        assert!(
            over_hosts(sandbox, words).exits(2).stderr.contains("one "),
            "{words}"
        );
    }
    sandbox.shared_dir("hosts/three");
    assert!(
        over_hosts(sandbox, "audit")
            .success()
            .stderr
            .contains("hosts/three has no trail")
    );
}

#[test]
fn a_replay_shares_only_the_fleet_s_counters_and_a_draft_has_every_host_s_tools() {
    let [sandbox, _other] = &record_two_hosts();
    for (scope, denied) in [("grant", 2), ("session", 2), ("host", 2), ("fleet", 4)] {
        let limit = format!("{{counter: n, max: 2, window: hour, scope: {scope}}}");
        let tools = format!("tools: {{get_note: {{limits: [{limit}]}}}}");
        sandbox.write("candidate.yaml", denying("get_secret") + &tools);
        let rows = over_hosts(sandbox, "policy replay candidate.yaml --json")
            .exits(1)
            .rows();
        assert_eq!(rows[0]["calls"], denied, "{scope}");
        assert_eq!(rows[0]["hosts"], json!(["one", "two"]));
    }
    let report = over_hosts(sandbox, "policy replay candidate.yaml").stdout;
    assert!(
        report.contains("--state-dir hosts/one --record"),
        "{report}"
    );

    let draft = over_hosts(sandbox, "policy suggest").success().stdout;
    assert!(
        draft.contains("list_one") && draft.contains("list_two"),
        "{draft}"
    );
    // As when only the trail's files were copied.
    for host in ["one", "two"] {
        fs::remove_dir_all(sandbox.path(format!("hosts/{host}/judge"))).unwrap();
    }
    let draft = over_hosts(sandbox, "policy suggest").success().stdout;
    assert!(
        draft.contains("get_note") && draft.contains("get_secret"),
        "{draft}"
    );
}
