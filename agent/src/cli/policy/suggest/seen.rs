//! The tools that one host or many have seen.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::draft::DraftTool;
use mcpfence_core::record::{Event, Record};
use mcpfence_core::{poison, risk};

use crate::audit::{Query, ScanError};
use crate::cli::hosts::Hosts;
use crate::cli::inventory::{self, Selector};
use crate::cli::output::SourceArgs;

/// A model can make up any number of names.
const MAX_CALLED_TOOLS: usize = 20_000;

/// Tools by server. A saved list may have no server.
pub(super) type ToolsByServer = BTreeMap<Option<ServerName>, Vec<DraftTool>>;

pub(super) fn tools(hosts: &Hosts, only: &Selector) -> Result<ToolsByServer> {
    let mut seen = Vec::new();
    for host in hosts.each() {
        let known = inventory::tools(host, None, &Selector::default())?;
        // A copy of a trail may come with no inventory.
        if known.is_empty() && host.state_dir.is_some() {
            for (server, name) in called(host, only)? {
                let assessment = risk::classify_name(&name);
                seen.push((server, DraftTool::new(name, &assessment, false)));
            }
        }
        for tool in known {
            if tool.name == poison::INSTRUCTIONS || only.user.is_some() && tool.user != only.user {
                continue;
            }
            let draft = DraftTool {
                name: tool.name,
                confidence: tool.confidence,
                runs_any_code: tool.runs_any_code,
                class: tool.class,
                evidence: tool.evidence,
                listed: tool.hash.is_some(),
            };
            seen.push((tool.server, draft));
        }
    }
    only.keep_server(&mut seen, |(server, _)| server);
    ensure!(!seen.is_empty(), "{}", only.nothing("tools"));
    let mut tools = ToolsByServer::new();
    for (server, tool) in seen {
        tools.entry(Some(server)).or_default().push(tool);
    }
    Ok(tools)
}

fn called(host: &SourceArgs, only: &Selector) -> Result<BTreeSet<(ServerName, String)>> {
    let query = Query {
        kind: Some("call".into()),
        user: only.user.clone(),
        ..Query::default()
    };
    let mut called = BTreeSet::new();
    let records = match host.trail().records(&query) {
        Err(error) if matches!(error.downcast_ref(), Some(ScanError::NoTrail(_))) => {
            return Ok(called);
        }
        records => records?,
    };
    records.for_each(|line| {
        if let Ok(Event::Call(call)) = Record::parse(line).map(|record| record.event)
            && let Some(server) = &call.party.server
            && call.method == "tools/call"
            && called.len() < MAX_CALLED_TOOLS
        {
            called.insert((ServerName::new(server), call.tool));
        }
        Ok(())
    })?;
    Ok(called)
}
