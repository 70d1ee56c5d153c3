//! A tool's first definition is the accepted one. Any other is a change, until someone accepts it.
//!
//! Key order, paging and `_meta` are no change. Past 32 KiB for one definition, or 8 MiB for a
//! user, a definition is pinned by its hash and has no diff.

use std::collections::HashMap;
use std::sync::Arc;

use mcpfence_core::identity::{ServerName, SessionInfo};
use mcpfence_core::json::Json;
use mcpfence_core::poison::{self, INSTRUCTIONS, Sign, Suspicion};
use mcpfence_core::policy::Definition;
use mcpfence_core::record::ToolChange;
use mcpfence_core::risk::{self, BlanketHints, Class};

use super::accept::ChosenTool;
use super::inventory::{Inventory, InventoryEntry, MAX_DIFF_TIME, Tool};
use crate::engine::shared::Shared;
use crate::engine::store::state_log::StateLog;

pub(crate) const MAX_TOOLS_PER_USER: usize = 20_000;
/// Past this, a user's definitions are known by their hashes alone.
const MAX_BYTES_PER_USER: usize = 8 << 20;
const MAX_NAME_BYTES: usize = 512;
/// A model can make names up, so one that was never listed is kept only on a server this small.
const MAX_TOOLS_FOR_UNLISTED: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct KnownTool {
    pub class: Class,
    /// Its definition is not the accepted one, or there was no room to keep one.
    pub changed: bool,
    pub poisoned: bool,
    /// The inventory lacks it, and has room for it.
    pub is_new: bool,
}

pub(crate) struct ListedTool {
    pub hash: String,
    pub changed: bool,
    /// Those that nobody has accepted.
    pub suspicions: Vec<Suspicion>,
    /// The record to write, if it differs from the last one seen.
    pub change: Option<ToolChange>,
}

/// One session's view of its server's tools.
#[derive(Default)]
pub(crate) struct Pins {
    /// The hashes of what this session was shown in place of the accepted definitions. Another
    /// session may since have been shown the accepted ones.
    differing: HashMap<String, String>,
    /// Those of the list that is being taken in.
    pub blanket: BlanketHints,
}

impl Pins {
    pub(crate) fn lookup(
        &self,
        inventory: &StateLog<Inventory>,
        info: &SessionInfo,
        name: &str,
    ) -> KnownTool {
        let inventory = inventory.lock();
        let server = inventory.server(info.caller.uid, &info.server);
        let own = own_tool(&inventory, info, name);
        if let Some(tool) = own.or_else(|| Some(former_tool(&inventory, info, name)?.1)) {
            let accepted = tool.accepted.as_ref().map(|accepted| &accepted.hash);
            let saw_another = self
                .differing
                .get(name)
                .is_some_and(|seen| Some(seen) != accepted);
            return KnownTool {
                class: tool.assessment.class,
                changed: tool.changed.is_some() || saw_another,
                poisoned: !tool.open_suspicions().is_empty(),
                is_new: false,
            };
        }
        let has_room = has_room(&inventory, info, name);
        let is_small = server.is_some_and(|server| server.tools.size() < MAX_TOOLS_FOR_UNLISTED);
        drop(inventory);
        KnownTool {
            class: risk::classify_name(mcpfence_core::text::clipped(name, MAX_NAME_BYTES)).class,
            changed: !has_room,
            poisoned: false,
            is_new: has_room && is_small,
        }
    }

    /// Instructions are kept as a tool once they have had a finding, so that they can be accepted.
    pub(crate) fn instructed(
        &mut self,
        shared: &Shared,
        info: &SessionInfo,
        instructions: Json<'_>,
    ) -> Vec<Suspicion> {
        let tool = format!(
            r#"{{"name":"{INSTRUCTIONS}","description":{}}}"#,
            instructions.raw()
        );
        let Ok(tool) = Json::parse_lenient(tool.as_bytes()) else {
            return Vec::new();
        };
        let is_kept = own_tool(&shared.inventory.lock(), info, INSTRUCTIONS).is_some();
        if !is_kept && poison::check(tool).is_empty() {
            return Vec::new();
        }
        self.listed(shared, info, INSTRUCTIONS, tool).suspicions
    }

    /// Takes in one entry of a list.
    pub(crate) fn listed(
        &mut self,
        shared: &Shared,
        info: &SessionInfo,
        name: &str,
        written: Json<'_>,
    ) -> ListedTool {
        let mut listed = self.compare(&shared.inventory, info, name, written);
        if !listed.changed && listed.suspicions.is_empty() {
            return listed;
        }
        let chosen = ChosenTool {
            uid: info.caller.uid,
            server: &info.server,
            key: &(name.to_owned(), code(info)),
            hash: &listed.hash,
        };
        if let Some(overrides_findings) = shared.accept_from_bundle(&chosen, listed.changed) {
            self.differing.remove(name);
            listed.changed = false;
            if overrides_findings {
                listed.suspicions.clear();
            }
        }
        listed
    }

    /// Stores the entry, and compares it with the accepted one.
    fn compare(
        &mut self,
        log: &StateLog<Inventory>,
        info: &SessionInfo,
        name: &str,
        written: Json<'_>,
    ) -> ListedTool {
        let mut definition = Definition::of(written);
        let known = own_tool(&log.lock(), info, name);
        if let Some(tool) = known
            && tool.is_fresh
            && tool.latest().is_some_and(|it| it.hash == definition.hash)
        {
            let changed = tool.changed.is_some();
            self.note_shown(name, &definition, changed);
            return ListedTool {
                hash: definition.hash,
                changed,
                suspicions: tool.open_suspicions().to_vec(),
                change: None,
            };
        }
        let assessment = risk::classify_listed(written, self.blanket);

        let mut suspicions = poison::check(written);
        let mut inventory = log.lock();
        suspicions.extend(mimicry(&inventory, info, name));
        let (before, replaces) = predecessor(&inventory, info, name, &definition);
        if before.is_none() && !has_room(&inventory, info, name) {
            return ListedTool {
                hash: definition.hash,
                changed: true,
                suspicions,
                change: None,
            };
        }
        let user = inventory.users.get(&info.caller.uid);
        if user.is_some_and(|user| user.bytes >= MAX_BYTES_PER_USER) {
            definition.text = None;
        }
        let accepted = before.as_ref().and_then(|tool| tool.accepted.as_ref());
        let accepted = accepted.unwrap_or(&definition).clone();
        let changed = accepted.hash != definition.hash;
        let mut tool = Tool::new(code(info), assessment, Some(accepted));
        if changed {
            tool.changed = Some(definition.clone());
        }
        tool.suspicions = suspicions;
        tool.is_reviewed = !changed && before.as_ref().is_some_and(|it| it.is_reviewed);
        let suspicions = tool.open_suspicions().to_vec();
        inventory.commit([entry(info, name, tool, replaces)]);
        drop(inventory);

        self.note_shown(name, &definition, changed);
        let previous = before.as_ref().and_then(|tool| tool.latest());
        let previous = previous.filter(|it| it.hash != definition.hash);
        let change = previous.map(|previous| ToolChange {
            party: info.into(),
            tool: name.into(),
            diff: previous.diff(&definition, MAX_DIFF_TIME),
            old: previous.hash.clone(),
            new: definition.hash.clone(),
            pinned: false,
        });
        ListedTool {
            hash: definition.hash,
            changed,
            suspicions,
            change,
        }
    }

    fn note_shown(&mut self, name: &str, definition: &Definition, changed: bool) {
        if changed {
            self.differing.insert(name.into(), definition.hash.clone());
        } else {
            self.differing.remove(name);
        }
    }
}

/// The stored tool that a listed one follows. If version 0.1.0 stored it and no other code can
/// need it, also the name of the server from which to remove it.
fn predecessor(
    inventory: &Inventory,
    info: &SessionInfo,
    name: &str,
    definition: &Definition,
) -> (Option<Arc<Tool>>, Option<ServerName>) {
    let own = own_tool(inventory, info, name);
    let has_own_pin = own.as_ref().is_some_and(|own| own.accepted.is_some());
    match former_tool(inventory, info, name) {
        Some((former_name, tool)) if !has_own_pin => {
            // Unrelated code may have had that name too, and needs the pin if it is theirs.
            let is_ours = (former_name == info.server && code(info).as_deref() == Some(""))
                || tool.accepted.iter().all(|it| it.hash == definition.hash);
            (Some(tool), Some(former_name).filter(|_| is_ours))
        }
        _ => (own, None),
    }
}

/// Whether the name could be read as that of a tool on another of the user's servers.
fn mimicry(inventory: &Inventory, info: &SessionInfo, name: &str) -> Option<Suspicion> {
    let servers = &inventory.users.get(&info.caller.uid)?.servers;
    for lookalike in poison::lookalikes(mcpfence_core::text::clipped(name, MAX_NAME_BYTES)) {
        let first = (lookalike, None);
        for (other, server) in servers.iter().filter(|(it, _)| **it != info.server) {
            let next = server.tools.range(&first..).next();
            if next.is_some_and(|((tool, _), stored)| *tool == first.0 && stored.accepted.is_some())
            {
                let why = format!("{name} looks like {} on {other}", first.0);
                return Some(Suspicion::new(Sign::MimicsName, &why));
            }
        }
    }
    None
}

/// Notes a tool that was called and never listed, as in a session that we joined late.
pub(crate) fn note_unlisted(log: &StateLog<Inventory>, info: &SessionInfo, name: &str) {
    let tool = Tool::new(code(info), risk::classify_name(name), None);
    let mut inventory = log.lock();
    if own_tool(&inventory, info, name).is_none() {
        inventory.commit([entry(info, name, tool, None)]);
    }
}

pub(crate) fn is_known(log: &StateLog<Inventory>, info: &SessionInfo, name: &str) -> bool {
    let inventory = log.lock();
    own_tool(&inventory, info, name).is_some() || former_tool(&inventory, info, name).is_some()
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

/// The tool as an earlier version stored it, and the server's name there.
fn former_tool(
    inventory: &Inventory,
    info: &SessionInfo,
    name: &str,
) -> Option<(ServerName, Arc<Tool>)> {
    let stored = |server_name: &ServerName, code| {
        let server = inventory.server(info.caller.uid, server_name)?;
        let tool = server.tools.get(&(name.to_owned(), code))?;
        Some((server_name.clone(), tool.clone()))
    };
    // Version 0.1.0 stored no code. Later ones named a session by its engine's client.
    let under_former_name = info.former_name.as_ref().and_then(|former| {
        let by_engine_client = info
            .engine_client()
            .and_then(|_| stored(former, code(info)));
        by_engine_client.or_else(|| stored(former, None))
    });
    under_former_name.or_else(|| stored(&info.server, None))
}

fn has_room(inventory: &Inventory, info: &SessionInfo, name: &str) -> bool {
    let user = inventory.users.get(&info.caller.uid);
    name.len() <= MAX_NAME_BYTES && user.is_none_or(|user| user.tools < MAX_TOOLS_PER_USER)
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
        tool: Arc::new(tool),
        replaces,
    }
}
