//! `cargo xtask test`.

use std::env;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use crate::setup;
use crate::shell::{self, cargo, step};

/// What the harness reads, and so what must get past sudo.
const PASSED_ON: [&str; 5] = [
    "PATH",
    "RUST_TEST_THREADS",
    "MCPFENCE_BIN",
    "MCPFENCE_DEV_CACHE",
    "MCPFENCE_LOG",
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose names contain one of these words
    filter: Vec<String>,
    /// Run only this folder of tests/tests, such as stdio
    #[arg(long)]
    suite: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    step("Building, and installing the peers meanwhile");
    // The same selection as below, so that each dependency is compiled once.
    let build = ["build", "--locked", "--workspace", "--all-targets"];
    setup::while_running(cargo().args(build), setup::everything)?;

    step("Testing");
    let mut test = cargo();
    test.args(["test", "--locked", "--workspace", "--no-fail-fast"]);
    if let Some(suite) = &args.suite {
        test.args(["--test", suite]);
    }
    run_tests_as_root(&mut test);
    // Many tests spend their time waiting for other processes.
    if env::var_os("RUST_TEST_THREADS").is_none() {
        let cores = std::thread::available_parallelism()?.get();
        test.env("RUST_TEST_THREADS", (cores + 1).to_string());
    }
    shell::run(test.arg("--").args(&args.filter))
}

/// Only the test binaries get root, so that the checkout stays the user's.
fn run_tests_as_root(cargo: &mut Command) {
    if shell::uid() == 0 {
        return;
    }
    let mut runner = ["sudo", "--", "env"].map(String::from).to_vec();
    for name in PASSED_ON {
        runner.extend(env::var(name).map(|value| format!("{name}={value}")));
    }
    let setting = format!("target.'cfg(all())'.runner={}", json!(runner));
    cargo.arg("--config").arg(setting);
}
