//! `mcpfence install`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use crate::daemon::switch;
use crate::install::{self, BINARY, POLICY_DIR, STATE_DIR};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, command: clap::Command) -> anyhow::Result<ExitCode> {
    install::install(&install::manual::pages(command)?)?;

    println!("Installed {BINARY} and mcpfence.service.");
    if switch::is_off(Path::new(STATE_DIR)) {
        println!("It is switched off. Start it with `sudo mcpfence on`.");
    } else if fs::read_dir(POLICY_DIR)?.next().is_none() {
        println!("It is running with no policy: every call is allowed and recorded.");
        println!("  sudo mcpfence status          what is governed");
        println!("  sudo mcpfence audit           the calls so far");
        println!("  sudo mcpfence policy suggest  a first policy, to save in {POLICY_DIR}");
    } else {
        println!("It is running with the policy in {POLICY_DIR}.");
    }
    Ok(ExitCode::SUCCESS)
}
