//! Finds the names in a policy that fit nothing on this host.

use std::collections::BTreeMap;

use mcpfence_core::policy::{Diagnostic, Policy, Seen, SeenServer, SeenTool};
use nix::unistd::Group;

use crate::engine::view::{ServerView, ToolView};

pub fn compare_with_seen(
    policy: &Policy,
    servers: &[ServerView],
    tools: Vec<ToolView>,
) -> Vec<Diagnostic> {
    let mut by_server: BTreeMap<_, Vec<SeenTool>> = BTreeMap::new();
    for tool in tools {
        by_server.entry(tool.server).or_default().push(SeenTool {
            name: tool.name,
            listed: tool.hash.is_some(),
            arguments: tool.arguments,
        });
    }
    // A connection that was not read shows nothing that a policy could apply to.
    let mut servers = servers.to_vec();
    servers.retain(|server| server.known_from.is_none() || server.tools > 0);
    let seen = servers.iter().map(|server| SeenServer {
        names: [std::slice::from_ref(&server.name), &server.former_names].concat(),
        tools: by_server.remove(&server.name).unwrap_or_default(),
    });
    policy.compare(&Seen {
        servers: seen.collect(),
        users: servers.iter().flat_map(|it| it.users.clone()).collect(),
        groups: local_groups(),
        // A failed lookup does not show that there is no such group.
        is_group: &|name| !matches!(Group::from_name(name), Ok(None)),
    })
}

fn local_groups() -> Vec<String> {
    let text = std::fs::read_to_string("/etc/group").unwrap_or_default();
    let entries = text.lines().filter_map(|line| line.split_once(':'));
    entries.map(|(name, _)| name.to_owned()).collect()
}
