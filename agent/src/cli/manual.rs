//! `mcpfence manual`, which packagers use.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::install::manual;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write, laid out like /usr/share
    dir: PathBuf,
}

pub(crate) fn run(args: Args, command: clap::Command) -> anyhow::Result<ExitCode> {
    manual::write(&manual::pages(command)?, &args.dir)?;
    Ok(ExitCode::SUCCESS)
}
