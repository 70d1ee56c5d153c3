//! `mcpfence policy suggest`.

mod confine;
mod seen;

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::draft::{Draft, DraftTool};
use mcpfence_core::policy::{self, Source};
use mcpfence_core::text::clipped;
use nix::unistd::geteuid;

use self::confine::ConfineDrafts;
use self::seen::ToolsByServer;
use crate::cli::hosts::HostsArgs;
use crate::cli::inventory::Selector;
use crate::cli::output::{counted, prefixed, print_line};
use crate::cli::tools::saved;

/// Leaves room in a file name for a prefix, a number and the extension.
const MAX_STEM_BYTES: usize = 64;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Write one file for each server into this directory, instead of one for all to stdout
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write `mode: observe`, which records what would be stopped and stops nothing
    #[arg(long)]
    observe: bool,
    /// Add a `confine` block with the files and addresses that each server was seen to use
    #[arg(long, conflicts_with = "from")]
    confine: bool,
    /// Use a saved tools/list result, or - for stdin; --server names its server
    #[arg(long, value_name = "FILE", conflicts_with_all = ["state_dir", "user"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    only: Selector,
    #[command(flatten)]
    hosts: HostsArgs,
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let hosts = args.hosts.find()?;
    let tools = match &args.from {
        Some(file) => saved_tools(file, &args.only)?,
        None => seen::tools(&hosts, &args.only)?,
    };
    let mut confines = ConfineDrafts::new();
    if args.confine {
        ensure!(
            args.out.is_some() || tools.len() == 1,
            "servers cannot share a `confine`; choose one with --server, or write a file for each with --out"
        );
        confines = confine::drafts(&hosts, &args.only, tools.keys().flatten())?;
    }
    match &args.out {
        Some(directory) => {
            write_files(directory, tools, &confines, args.observe)?;
            let next = format!("{}{}", directory.display(), args.hosts.as_flags());
            print_line(&format!(
                "Read and edit, then see what would change: mcpfence policy replay {next}"
            ))?;
        }
        None => {
            let mut text = Draft::new(tools, args.observe).to_string();
            text.extend(confines.values().map(ToString::to_string));
            io::stdout().write_all(text.as_bytes())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn saved_tools(file: &Path, only: &Selector) -> anyhow::Result<ToolsByServer> {
    let tools = saved::read(file)?.into_iter();
    let tools = tools.map(|tool| DraftTool::new(tool.name, &tool.assessment, true));
    let server = only.server.as_deref().map(ServerName::new);
    match &server {
        Some(name) => check_server_name(name, "--server")?,
        None => eprintln!("mcpfence: with no --server, the draft applies to every server"),
    }
    Ok(ToolsByServer::from([(server, tools.collect())]))
}

/// A draft for a name that no server can have would stop nothing.
pub(crate) fn check_server_name(name: &ServerName, flag: &str) -> anyhow::Result<()> {
    let empty = Draft::new(
        ToolsByServer::from([(Some(name.clone()), Vec::new())]),
        false,
    );
    let loaded = policy::load(&[Source {
        path: "draft.yaml".into(),
        bytes: empty.to_string().into_bytes(),
    }]);
    if let Some(found) = loaded.diagnostics.first() {
        let fix = found.suggestion.as_deref().unwrap_or_default();
        bail!("{flag}: {}; {fix}", found.message);
    }
    Ok(())
}

fn write_files(
    directory: &Path,
    tools: ToolsByServer,
    confines: &ConfineDrafts,
    observe: bool,
) -> anyhow::Result<()> {
    let mut taken = BTreeSet::new();
    let mut files = Vec::new();
    for (server, tools) in tools {
        let path = directory.join(file_name(server.as_ref(), &mut taken));
        if path.symlink_metadata().is_ok() {
            bail!(
                "{} exists and may hold your edits, so nothing was written; choose another directory, or one server with --server",
                path.display()
            );
        }
        let confine = server.as_ref().and_then(|name| confines.get(name));
        let draft = Draft::new(ToolsByServer::from([(server, tools)]), observe);
        files.push((
            path,
            format!("{draft}{}", prefixed("", confine)),
            draft.tool_count(),
        ));
    }
    if !directory.is_dir() {
        fs::create_dir_all(directory)
            .and_then(|()| hand_back(directory))
            .with_context(|| format!("cannot create {}", directory.display()))?;
    }
    for (path, text, tool_count) in files {
        // The daemon refuses a file that others can write, whatever the umask allows.
        let mut options = OpenOptions::new();
        let file = options.write(true).create_new(true).mode(0o644).open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .and_then(|()| hand_back(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        let tools = counted(tool_count as u64, "tool");
        print_line(&format!("Wrote {} ({tools})", path.display()))?;
    }
    Ok(())
}

/// Seeing every user's tools takes sudo, but a draft in one's own folder is for one to edit.
fn hand_back(path: &Path) -> io::Result<()> {
    let sudoer = std::env::var("SUDO_UID")
        .ok()
        .and_then(|uid| uid.parse().ok());
    let folder = std::path::absolute(path)?.with_file_name(".").metadata()?;
    if geteuid().is_root() && sudoer == Some(folder.uid()) {
        lchown(path, sudoer, Some(folder.gid()))?;
    }
    Ok(())
}

/// From the last part of the server's name: the stem begins each of the file's rule ids.
fn file_name(server: Option<&ServerName>, taken: &mut BTreeSet<String>) -> String {
    let name = server.map_or("", ServerName::as_str);
    let name = name.split_once(':').map_or(name, |(_, rest)| rest);
    let parts: Vec<&str> = name.rsplit('/').take(2).collect();
    let name = match parts[..] {
        // In `@playwright/mcp` only the scope says anything.
        [last @ ("mcp" | "server" | "mcp-server"), scope] => format!("{scope}-{last}"),
        _ => parts.first().copied().unwrap_or_default().to_owned(),
    };
    let words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let stem = clipped(&words.join("-"), MAX_STEM_BYTES).to_ascii_lowercase();
    let stem = if stem.is_empty() { "server" } else { &stem };
    let mut file = format!("{stem}.yaml");
    let mut number = 1;
    while !taken.insert(file.clone()) {
        number += 1;
        file = format!("{stem}-{number}.yaml");
    }
    file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_short_distinct_and_stay_in_the_directory() {
        let mut taken = BTreeSet::new();
        let names = [
            "npm:@acme/server-notes",
            "npm:@playwright/mcp",
            "py:server_notes",
            "exe:/../..",
        ]
        .map(|name| file_name(Some(&ServerName::new(name)), &mut taken));
        assert_eq!(
            names,
            [
                "server-notes.yaml",
                "playwright-mcp.yaml",
                "server-notes-2.yaml",
                "server.yaml"
            ]
        );
    }
}
