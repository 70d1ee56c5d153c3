//! Recognises a call that reaches us again after a hop, such as `docker run -i` or `mcp-remote`.
//!
//! Two clients can send the same call, so that is not enough: the first call must still be
//! unanswered, and its server must be what feeds the second session. Each call vouches once.

use std::collections::HashMap;
use std::sync::Arc;

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::policy::{Charge, Scope};
use parking_lot::Mutex;

use crate::engine::approvals::approver::Approver;
use crate::engine::host::process;
use crate::engine::open_session::OpenSession;

/// The programs that hold a container's stdio. /proc keeps 15 bytes of a name.
const CONTAINER_SHIMS: [&str; 3] = ["containerd-shim", "conmon", "dockerd"];
/// With more identical calls than this under way, the later ones vouch for nothing.
const MAX_ALIKE: usize = 256;

/// What was settled for a call at its earlier hops.
#[derive(Clone, Default)]
pub(crate) struct Paid {
    /// The number of its record there.
    pub seq: u64,
    /// The number of the record that was charged first.
    pub payment: Option<u64>,
    pub counters: Vec<(Scope, String)>,
    pub approval: Option<(String, Approver)>,
    /// That tie rests on names alone, so a call may use it once.
    pub entered_container: bool,
    /// Of its bytes there, which a container's engine does not change.
    pub bytes: Option<blake3::Hash>,
    /// How often it was sent back unrun, and repeated for free.
    pub repeats: u8,
}

impl Paid {
    pub(crate) fn covers(&self, charge: &Charge<'_>) -> bool {
        let mut counters = self.counters.iter();
        counters.any(|(scope, key)| *scope == charge.counter.scope && *key == charge.key)
    }
}

/// The forwarded calls that were charged or approved, by the hash of their content.
#[derive(Default)]
pub(crate) struct Hops(Mutex<HashMap<blake3::Hash, Vec<Flight>>>);

type Flight = (Arc<OpenSession>, Paid);

impl Hops {
    pub(crate) fn depart(&self, call: blake3::Hash, from: &Arc<OpenSession>, paid: Paid) {
        let mut flights = self.0.lock();
        let alike = flights.entry(call).or_default();
        if alike.len() < MAX_ALIKE {
            alike.push((Arc::clone(from), paid));
        }
    }

    /// The session that the call came from, and what it paid there.
    pub(crate) fn arrive(
        &self,
        call: blake3::Hash,
        bytes: blake3::Hash,
        at: &OpenSession,
    ) -> Option<Flight> {
        let mut alike = self.0.lock().get(&call)?.clone();
        alike.retain(|(from, _)| from.info.caller.process != at.info.caller.process);
        for (from, paid) in alike {
            let enters = !paid.entered_container
                && paid.bytes == Some(bytes)
                && runs_container(&from.info, &at.info);
            if (enters || feeds(&from, at))
                && let Some(mut paid) = self.remove(call, paid.seq)
            {
                paid.entered_container |= enters;
                return Some((from, paid));
            }
        }
        None
    }

    pub(crate) fn remove(&self, call: blake3::Hash, seq: u64) -> Option<Paid> {
        let mut flights = self.0.lock();
        let alike = flights.get_mut(&call)?;
        let (_, paid) = alike.remove(alike.iter().position(|(_, paid)| paid.seq == seq)?);
        if alike.is_empty() {
            flights.remove(&call);
        }
        Some(paid)
    }
}

/// Whether the first session's server is the second one's client, started it, or is connected to it.
fn feeds(first: &OpenSession, second: &OpenSession) -> bool {
    let (Some(server), Some(client)) = (first.info.server_process, second.info.caller.process)
    else {
        return false;
    };
    second
        .client_lineage
        .get_or_init(|| process::lineage(client))
        .contains(&server)
        || first
            .server_peers
            .get_or_init(|| process::socket_peers(server))
            .contains(&client)
}

/// Whether the first session's server may be the container whose stdio the second one's client holds.
fn runs_container(first: &SessionInfo, second: &SessionInfo) -> bool {
    let shim = &second.caller;
    first.server.as_str().starts_with("oci:")
        && first.started <= second.started
        && (shim.uid == Some(0) || shim.uid == first.caller.uid)
        && shim
            .command
            .as_deref()
            .is_some_and(|name| CONTAINER_SHIMS.iter().any(|shim| name.starts_with(shim)))
}
