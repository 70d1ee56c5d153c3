//! `mcpfence tools accept`.

use std::process::ExitCode;

use anyhow::{bail, ensure};

use super::changes;
use crate::cli::inventory::{self, Selector};
use crate::cli::output::{self, print_line};
use crate::control::Client;
use crate::judge::Acceptance;

#[derive(clap::Args)]
#[command(
    after_help = "With no filter, every change is accepted. `mcpfence tools --changed` shows them first."
)]
pub struct Args {
    /// Only the tool with this name
    tool: Option<String>,
    /// Only the definition with this hash, so that a later change is not accepted unseen
    #[arg(long)]
    hash: Option<String>,
    #[command(flatten)]
    only: Selector,
}

pub fn run(args: &Args, outer: &super::Args) -> anyhow::Result<ExitCode> {
    ensure!(
        outer.source.state_dir.is_none() && outer.from.is_none(),
        "only a running daemon can accept a change; give its --socket"
    );
    // A filter counts on either side of `accept`. Ignoring one would accept too much.
    let only = Selector {
        server: args.only.server.clone().or(outer.only.server.clone()),
        user: args.only.user.clone().or(outer.only.user.clone()),
    };
    let mut changed = inventory::tools(&outer.source, None, &only)?;
    changed.retain(|tool| {
        tool.diff.is_some()
            && outer.wants(tool.class)
            && args.tool.iter().all(|name| *name == tool.name)
            && (args.hash.is_none() || args.hash == tool.hash)
    });
    if changed.is_empty() {
        if args.tool.is_some() || args.hash.is_some() {
            bail!("no such change is waiting; `mcpfence tools --changed` shows those that are");
        }
        if !outer.json.json {
            print_line("No definition has changed.")?;
        }
    }
    let client = Client::new(&outer.source.socket.socket);
    for tool in changed {
        let accepted = client.accept(&Acceptance {
            server: Some(tool.server.to_string()),
            tool: Some(tool.name.clone()),
            user: tool.user.clone(),
            hash: tool.hash.clone(),
        })?;
        if outer.json.json {
            output::print_json_lines(&accepted)?;
        } else {
            changes::print("Accepted", &tool)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
