//! `mcpfence tools`.

mod accept;
mod changes;
mod listing;
pub(super) mod saved;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use jiff::Timestamp;
use mcpfence_core::identity::ServerName;
use mcpfence_core::risk::Class;

use self::listing::ToolRow;
use super::inventory::{self, Selector};
use super::output::{self, JsonArg, SourceArgs, print_line};
use super::policy::{example, load};

#[derive(clap::Args)]
#[command(after_help = "Exits 1 if a tool's definition has changed and was not accepted.")]
#[command(after_long_help = "\
The verdict is what the policy does before it sees any arguments: allow, limited, conditional (it \
depends on the arguments), approval, deny or hidden. A server's tools are known once a client has \
listed or called them.

A saved list may be the JSON itself, what curl printed, or the Python SDK's model_dump_json().

Exits 1 if a tool's definition has changed and was not accepted.")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<ToolsCommand>,
    #[command(flatten)]
    only: Selector,
    /// Only tools of these classes: read, write, execute, destructive, financial, other
    #[arg(long, value_delimiter = ',', value_parser = example::class)]
    class: Vec<Class>,
    /// Only tools whose definition has changed, or looks like an attack
    #[arg(long, conflicts_with = "from")]
    changed: bool,
    /// Classify a saved tools/list result, or - for stdin; needs no daemon
    #[arg(long, value_name = "FILE", conflicts_with = "state_dir")]
    from: Option<PathBuf>,
    /// With --from or --state-dir: show the verdicts of this policy
    #[arg(long, value_name = "POLICY")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
}

#[derive(clap::Subcommand)]
enum ToolsCommand {
    /// Accept changed or suspicious definitions, so that their tools work again
    Accept(accept::Args),
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    match (&args.command, &args.from) {
        (Some(ToolsCommand::Accept(accept)), _) => {
            anyhow::ensure!(
                args.source.state_dir.is_none() && args.from.is_none(),
                "only a running daemon can accept a change; give its --socket"
            );
            accept::run(
                accept,
                &args.only,
                &args.class,
                &args.source,
                args.json.json,
            )
        }
        (None, Some(file)) => list_saved(&args, file),
        (None, None) => list_seen(&args),
    }
}

impl Args {
    fn wants(&self, class: Class) -> bool {
        self.class.is_empty() || self.class.contains(&class)
    }
}

fn list_seen(args: &Args) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(
        args.policy.is_none() || args.source.state_dir.is_some(),
        "--policy needs --from or --state-dir: the daemon gives the verdicts of the policy in force"
    );
    let mut tools = inventory::tools(&args.source, args.policy.as_ref(), &args.only)?;
    let any_seen = !tools.is_empty();
    tools.retain(|tool| args.wants(tool.class) && (tool.awaits_review() || !args.changed));
    if args.json.json {
        output::print_json_lines(&tools)?;
    } else if !any_seen {
        print_line(&args.only.nothing("tools"))?;
    } else if tools.is_empty() {
        print_line(if args.changed {
            "No definition has changed."
        } else {
            "No tool is of that class."
        })?;
    } else {
        listing::print_by_server(&tools)?;
        changes::print_waiting(&tools)?;
    }
    Ok(output::exit_code(tools.iter().any(|it| it.diff.is_some())))
}

fn list_saved(args: &Args, file: &Path) -> anyhow::Result<ExitCode> {
    let tools = saved::read(file)?;
    let policy = args.policy.as_deref().map(load::valid).transpose()?;
    let caller = example::account(args.only.user.as_deref());
    let selection = policy.map(|policy| match &args.only.server {
        Some(server) => policy.select(&ServerName::new(server), &caller),
        None => policy.select_any(&caller),
    });
    let now = Timestamp::now();
    let mut rows = Vec::new();
    for tool in tools.iter().filter(|it| args.wants(it.assessment.class)) {
        let class = tool.assessment.class;
        rows.push(ToolRow {
            name: &tool.name,
            class,
            risk: class.risk(),
            evidence: &tool.assessment.evidence,
            findings: &tool.findings,
            standing: match &selection {
                Some(files) if !tool.findings.is_empty() => {
                    files.standing_if_poisoned(files.standing(&tool.name, class, false, now), now)
                }
                Some(files) => files.standing(&tool.name, class, false, now),
                None => Default::default(),
            },
            changed: false,
        });
    }
    if args.json.json {
        output::print_json_lines(&rows)?;
    } else {
        listing::print(rows, selection.is_some())?;
    }
    Ok(ExitCode::SUCCESS)
}
