//! `mcpfence on`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{DEFAULT_STATE_DIR, print_line};
use crate::daemon::switch;

#[derive(clap::Args)]
pub struct Args {
    /// The daemon's state directory
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if switch::on(&args.state_dir)? {
        print_line("mcpfence is on.")?;
    } else {
        print_line("mcpfence may run again. No service uses this state, so start it yourself.")?;
    }
    Ok(ExitCode::SUCCESS)
}
