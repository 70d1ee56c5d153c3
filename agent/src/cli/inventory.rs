//! The servers and tools that were seen, from the daemon or from its state directory.

use std::path::{Path, PathBuf};

use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::{Diagnostic, Policy};
use mcpfence_core::profile::Profile;

use super::output::SourceArgs;
use super::policy::load;
use crate::control::Client;
use crate::judge::{self, ProfileQuery, ServerView, ToolView};

#[derive(clap::Args, Clone, Debug, Default)]
pub(crate) struct Selector {
    /// Only this server: its name or any part of it; * stands for any text
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Only this user
    #[arg(long, value_name = "NAME")]
    pub user: Option<String>,
}

impl Selector {
    /// Says why there are no `things` to show, and what to do about it.
    pub fn nothing(&self, things: &str) -> String {
        if self.server.is_some() || self.user.is_some() {
            format!("No {things} fit that filter. `mcpfence servers` lists the names.")
        } else {
            format!("No {things} seen yet. Use an MCP client while mcpfence runs, then look again.")
        }
    }

    pub fn keep_servers(&self, servers: &mut Vec<ServerView>) {
        self.keep_server(servers, |server| &server.name);
        servers.retain(|server| self.user.iter().all(|user| server.users.contains(user)));
    }

    /// Keeps the rows of the chosen server. A whole name selects no other that contains it.
    pub fn keep_server<T>(&self, rows: &mut Vec<T>, name: impl Fn(&T) -> &ServerName) {
        let Some(wanted) = &self.server else { return };
        if rows.iter().any(|row| name(row).as_str() == wanted) {
            rows.retain(|row| name(row).as_str() == wanted);
        } else {
            rows.retain(|row| has_in_order(name(row).as_str(), wanted));
        }
    }
}

pub(crate) fn has_in_order(name: &str, pattern: &str) -> bool {
    let rest = pattern
        .split('*')
        .try_fold(name, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
}

/// `policy` gives the verdicts when there is no daemon to ask.
pub(crate) fn servers(
    source: &SourceArgs,
    policy: Option<&PathBuf>,
    only: &Selector,
) -> anyhow::Result<Vec<ServerView>> {
    let mut servers = match &source.state_dir {
        Some(directory) => saved(directory, policy)?.0,
        None => Client::new(&source.socket.socket).servers()?,
    };
    only.keep_servers(&mut servers);
    Ok(servers)
}

pub(crate) fn tools(
    source: &SourceArgs,
    policy: Option<&PathBuf>,
    only: &Selector,
) -> anyhow::Result<Vec<ToolView>> {
    let mut tools = match &source.state_dir {
        Some(directory) => saved(directory, policy)?.1,
        None => Client::new(&source.socket.socket).tools()?,
    };
    only.keep_server(&mut tools, |tool| &tool.server);
    tools.retain(|tool| only.user.is_none() || tool.user == only.user);
    Ok(tools)
}

fn saved(
    directory: &Path,
    policy: Option<&PathBuf>,
) -> anyhow::Result<(Vec<ServerView>, Vec<ToolView>)> {
    judge::saved_inventory(directory, &policy_for(directory, policy)?)
}

pub(crate) fn profiles(
    source: &SourceArgs,
    policy: Option<&PathBuf>,
    query: &ProfileQuery,
) -> anyhow::Result<Vec<Profile>> {
    let trail = source.trail();
    trail.profiles(query, |directory| policy_for(directory, policy))
}

fn policy_for(directory: &Path, named: Option<&PathBuf>) -> anyhow::Result<Policy> {
    match judge::saved_policy(directory).filter(|_| named.is_none()) {
        Some(saved) => Ok(saved),
        None => load::named_or_installed(named),
    }
}

/// Warnings about the names in a policy that fit nothing seen on any of these hosts.
pub(crate) fn compare(hosts: &[SourceArgs], policy: &Policy) -> anyhow::Result<Vec<Diagnostic>> {
    let mut servers = Vec::new();
    let mut tools = Vec::new();
    for source in hosts {
        let (own_servers, own_tools) = match &source.state_dir {
            Some(directory) => judge::saved_inventory(directory, policy)?,
            None => {
                let daemon = Client::new(&source.socket.socket);
                (daemon.servers()?, daemon.tools()?)
            }
        };
        servers.extend(own_servers);
        tools.extend(own_tools);
    }
    Ok(judge::compare_with_seen(policy, &servers, tools))
}
