//! Bounds connections and their memory, so that slow or silent clients cannot crowd out others.
//!
//! A full table makes room by closing a connection that waits on its client. A timeout alone
//! would let a flood fill the table for as long as it lasts.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use mcpfence_core::wire::Limits;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::settings::HttpSettings;
use crate::relay::budget::{MemoryBudget, MemoryCharge, WORKING_COPIES};

/// How long a client may take over a request that the server does not know of yet.
const STALL_PATIENCE: Duration = Duration::from_secs(120);
/// The budgets of memory, as multiples of the largest message.
const MESSAGES_PER_PEER: usize = 4;
const MESSAGES_IN_ALL: usize = 8;

/// Whom caps apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HttpPeer {
    User(u32),
    Address(IpAddr),
}

/// What a connection is doing.
pub struct Activity {
    /// The server has the whole of the current request.
    pub request_sent: AtomicBool,
    pub responding: AtomicBool,
    /// The response is a stream that no call waits on, and may never end.
    pub listening: AtomicBool,
    /// The server has seen the connection or its current request, and can time it out itself.
    pub server_knows: AtomicBool,
    /// When the current request, or the wait for the next, began.
    pub since: Mutex<Instant>,
    pub dismissed: Notify,
}

impl Activity {
    fn waits_on_client(&self) -> bool {
        !(self.request_sent.load(Relaxed) && self.responding.load(Relaxed))
    }
}

struct PeerShare {
    connections: HashMap<u64, Arc<Activity>>,
    memory: Arc<MemoryBudget>,
}

#[derive(Default)]
struct PeerTable {
    shares: HashMap<HttpPeer, PeerShare>,
    connections: usize,
}

pub struct ConnectionLimits {
    table: Mutex<PeerTable>,
    next_id: AtomicU64,
    max_connections: usize,
    max_per_peer: usize,
    max_message_bytes: usize,
    memory: Arc<MemoryBudget>,
}

impl ConnectionLimits {
    pub fn new(settings: &HttpSettings, limits: Limits) -> Self {
        Self {
            table: Mutex::default(),
            next_id: AtomicU64::new(0),
            max_connections: settings.max_connections,
            max_per_peer: settings.max_connections_per_peer,
            max_message_bytes: limits.max_message_bytes,
            memory: budget(MESSAGES_IN_ALL, limits.max_message_bytes),
        }
    }

    /// `None` if the peer has its fill of connections that all wait on the server.
    pub fn admit(self: &Arc<Self>, peer: HttpPeer) -> Option<ConnectionPermit> {
        let mut table = self.table.lock();
        let own = table
            .shares
            .get(&peer)
            .map_or(0, |share| share.connections.len());
        if own >= self.max_per_peer {
            table.evict(peer, false)?;
        } else if table.connections >= self.max_connections {
            let sizes = table
                .shares
                .iter()
                .map(|(peer, share)| (share.connections.len(), *peer));
            let (most, heaviest) = sizes.max_by_key(|(size, _)| *size)?;
            table.evict(heaviest, most > own + 1)?;
        }
        let activity = Arc::new(Activity {
            request_sent: false.into(),
            responding: false.into(),
            listening: false.into(),
            server_knows: false.into(),
            since: Instant::now().into(),
            dismissed: Notify::new(),
        });
        let id = self.next_id.fetch_add(1, Relaxed);
        let share = table.shares.entry(peer).or_insert_with(|| PeerShare {
            connections: HashMap::new(),
            memory: budget(MESSAGES_PER_PEER, self.max_message_bytes),
        });
        share.connections.insert(id, activity.clone());
        let memory = share.memory.clone();
        table.connections += 1;
        Some(ConnectionPermit {
            limits: self.clone(),
            memory,
            peer,
            id,
            activity,
        })
    }

    pub fn len(&self) -> usize {
        self.table.lock().connections
    }

    /// Forgets the peers that have no connection left, and no memory that a worker still holds.
    pub fn forget_idle_peers(&self) {
        let shares = &mut self.table.lock().shares;
        shares.retain(|_, share| Arc::strong_count(&share.memory) > 1);
    }

    pub fn close_stalled(&self) {
        self.dismiss(|activity| {
            activity.waits_on_client()
                && !activity.server_knows.load(Relaxed)
                && activity.since.lock().elapsed() > STALL_PATIENCE
        });
    }

    /// Closes endless streams at once, silent connections soon, and all else after `patience`.
    pub async fn drain(&self, patience: Duration) {
        let start = Instant::now();
        while self.len() > 0 && start.elapsed() < 2 * patience {
            self.dismiss(|activity| {
                let allowed = if activity.responding.load(Relaxed) {
                    patience
                } else {
                    patience / 16
                };
                activity.listening.load(Relaxed) || start.elapsed() > allowed
            });
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    fn dismiss(&self, is_due: impl Fn(&Activity) -> bool) {
        let table = self.table.lock();
        for share in table.shares.values() {
            for activity in share.connections.values() {
                if is_due(activity) {
                    activity.dismissed.notify_one();
                }
            }
        }
    }
}

impl PeerTable {
    fn evict(&mut self, peer: HttpPeer, even_if_busy: bool) -> Option<()> {
        let connections = &mut self.shares.get_mut(&peer)?.connections;
        let (&id, _) = connections
            .iter()
            .filter(|(_, activity)| even_if_busy || activity.waits_on_client())
            .min_by_key(|(_, activity)| (!activity.waits_on_client(), *activity.since.lock()))?;
        connections.remove(&id)?.dismissed.notify_one();
        self.connections -= 1;
        Some(())
    }
}

fn budget(messages: usize, max_message_bytes: usize) -> Arc<MemoryBudget> {
    MemoryBudget::new(
        max_message_bytes.saturating_mul(messages),
        max_message_bytes.saturating_mul(WORKING_COPIES),
    )
}

/// Counts one connection against the limits for as long as it lives.
pub struct ConnectionPermit {
    limits: Arc<ConnectionLimits>,
    id: u64,
    memory: Arc<MemoryBudget>,
    pub peer: HttpPeer,
    pub activity: Arc<Activity>,
}

impl ConnectionPermit {
    /// For one body, against the budgets of its peer and of all peers.
    pub fn new_charge(&self, patience: Duration) -> MemoryCharge {
        MemoryCharge::new(&self.memory, Some(&self.limits.memory), patience)
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut table = self.limits.table.lock();
        let share = table.shares.get_mut(&self.peer);
        if share
            .and_then(|share| share.connections.remove(&self.id))
            .is_some()
        {
            table.connections -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::relay::budget::{FREE_MESSAGE_BYTES, MemoryGrant, MemoryUse};

    const MEBIBYTE: usize = 1 << 20;

    fn limits() -> Arc<ConnectionLimits> {
        let settings = HttpSettings {
            max_connections: 4,
            max_connections_per_peer: 3,
            ..HttpSettings::default()
        };
        Arc::new(ConnectionLimits::new(
            &settings,
            Limits {
                max_message_bytes: MEBIBYTE,
                ..Limits::default()
            },
        ))
    }

    fn busy(limits: &Arc<ConnectionLimits>, uid: u32) -> Option<ConnectionPermit> {
        let permit = limits.admit(HttpPeer::User(uid))?;
        permit.activity.request_sent.store(true, Relaxed);
        permit.activity.responding.store(true, Relaxed);
        Some(permit)
    }

    #[test]
    fn a_peer_at_its_cap_loses_an_idle_connection_but_never_a_busy_one() {
        let limits = limits();
        let _kept = [
            busy(&limits, 1),
            limits.admit(HttpPeer::User(1)),
            busy(&limits, 1),
        ];
        let newest = busy(&limits, 1);
        assert!(newest.is_some() && busy(&limits, 1).is_none());
        assert_eq!(limits.len(), 3);
    }

    #[test]
    fn a_full_table_takes_from_the_heaviest_peer() {
        let limits = limits();
        let kept = [1, 1, 1, 2, 3, 4].map(|uid| busy(&limits, uid).unwrap());
        assert!(busy(&limits, 4).is_none());
        drop(kept);
        limits.forget_idle_peers();
        assert!(limits.table.lock().shares.is_empty() && limits.len() == 0);
    }

    #[test]
    fn large_bodies_share_a_budget_from_which_small_ones_are_free() {
        let limits = limits();
        let permits = [1, 1, 2].map(|uid| limits.admit(HttpPeer::User(uid)).unwrap());
        let [mut first, mut second, mut of_other_peer] = permits
            .each_ref()
            .map(|permit| permit.new_charge(Duration::MAX));
        assert!(grows_to(&mut first, MEBIBYTE));
        assert!(grows_to(&mut second, FREE_MESSAGE_BYTES) && !grows_to(&mut second, MEBIBYTE));
        assert!(grows_to(&mut of_other_peer, MEBIBYTE));
        drop(first);
        assert!(grows_to(&mut second, MEBIBYTE));
    }

    fn grows_to(charge: &mut MemoryCharge, message: usize) -> bool {
        charge.update(MemoryUse {
            message,
            buffers: 0,
        }) == MemoryGrant::Granted
    }
}
