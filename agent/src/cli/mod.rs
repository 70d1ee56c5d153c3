//! The command line, one file per command.

mod approvals;
mod approve;
mod audit;
#[cfg(test)]
mod commands_page;
mod daemon;
mod doctor;
mod fleet;
mod helpers;
mod hosts;
mod install;
mod inventory;
mod manual;
mod off;
mod on;
pub mod output;
mod policy;
mod record;
mod reject;
mod run;
mod servers;
mod sessions;
mod signing_key;
mod status;
mod tools;
mod top;
mod trust;
mod uninstall;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use mcpfence_core::text::printable;

/// Enforce a policy on every MCP tool call on this host, with no change to any client
#[derive(Parser)]
#[command(name = "mcpfence", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Daemon(daemon::Args),
    /// Govern the MCP servers of one command
    Run(run::Args),
    /// Show what is governed and what was missed
    Status(status::Args),
    /// List open sessions
    Sessions(sessions::Args),
    /// List the servers seen on this host
    Servers(servers::Args),
    /// Show one server's identity, credentials, grade and recommended policy
    Record(record::Args),
    /// List tools with their risk and verdict
    Tools(tools::Args),
    /// Watch sessions, calls and approvals live
    Top(top::Args),
    /// Query, export or verify the audit trail
    Audit(audit::Args),
    /// Check, test, explain and reload policies
    Policy(policy::Args),
    /// List calls that wait for approval, and grants in force
    Approvals(approvals::Args),
    /// Let a waiting call be retried once, or grant its tool for a time
    Approve(approve::Args),
    /// Refuse a waiting call, or revoke a grant
    Reject(reject::Args),
    /// Make clients trust the certificates with which hosted servers are inspected
    Trust(trust::Args),
    /// Try each kernel feature that mcpfence needs
    Doctor(doctor::Args),
    /// Install and start the systemd service
    Install(install::Args),
    /// Remove the systemd service; the audit trail is kept
    Uninstall(uninstall::Args),
    /// Stop governing; open sessions keep working
    Off(off::Args),
    /// Start governing again
    On(on::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
    #[command(flatten)]
    Helper(helpers::Helper),
}

/// Exits 0 when clean, 1 with findings and 2 on error.
pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Daemon(args) => daemon::run(args),
        Command::Run(args) => run::run(args),
        Command::Status(args) => status::run(args),
        Command::Sessions(args) => sessions::run(args),
        Command::Servers(args) => servers::run(args),
        Command::Record(args) => record::run(args),
        Command::Tools(args) => tools::run(args),
        Command::Top(args) => top::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Policy(args) => policy::run(args),
        Command::Approvals(args) => approvals::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Reject(args) => reject::run(args),
        Command::Trust(args) => trust::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Install(args) => install::run(args, Cli::command()),
        Command::Uninstall(args) => uninstall::run(args, Cli::command()),
        Command::Off(args) => off::run(args),
        Command::On(args) => on::run(args),
        Command::Manual(args) => manual::run(args, Cli::command()),
        Command::Helper(helper) => helpers::run(helper),
    };
    result.unwrap_or_else(|error| {
        // `mcpfence audit | head` is not an error.
        let cause = error.root_cause().downcast_ref::<std::io::Error>();
        if cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        for line in format!("mcpfence: {error:#}").lines() {
            eprintln!("{}", printable(line));
        }
        ExitCode::from(2)
    })
}
