//! `mcpfence policy`: the tools for writing a policy.

mod check;
pub(super) mod example;
mod explain;
pub(super) mod load;
mod reload;
mod replay;
mod sign;
pub(super) mod suggest;
mod test;

use std::process::ExitCode;

use super::output::print_lines;

#[derive(clap::Args)]
#[command(after_help = "\
From nothing to an enforced policy:
  mcpfence policy suggest --out draft    write one from the tools seen so far
  mcpfence policy check draft            find mistakes
  mcpfence policy replay draft           see what it would have stopped
  sudo install -m 644 draft/* /etc/mcpfence/policy.d/ && sudo mcpfence policy reload")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: PolicyCommand,
}

#[derive(clap::Subcommand)]
enum PolicyCommand {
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
    /// Check and test a folder, and pack it into a signed bundle for many hosts
    Sign(sign::Args),
    /// Print the JSON Schema of a policy file, for editors
    Schema,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.command {
        PolicyCommand::Suggest(args) => suggest::run(args),
        PolicyCommand::Check(args) => check::run(args),
        PolicyCommand::Explain(args) => explain::run(*args),
        PolicyCommand::Test(args) => test::run(args),
        PolicyCommand::Replay(args) => replay::run(args),
        PolicyCommand::Reload(args) => reload::run(args),
        PolicyCommand::Sign(args) => sign::run(&args),
        PolicyCommand::Schema => print_schema(),
    }
}

fn print_schema() -> anyhow::Result<ExitCode> {
    print_lines(serde_json::to_string_pretty(&mcpfence_core::policy::schema())?.lines())?;
    Ok(ExitCode::SUCCESS)
}
