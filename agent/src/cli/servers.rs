//! `mcpfence servers`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use super::inventory::{self, Selector};
use super::output::{self, Cell, JsonArg, SourceArgs, Table, Tone, print_line};
use crate::judge::{Coverage, ServerView};

#[derive(clap::Args)]
#[command(after_help = "Exits 1 if a server is not covered.")]
pub(crate) struct Args {
    #[command(flatten)]
    only: Selector,
    /// With --state-dir: the policy to show coverage under [default: the one last in force there]
    #[arg(long, value_name = "POLICY", requires = "state_dir")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let servers = inventory::servers(&args.source, args.policy.as_ref(), &args.only)?;
    if args.json.json {
        output::print_json_lines(&servers)?;
    } else if servers.is_empty() {
        print_line(&args.only.nothing("servers"))?;
    } else {
        table(&servers).print()?;
        print_reasons(&servers)?;
    }
    let any_missed = servers.iter().any(|it| it.coverage == Coverage::NotCovered);
    Ok(output::exit_code(any_missed))
}

pub(crate) fn tone(coverage: Coverage) -> Tone {
    match coverage {
        Coverage::Enforced => Tone::Good,
        Coverage::Observed => Tone::Warning,
        Coverage::NotCovered => Tone::Bad,
    }
}

fn table(servers: &[ServerView]) -> Table {
    let header = [
        "SERVER",
        "COVERAGE",
        "USERS",
        "TRANSPORT",
        "TOOLS",
        "SEEN",
        "POLICY",
        "CALLS ITSELF",
    ];
    let mut table = Table::new(&header).right(&[4]).whole(&[0]);
    for server in servers {
        let seen = match server.sessions {
            0 => format!("{} ago", output::age(server.last_seen)),
            _ => "now".to_owned(),
        };
        table.row([
            server.name.as_str().into(),
            Cell::new(server.coverage.as_str(), tone(server.coverage)),
            Cell::list(&server.users),
            Cell::list(server.transports.iter().map(|it| it.as_str())),
            server.tools.to_string().into(),
            seen.into(),
            Cell::list(&server.files),
            Cell::optional(server.self_reported.as_ref()),
        ]);
    }
    table
}

/// Each reason once: on a fresh install all servers have the same one.
fn print_reasons(servers: &[ServerView]) -> anyhow::Result<()> {
    let mut reasons: BTreeMap<(Coverage, &str), Vec<&str>> = BTreeMap::new();
    for server in servers {
        if let Some(reason) = &server.reason {
            reasons
                .entry((server.coverage, reason))
                .or_default()
                .push(server.name.as_str());
        }
    }
    for ((coverage, reason), names) in &reasons {
        print_line("")?;
        print_line(&format!("{}: {reason}", coverage.as_str()))?;
        let alike = servers.iter().filter(|server| server.coverage == *coverage);
        if names.len() < alike.count() {
            output::print_lines(names.iter().map(|name| format!("  {name}")))?;
        }
    }
    Ok(())
}
