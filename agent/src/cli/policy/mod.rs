//! `mcpfence policy`: the tools for writing a policy.

mod check;
pub(super) mod example;
mod explain;
pub(super) mod load;
mod reload;
mod replay;
mod suggest;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::SourceArgs;

#[derive(clap::Args)]
#[command(after_help = "\
From nothing to an enforced policy:
  mcpfence policy suggest --out draft    write one from the tools seen so far
  mcpfence policy check draft            find mistakes
  mcpfence policy replay draft           see what it would have stopped
  sudo install -m 644 draft/* /etc/mcpfence/policy.d/ && sudo mcpfence policy reload")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a policy from the tools seen so far
    Suggest(suggest::Args),
    /// Find mistakes in policy files
    Check(check::Args),
    /// Show how one call is judged, rule by rule
    Explain(Box<explain::Args>),
    /// Run a file of example calls against a policy
    Test(test::Args),
    /// Show what a policy would have changed in the recorded calls
    Replay(replay::Args),
    /// Make the daemon read its policy again
    Reload(reload::Args),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        Command::Suggest(args) => suggest::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(*args),
        Command::Test(args) => test::run(args),
        Command::Replay(args) => replay::run(args),
        Command::Reload(args) => reload::run(args),
        Command::Schema => print_schema(),
    }
}

/// The flag that makes a command that we propose read what this one read.
fn same_source(source: &SourceArgs) -> String {
    let flag = |directory: &PathBuf| format!(" --state-dir {}", directory.display());
    source.state_dir.as_ref().map(flag).unwrap_or_default()
}

fn print_schema() -> anyhow::Result<ExitCode> {
    for line in serde_json::to_string_pretty(&mcpfence_core::policy::schema())?.lines() {
        super::output::print_line(line)?;
    }
    Ok(ExitCode::SUCCESS)
}
