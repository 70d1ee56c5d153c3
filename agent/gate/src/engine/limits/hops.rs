//! Recognises a call that reaches us again after a hop, such as `mcp-remote`, or a `docker run -i`
//! whose two ends could not be joined.
//!
//! Two clients can send the same call, so that is not enough: the first call must still be
//! unanswered, and its server must be what feeds the second session. A call can be claimed once.

use std::collections::HashMap;
use std::sync::Arc;

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::policy::{Charge, Scope};
use mcpfence_link::message::Ask;
use parking_lot::Mutex;

use crate::engine::approvals::approver::Approver;
use crate::engine::open_session::OpenSession;
use crate::monitor::{MonitorClient, id_of, key_of};

/// The programs that hold a container's stdio. /proc keeps 15 bytes of a name.
const CONTAINER_SHIMS: [&str; 3] = ["containerd-shim", "conmon", "dockerd"];
/// With more identical calls than this under way, the later ones are paid for at each hop.
const MAX_ALIKE: usize = 256;

/// The charges and the approval that a call has from its earlier hops or attempts.
#[derive(Clone, Default)]
pub(crate) struct Paid {
    /// The number of its record there.
    pub seq: u64,
    /// The number of the record that was charged first.
    pub payment: Option<u64>,
    pub counters: Vec<(Scope, String)>,
    pub approval: Option<(String, Approver)>,
    /// It was followed into a container. That rests on names alone, so it is believed only once.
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
pub(crate) struct Hops(Mutex<HashMap<blake3::Hash, Vec<EarlierHop>>>);

/// An unanswered call, and the session that forwarded it.
#[derive(Clone)]
pub(crate) struct EarlierHop {
    pub session: Arc<OpenSession>,
    pub paid: Paid,
}

impl Hops {
    /// Lets one later hop claim what the call paid.
    pub(crate) fn offer(&self, call: blake3::Hash, from: &Arc<OpenSession>, paid: Paid) {
        let mut calls = self.0.lock();
        let alike = calls.entry(call).or_default();
        if alike.len() < MAX_ALIKE {
            let session = Arc::clone(from);
            alike.push(EarlierHop { session, paid });
        }
    }

    /// Finds the hop that a call came through, which no other call can then claim.
    pub(crate) fn claim(
        &self,
        call: blake3::Hash,
        bytes: blake3::Hash,
        at: &OpenSession,
        monitor: &MonitorClient,
    ) -> Option<EarlierHop> {
        let mut alike = self.0.lock().get(&call)?.clone();
        alike.retain(|hop| hop.session.info.caller.process != at.info.caller.process);
        for mut hop in alike {
            let enters_container = !hop.paid.entered_container
                && hop.paid.bytes == Some(bytes)
                && runs_container(&hop.session.info, &at.info);
            if (enters_container || feeds(&hop.session, at, monitor))
                && self.remove(call, hop.paid.seq).is_some()
            {
                hop.paid.entered_container |= enters_container;
                return Some(hop);
            }
        }
        None
    }

    pub(crate) fn remove(&self, call: blake3::Hash, seq: u64) -> Option<EarlierHop> {
        let mut calls = self.0.lock();
        let alike = calls.get_mut(&call)?;
        let hop = alike.remove(alike.iter().position(|hop| hop.paid.seq == seq)?);
        if alike.is_empty() {
            calls.remove(&call);
        }
        Some(hop)
    }
}

/// Whether the first session's server is the second one's client, started it, or is connected to it.
fn feeds(first: &OpenSession, second: &OpenSession, monitor: &MonitorClient) -> bool {
    let (Some(server), Some(client)) = (first.info.server_process, second.info.caller.process)
    else {
        return false;
    };
    client == server
        || second
            .client_lineage
            .get_or_init(|| related(monitor, &Ask::Ancestors(key_of(client))))
            .contains(&server)
        || first
            .server_peers
            .get_or_init(|| related(monitor, &Ask::SocketPeers(key_of(server))))
            .contains(&client)
}

fn related(monitor: &MonitorClient, ask: &Ask) -> Vec<ProcessId> {
    monitor.ask::<Vec<_>>(ask).into_iter().map(id_of).collect()
}

/// Whether the first session's server may be the container whose stdio the second one's client holds.
fn runs_container(first: &SessionInfo, second: &SessionInfo) -> bool {
    let shim = &second.caller;
    first.server.as_str().starts_with("oci:")
        && first.attachment.is_none()
        && first.started <= second.started
        && (shim.uid == Some(0) || shim.uid == first.caller.uid)
        && shim
            .command
            .as_deref()
            .is_some_and(|name| CONTAINER_SHIMS.iter().any(|shim| name.starts_with(shim)))
}
