//! Bounds the number of servers that are remembered for one user.
//!
//! Past 256, a server with no open session is forgotten: one with no definitions, else one unused
//! for 30 days, else the newest. While any policy file has `pin`, servers with definitions stay,
//! unless the user also has 18,000 tools and the server has been unused for 30 days.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::{Definition, Policy};
use mcpfence_core::record::{Event, StateLoss};

use super::inventory::{Inventory, InventoryEntry, Server, UserInventory};
use super::pins::MAX_TOOLS_PER_USER;
use crate::engine::shared::Shared;
use crate::engine::store::state_log::State;

/// Open servers and pinned ones stay beyond this. Sessions and tools have bounds of their own.
const MAX_SERVERS_PER_USER: usize = 256;
const NEARLY_FULL_TOOLS: usize = MAX_TOOLS_PER_USER / 10 * 9;
const DISUSED_AFTER: SignedDuration = SignedDuration::from_hours(30 * 24);

impl Shared {
    /// Forgets servers of this user, other than `newcomer`, while there are too many.
    pub(crate) fn evict_servers(&self, uid: Option<u32>, newcomer: &ServerName) {
        // Its tools are counted and freed here, outside the lock.
        while let Some((server, evicted)) = self.evict_one(uid, newcomer) {
            let pins = pins(&evicted).count();
            if pins > 0 {
                let user = uid.map_or("an unknown user".into(), |uid| format!("uid {uid}"));
                let server = if server.may_hold_secret() {
                    "a server"
                } else {
                    server.as_str()
                };
                self.record(Event::StateLoss(StateLoss {
                    file: Inventory::FILE.into(),
                    reason: format!(
                        "{user} has too many servers, so {server} was forgotten; accepted definitions lost: {pins}"
                    ),
                    copy: None,
                }));
            }
        }
    }

    /// Gives the server that was forgotten.
    fn evict_one(&self, uid: Option<u32>, newcomer: &ServerName) -> Option<(ServerName, Server)> {
        let mut inventory = self.inventory.lock();
        let user = inventory.users.get(&uid)?;
        if user.servers.size() <= MAX_SERVERS_PER_USER {
            return None;
        }
        let mut spared = HashSet::from([newcomer.clone()]);
        for open in self.sessions.lock().values() {
            if open.info.caller.uid == uid {
                spared.extend(open.info.names());
            }
        }
        // Any file counts, since which ones apply to a server can differ between its sessions.
        let keeps_pins = self.policy.current().policies().any(Policy::pins);
        let (name, server) = least_needed(user, &spared, keeps_pins, Timestamp::now())?;
        let evicted = (name.clone(), server.clone());
        let server = name.clone();
        inventory.commit([InventoryEntry::Dropped { uid, server }]);
        Some(evicted)
    }
}

/// First those that hold no pin, then disused ones, then the newest, so that a flood of
/// new servers cannot push out an established one.
fn least_needed<'a>(
    user: &'a UserInventory,
    spared: &HashSet<ServerName>,
    keeps_pins: bool,
    now: Timestamp,
) -> Option<(&'a ServerName, &'a Server)> {
    let mut candidates = Vec::new();
    for (name, server) in &user.servers {
        let has_pins = pins(server).next().is_some();
        let is_used = now.duration_since(server.sighting.last_seen) < DISUSED_AFTER;
        // With no room for tools, `pin` would hide every new one for ever.
        let must_make_room = !is_used && user.tools >= NEARLY_FULL_TOOLS;
        let is_protected = has_pins && keeps_pins && !must_make_room;
        if !is_protected && !spared.contains(name) {
            let rank = (has_pins, is_used, Reverse(server.sighting.first_seen));
            candidates.push((rank, name, server));
        }
    }
    let (_, name, server) = candidates.into_iter().min_by_key(|(rank, ..)| *rank)?;
    Some((name, server))
}

fn pins(server: &Server) -> impl Iterator<Item = &Definition> {
    server.tools.values().flat_map(|tool| &tool.accepted)
}
