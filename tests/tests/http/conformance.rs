//! The official conformance suite.

use mcpfence_tests::*;

use crate::site::*;

/// The summary's line for each scenario.
fn results(sandbox: &Sandbox, site: &Site) -> Vec<String> {
    let mut suite = sandbox.user(USER_A).command("node");
    suite
        .arg(sandbox.path("node_modules/.bin/conformance"))
        .current_dir(sandbox.shared_dir("results"));
    let printed = run(suite.args([
        "server",
        "--suite",
        "all",
        "--url",
        &site.url("/conformance"),
    ]))
    .stdout;
    printed
        .lines()
        .filter(|line| line.starts_with(['✓', '✗']))
        .map(str::to_owned)
        .collect()
}

#[test]
fn every_scenario_ends_the_same_with_and_without_us() {
    let sandbox = Sandbox::new();
    let site = Site::node(&sandbox, "1", "127.0.0.1");
    let without = results(&sandbox, &site);
    println!("{}", without.join("\n"));
    // The server lacks the tools for three scenarios about the shape of schemas.
    assert_eq!(
        (
            without.len(),
            without.iter().filter(|line| line.starts_with('✓')).count()
        ),
        (32, 29)
    );

    let daemon = enforcing(&sandbox);
    assert_eq!(results(&sandbox, &site), without);
    assert!(
        daemon
            .trail()
            .verdicts()
            .contains(&"test_sampling allow".to_owned())
    );
}
