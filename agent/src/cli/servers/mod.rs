//! `mcpfence servers`.

mod cyclonedx;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use mcpfence_core::text::printable;

use super::inventory::{self, Selector};
use super::output::{self, Cell, JsonArg, SourceArgs, Table, Tone, print_line};
use crate::control::{Client, ClientError};
use crate::judge::{ConfiguredServers, Coverage, KnownFrom, ProfileQuery, ServerView};

#[derive(clap::Args)]
#[command(
    after_help = "Exits 1 if a server is not covered. A hosted server that is not inspected does not count."
)]
#[command(after_long_help = "\
Coverage is `enforced` if a file in enforce mode applies, `observed` if calls are only recorded, \
`not inspected` for a hosted server whose traffic is not read, and `not covered` if the server \
could not be governed. Only the last makes the command exit 1.

Servers that are seen `never` come from these settings, in a home or a project:
  Claude Code  .claude.json, .mcp.json
  Codex        .codex/config.toml
  Gemini CLI   .gemini/settings.json
  opencode     .config/opencode, opencode.json, opencode.jsonc
  Cursor       .cursor/mcp.json
  VS Code      mcp.json or settings.json of the user, .vscode/mcp.json

The homes are those of running processes and, for the service, of root and the accounts from uid \
1000. The projects are the folders that Claude Code's or Codex's settings name.

Settings are not read if XDG_CONFIG_HOME or the like has moved them, or if they are in an option \
or a plug-in. The service reads no home in /tmp or in a container. An entry that is switched off \
is not listed, and a server behind a wrapper script is listed under the wrapper's name. Reading \
stops at 8 homes for a user, at 256 servers, 1,000 projects or five seconds for a home, at 64 MiB \
for a file, and after 20 seconds in all.")]
pub(crate) struct Args {
    #[command(flatten)]
    only: Selector,
    /// With --state-dir: the policy to show coverage under [default: the one last in force there]
    #[arg(long, value_name = "POLICY", requires = "state_dir")]
    policy: Option<PathBuf>,
    /// Write the servers that have run as a software bill of materials
    #[arg(long, value_name = "FORMAT", conflicts_with = "json")]
    format: Option<Format>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    json: JsonArg,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// CycloneDX 1.6, in JSON
    Cyclonedx,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut servers = inventory::servers(&args.source, args.policy.as_ref(), &args.only)?;
    if args.source.state_dir.is_none() && args.format.is_none() {
        add_configured(&mut servers, &args)?;
    }
    if let Some(Format::Cyclonedx) = args.format {
        let query = ProfileQuery {
            server: None,
            user: args.only.user.clone(),
        };
        let profiles = inventory::profiles(&args.source, args.policy.as_ref(), &query)?;
        output::print_json(&cyclonedx::bill(&servers, &profiles)?)?;
    } else if args.json.json {
        output::print_json_lines(&servers)?;
    } else if servers.is_empty() {
        print_line(&args.only.nothing("servers"))?;
    } else {
        table(&servers).print()?;
        print_reasons(&servers)?;
    }
    Ok(output::exit_code(servers.iter().any(ServerView::is_missed)))
}

/// A name has one row, and what was seen of it comes before what some user's settings say.
fn add_configured(servers: &mut Vec<ServerView>, args: &Args) -> anyhow::Result<()> {
    let mut configured = match Client::new(&args.source.socket.socket).configured() {
        Ok(configured) => configured,
        // A daemon from before an upgrade has no such route.
        Err(ClientError::Refused { status: 404, .. }) => return Ok(()),
        Err(error) => ConfiguredServers {
            servers: Vec::new(),
            unread: vec![format!("the clients' settings: {error}")],
        },
    };
    for problem in &configured.unread {
        eprintln!("mcpfence: cannot read {}", printable(problem));
    }
    let seen: BTreeSet<_> = servers.iter().map(|server| server.name.clone()).collect();
    configured.servers.retain(|it| !seen.contains(&it.name));
    servers.append(&mut configured.servers);
    args.only.keep_servers(servers);
    Ok(())
}

fn coverage_cell(server: &ServerView) -> Cell {
    match server.coverage {
        Coverage::NotCovered if !server.is_missed() => Cell::new(label(server), Tone::Warning),
        coverage => Cell::new(label(server), tone(coverage)),
    }
}

fn label(server: &ServerView) -> &'static str {
    match server.coverage {
        Coverage::NotCovered if !server.is_missed() => "not inspected",
        coverage => coverage.as_str(),
    }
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
        "GRADE",
    ];
    let mut table = Table::new(&header).right(&[4]).whole(&[0]);
    for server in servers {
        let seen = match server.sessions {
            0 if server.known_from == Some(KnownFrom::Settings) => "never".to_owned(),
            0 => format!("{} ago", output::age(server.last_seen)),
            _ => "now".to_owned(),
        };
        table.row([
            server.name.as_str().into(),
            coverage_cell(server),
            Cell::list(&server.users),
            Cell::list(server.transports.iter().map(|it| it.as_str())),
            server.tools.to_string().into(),
            seen.into(),
            Cell::list(&server.files),
            Cell::optional(server.self_reported.as_ref()),
            Cell::optional(server.grade),
        ]);
    }
    table
}

/// Each reason once: on a fresh install all servers have the same one.
fn print_reasons(servers: &[ServerView]) -> anyhow::Result<()> {
    let mut reasons: BTreeMap<_, Vec<&ServerView>> = BTreeMap::new();
    for server in servers {
        if let Some(reason) = &server.reason {
            let key = (server.coverage, label(server), reason);
            reasons.entry(key).or_default().push(server);
        }
    }
    for ((_, heading, reason), group) in &reasons {
        print_line("")?;
        print_line(&format!("{heading}: {reason}"))?;
        let alike = servers.iter().filter(|server| label(server) == *heading);
        if group.len() < alike.count() || group.iter().any(|it| !it.clients.is_empty()) {
            output::print_lines(group.iter().copied().map(name_with_clients))?;
        }
    }
    Ok(())
}

fn name_with_clients(server: &ServerView) -> String {
    if server.clients.is_empty() {
        format!("  {}", server.name)
    } else {
        format!("  {} ({})", server.name, server.clients.join(", "))
    }
}
