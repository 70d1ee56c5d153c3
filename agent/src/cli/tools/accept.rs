//! `mcpfence tools accept`.

use std::process::ExitCode;

use anyhow::bail;
use mcpfence_core::risk::Class;

use super::changes;
use crate::cli::inventory::{self, Selector};
use crate::cli::output::{self, SourceArgs, print_line};
use crate::control::Client;
use crate::judge::Acceptance;

#[derive(clap::Args)]
#[command(
    after_help = "With no filter, every change is accepted, and no finding is overridden. `mcpfence tools --changed` shows them first."
)]
pub(crate) struct Args {
    /// Only the tool with this name
    tool: Option<String>,
    /// Only the definition with this hash, so that a later change is not accepted unseen
    #[arg(long)]
    hash: Option<String>,
    #[command(flatten)]
    only: Selector,
}

/// The parameters after `args` are the flags that came before the word `accept`.
pub(crate) fn run(
    args: &Args,
    outer: &Selector,
    classes: &[Class],
    source: &SourceArgs,
    json: bool,
) -> anyhow::Result<ExitCode> {
    // A filter counts on either side of `accept`. Ignoring one would accept too much.
    let only = Selector {
        server: args.only.server.clone().or(outer.server.clone()),
        user: args.only.user.clone().or(outer.user.clone()),
    };
    let mut changed = inventory::tools(source, None, &only)?;
    let is_named = args.tool.is_some() || args.hash.is_some();
    changed.retain(|tool| {
        (tool.diff.is_some() || is_named && tool.awaits_review())
            && (classes.is_empty() || classes.contains(&tool.class))
            && args.tool.iter().all(|name| *name == tool.name)
            && (args.hash.is_none() || args.hash == tool.hash)
    });
    if changed.is_empty() {
        if is_named {
            bail!("no such change is waiting; `mcpfence tools --changed` shows those that are");
        }
        if !json {
            print_line("No definition has changed.")?;
        }
    }
    let client = Client::new(&source.socket.socket);
    for tool in changed {
        let accepted = client.accept(&Acceptance {
            server: Some(tool.server.to_string()),
            tool: Some(tool.name.clone()),
            user: tool.user.clone(),
            hash: tool.hash.clone(),
            findings: is_named && !tool.findings.is_empty(),
        })?;
        if json {
            output::print_json_lines(&accepted)?;
        } else {
            changes::print("Accepted", &tool)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
