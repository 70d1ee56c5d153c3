//! A tool's first definition is the accepted one. Any other is a change, until someone accepts it.

use std::collections::HashMap;
use std::sync::Arc;

use mcpfence_core::identity::{ServerName, SessionInfo};
use mcpfence_core::json::Json;
use mcpfence_core::policy::Definition;
use mcpfence_core::record::ToolChange;
use mcpfence_core::risk::{self, Class};

use super::inventory::{DIFF_PATIENCE, Inventory, InventoryEntry, Tool};
use crate::engine::store::state_log::StateLog;

pub(crate) const MAX_TOOLS_PER_USER: usize = 20_000;
/// Past this, a user's definitions are known by their hashes alone.
const MAX_BYTES_PER_USER: usize = 8 << 20;
const MAX_NAME_BYTES: usize = 512;
/// A model can make names up, so one that was never listed is kept only on a server this small.
const MAX_TOOLS_FOR_UNLISTED: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Known {
    pub class: Class,
    /// Its definition is not the accepted one, or there was no room to keep one.
    pub changed: bool,
    /// The inventory lacks it, and has room for it.
    pub is_new: bool,
}

/// One session's view of its server's tools.
#[derive(Default)]
pub(crate) struct Pins {
    /// The hashes of what this session was shown in place of the accepted definitions. Another
    /// session may since have been shown the accepted ones.
    differing: HashMap<String, String>,
}

impl Pins {
    pub(crate) fn lookup(
        &self,
        inventory: &StateLog<Inventory>,
        info: &SessionInfo,
        name: &str,
    ) -> Known {
        let inventory = inventory.lock();
        let server = inventory.server(info.caller.uid, &info.server);
        let inherited = || Some(former_tool(&inventory, info, name)?.1);
        if let Some(tool) = own_tool(&inventory, info, name).or_else(inherited) {
            let accepted = tool.accepted.as_ref().map(|accepted| &accepted.hash);
            let saw_another = self
                .differing
                .get(name)
                .is_some_and(|seen| Some(seen) != accepted);
            return Known {
                class: tool.assessment.class,
                changed: tool.changed.is_some() || saw_another,
                is_new: false,
            };
        }
        let has_room = has_room(&inventory, info, name);
        let is_small = server.is_some_and(|server| server.tools.len() < MAX_TOOLS_FOR_UNLISTED);
        drop(inventory);
        Known {
            class: risk::classify_name(mcpfence_core::text::clipped(name, MAX_NAME_BYTES)).class,
            changed: !has_room,
            is_new: has_room && is_small,
        }
    }

    /// Takes in one entry of a list. Gives whether it counts as changed, and the record to
    /// write if it differs from the last one seen.
    pub(crate) fn listed(
        &mut self,
        log: &StateLog<Inventory>,
        info: &SessionInfo,
        name: &str,
        written: Json<'_>,
    ) -> (bool, Option<ToolChange>) {
        let mut definition = Definition::of(written);
        let hash = definition.hash.clone();
        let is_same = |other: &Definition| other.hash == hash;
        let known = own_tool(&log.lock(), info, name)
            .filter(|tool| tool.is_fresh && tool.latest().is_some_and(is_same));
        let (changed, previous) = match known {
            Some(tool) => (tool.changed.is_some(), None),
            None => {
                let assessment = risk::classify(written);
                let mut inventory = log.lock();
                let mut before = own_tool(&inventory, info, name);
                let mut replaces = None;
                if let Some((former_name, tool)) = former_tool(&inventory, info, name)
                    && before.as_ref().is_none_or(|own| own.accepted.is_none())
                {
                    // Unrelated code may have had that name too, and needs the pin if it is theirs.
                    let had_name_alone =
                        former_name == info.server && code(info).as_deref() == Some("");
                    if had_name_alone || tool.accepted.as_ref().is_none_or(is_same) {
                        replaces = Some(former_name);
                    }
                    before = Some(tool);
                }
                if before.is_none() && !has_room(&inventory, info, name) {
                    return (true, None);
                }
                let holdings = inventory.users.get(&info.caller.uid);
                if holdings.is_some_and(|holdings| holdings.bytes >= MAX_BYTES_PER_USER) {
                    definition.text = None;
                }
                let previous = before.as_ref().and_then(|tool| tool.latest()).cloned();
                let accepted = before
                    .and_then(|tool| tool.accepted.clone())
                    .unwrap_or_else(|| definition.clone());
                let changed = !is_same(&accepted);
                let tool = Tool::new(
                    code(info),
                    assessment,
                    Some(accepted),
                    changed.then(|| definition.clone()),
                );
                inventory.commit([entry(info, name, tool, replaces)]);
                (changed, previous.filter(|previous| !is_same(previous)))
            }
        };
        match changed {
            true => self.differing.insert(name.into(), hash.clone()),
            false => self.differing.remove(name),
        };
        let record = previous.map(|previous| ToolChange {
            party: info.into(),
            tool: name.into(),
            diff: previous.diff(&definition, DIFF_PATIENCE),
            old: previous.hash,
            new: hash,
            pinned: false,
        });
        (changed, record)
    }
}

/// Notes a tool that was called and never listed, as in a session that we joined late.
pub(crate) fn note_unlisted(log: &StateLog<Inventory>, info: &SessionInfo, name: &str) {
    let tool = Tool::new(code(info), risk::classify_name(name), None, None);
    let mut inventory = log.lock();
    if own_tool(&inventory, info, name).is_none() {
        inventory.commit([entry(info, name, tool, None)]);
    }
}

/// Pins belong to the code, so every instance of it shares them.
fn code(info: &SessionInfo) -> Option<String> {
    let instance = info.instance.as_ref()?;
    Some(instance.code.clone().unwrap_or_default())
}

fn own_tool(inventory: &Inventory, info: &SessionInfo, name: &str) -> Option<Arc<Tool>> {
    let server = inventory.server(info.caller.uid, &info.server)?;
    server.tools.get(&(name.to_owned(), code(info))).cloned()
}

/// The tool as version 0.1.0 stored it, and the server's name there.
fn former_tool(
    inventory: &Inventory,
    info: &SessionInfo,
    name: &str,
) -> Option<(ServerName, Arc<Tool>)> {
    let key = (name.to_owned(), None);
    info.names().into_iter().rev().find_map(|server_name| {
        let server = inventory.server(info.caller.uid, &server_name)?;
        Some((server_name, server.tools.get(&key)?.clone()))
    })
}

fn has_room(inventory: &Inventory, info: &SessionInfo, name: &str) -> bool {
    let holdings = inventory.users.get(&info.caller.uid);
    name.len() <= MAX_NAME_BYTES
        && holdings.is_none_or(|holdings| holdings.tools < MAX_TOOLS_PER_USER)
}

fn entry(
    info: &SessionInfo,
    name: &str,
    tool: Tool,
    replaces: Option<ServerName>,
) -> InventoryEntry {
    InventoryEntry::Tool {
        uid: info.caller.uid,
        server: info.server.clone(),
        name: name.into(),
        tool,
        replaces,
    }
}
