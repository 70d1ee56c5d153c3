//! `mcpfence off`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{DEFAULT_STATE_DIR, print_line};
use crate::daemon::switch;

#[derive(clap::Args)]
pub struct Args {
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The daemon's state directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if switch::off(&args.state_dir, args.reason)? {
        print_line("mcpfence is off until `mcpfence on`. Open sessions go on, ungoverned.")?;
    } else {
        print_line("mcpfence was off already.")?;
    }
    Ok(ExitCode::SUCCESS)
}
