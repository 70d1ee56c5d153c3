//! Reads from the trail what each server was seen to do.

use std::collections::{BTreeMap, HashMap};

use mcpfence_core::confine::draft::{Bases, ConfineDraft};
use mcpfence_core::identity::ServerName;
use mcpfence_core::record::{Event, Record};

use crate::audit::Query;
use crate::cli::hosts::Hosts;
use crate::cli::inventory::Selector;
use crate::cli::policy::example;
use crate::control::Records;

pub(super) type ConfineDrafts = BTreeMap<ServerName, ConfineDraft>;

/// A server that has had no call gets none, since nothing shows what it needs.
pub(super) fn drafts<'a>(
    hosts: &Hosts,
    only: &Selector,
    servers: impl Iterator<Item = &'a ServerName>,
) -> anyhow::Result<ConfineDrafts> {
    let mut drafts = ConfineDrafts::new();
    for server in servers {
        match draft(hosts, only, server)? {
            Some(draft) => _ = drafts.insert(server.clone(), draft),
            None => eprintln!("mcpfence: {server} has had no call, so it gets no `confine`"),
        }
    }
    Ok(drafts)
}

fn draft(
    hosts: &Hosts,
    only: &Selector,
    server: &ServerName,
) -> anyhow::Result<Option<ConfineDraft>> {
    let mut records = hosts.trail().records(&Query {
        kind: Some("call,effect".into()),
        server: Some(server.to_string()),
        user: only.user.clone(),
        ..Query::default()
    })?;
    let mut draft = ConfineDraft::default();
    let mut by_session: HashMap<Option<String>, Bases> = HashMap::new();
    while let Some(batch) = records.next_batch()? {
        for record in Records::lines(&batch).flat_map(Record::parse) {
            match record.event {
                Event::Call(call) => {
                    let bases = by_session
                        .entry(call.party.session)
                        .or_insert_with(|| Bases {
                            home: call
                                .party
                                .user
                                .and_then(|user| example::account(Some(&user)).home),
                            project: None,
                        });
                    bases.home = call.home.or(bases.home.take());
                    bases.project = call.project.or(bases.project.take());
                }
                Event::Effect(effect) => {
                    let bases = by_session.get(&effect.party.session).cloned();
                    draft.add(&effect, &bases.unwrap_or_default());
                }
                _ => {}
            }
        }
    }
    Ok(Some(draft).filter(|_| !by_session.is_empty()))
}
