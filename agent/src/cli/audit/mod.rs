//! `mcpfence audit`.

mod csv;
mod cursor;
mod describe;
mod filters;
mod list;
mod ocsf;
mod printer;
mod rows;
mod stats;
mod verify;

use std::process::ExitCode;

use super::hosts::HostsArgs;
use super::output::JsonArg;

pub(super) use filters::time;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcpfence audit --since 1h --verdict deny
  mcpfence audit --follow --json --cursor-file /var/lib/shipper/cursor
  mcpfence audit stats --by user,day
  mcpfence audit export --format csv --since 2026-01-01 > calls.csv")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Box<AuditCommand>>,
    #[command(flatten)]
    hosts: HostsArgs,
    #[command(flatten)]
    json: JsonArg,
    #[command(flatten)]
    list: Box<list::Args>,
}

#[derive(clap::Subcommand)]
enum AuditCommand {
    /// Check that no record was changed, removed or added
    Verify(verify::Args),
    /// Count calls by user, server, tool, rule, time or host
    Stats(stats::Args),
    /// Write records as JSON Lines or CSV, or calls as OCSF events
    Export {
        #[arg(long, value_enum, default_value = "jsonl")]
        format: ExportFormat,
        #[command(flatten)]
        list: list::Args,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    Jsonl,
    Csv,
    Ocsf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = args.hosts.find()?.trail();
    let json = args.json.json;
    if args.command.is_some() && *args.list != list::Args::default() {
        anyhow::bail!("filters go after `stats` or `export`, and `verify` takes none");
    }
    match args.command.as_deref() {
        None if json => list::run(&source, &args.list, list::Format::Json),
        None => list::run(&source, &args.list, list::Format::Table),
        Some(AuditCommand::Verify(args)) => verify::run(&source, args, json),
        Some(AuditCommand::Stats(args)) => stats::run(&source, args, json),
        Some(AuditCommand::Export { format, list }) => match format {
            ExportFormat::Jsonl => list::run(&source, list, list::Format::Json),
            ExportFormat::Csv => list::run(&source, list, list::Format::Csv),
            ExportFormat::Ocsf => list::run(&source, list, list::Format::Ocsf),
        },
    }
}
