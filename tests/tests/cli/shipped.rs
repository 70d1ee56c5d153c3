//! What is in policies/ is current and does what it says.

use std::fs;
use std::path::PathBuf;

use mcpfence_tests::*;

use crate::assert_shows;

fn in_checkout(sandbox: &Sandbox, args: &[&str]) -> Finished {
    run(sandbox
        .outside(ROOT)
        .command("mcpfence")
        .args(args)
        .current_dir(repository()))
}

fn files(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn the_published_schema_is_current() {
    let printed = in_checkout(&Sandbox::new(), &["policy", "schema"])
        .success()
        .stdout;
    let published = fs::read_to_string(repository().join("policies/schema.json")).unwrap();
    assert!(
        printed == published,
        "run `mcpfence policy schema > policies/schema.json`"
    );
}

#[test]
fn every_starter_passes_a_strict_check_and_its_own_tests() {
    let sandbox = Sandbox::new();
    in_checkout(
        &sandbox,
        &["policy", "check", "--strict", "policies/starters"],
    )
    .success();
    let starters = files("policies/starters");
    assert!(starters.len() >= 3);
    for starter in starters {
        let tests = format!("policies/tests/{}", starter.file_name().unwrap().display());
        let shown = in_checkout(&sandbox, &["policy", "test", &tests])
            .success()
            .stdout;
        assert_shows(&shown, &["passed, 0 failed"]);
    }
}

#[test]
fn the_example_policies_pass_the_check() {
    let sandbox = Sandbox::new();
    let examples = [
        files("tests/policies/examples"),
        files("tests/policies/policylayer"),
    ]
    .concat();
    assert!(examples.len() >= 12);
    for example in examples {
        in_checkout(&sandbox, &["policy", "check", example.to_str().unwrap()]).success();
    }
}
