//! `mcpfence passthrough`, which only the daemon starts.

use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Where the next daemon asks for the sessions
    socket: PathBuf,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    crate::relay::passthrough::serve(&args.socket)?;
    Ok(ExitCode::SUCCESS)
}
