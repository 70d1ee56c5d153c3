//! The metrics and the example alerts, as Prometheus's own tool judges them.

use std::collections::BTreeSet;
use std::fs;

use mcpfence_tests::*;

use crate::{POLICY, call_all, numbered};

fn series(page: &str) -> Vec<&str> {
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    samples
        .map(|line| line.rsplit_once(' ').unwrap().0)
        .collect()
}

fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.filter(|word| word.starts_with("mcpfence_")).collect()
}

#[test]
fn the_listener_serves_valid_metrics_whose_series_do_not_grow_and_nothing_else() {
    let sandbox = Sandbox::new();
    let config = "[control]\nmetrics_listen = \"127.0.0.1:9464\"";
    let daemon = sandbox.daemon().policy(POLICY).config(config).start();
    let shell = |script: &str| sandbox.outside(USER_B).sh(script);
    let mut session = sandbox.user(USER_A).connect(&sandbox.fixture());
    session.call("allowed", json!({})).allowed();
    let before = daemon.get("/v1/metrics");

    call_all(&mut session, numbered(100), &json!({}));
    session.call("forbidden", json!({})).denied();
    let page = shell("curl -sSf http://127.0.0.1:9464/metrics")
        .success()
        .stdout;
    assert_eq!(series(&page), series(&before));
    for sample in [
        "mcpfence_calls_total{verdict=\"allow\"} 101",
        "mcpfence_calls_total{verdict=\"deny\"} 1",
        "mcpfence_decision_seconds_count 102",
        "mcpfence_misses_total{reason=\"escaped\"} 0",
        "mcpfence_sessions 1",
        "mcpfence_holds_total 1",
    ] {
        assert!(page.lines().any(|line| line == sample), "{sample}\n{page}");
    }
    sandbox.write("metrics.txt", page);
    shell("promtool check metrics < metrics.txt").success();
    assert!(
        shell("curl -sSf http://127.0.0.1:9464/v1/audit")
            .stderr
            .contains("404")
    );
}

#[test]
fn the_example_alerts_fire_when_they_should_and_every_metric_is_documented() {
    let sandbox = Sandbox::new();
    let absent_store = format!(
        "--fleet-store=redis+unix://{}",
        sandbox.path("none").display()
    );
    // minisign's format, with a key of zeros.
    let key = format!("RWQ{}", "A".repeat(53));
    let absent_site = format!("[bundle]\nurl = 'https://127.0.0.1:1/none'\nkeys = ['{key}']");
    let page = sandbox
        .daemon()
        .config(&absent_site)
        .arg(absent_store)
        .start()
        .get("/v1/metrics");
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    let (alerts, manual) = (read("docs/alerts.yml"), read("docs/metrics.md"));

    let unknown: Vec<_> = names_in(&alerts)
        .difference(&names_in(&page))
        .copied()
        .collect();
    assert!(unknown.is_empty(), "{unknown:?}");
    for name in page
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE mcpfence_")?.split(' ').next())
    {
        assert!(
            manual.contains(&format!("`{name}`")),
            "{name} is not documented"
        );
    }
    let mut promtool = sandbox.root().command("promtool");
    let tests = repository().join("tests/tests/audit/alerts-test.yml");
    run(promtool.args(["test", "rules"]).arg(tests)).success();
}
