//! Bounds connections and buffered bodies, so that slow or silent clients cannot crowd out others.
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

/// How long a client may take over a request that the server does not know of yet.
const STALL_PATIENCE: Duration = Duration::from_secs(120);
/// A body this small is always taken, so that large ones cannot starve ordinary calls.
const FREE_BYTES: usize = 64 << 10;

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

#[derive(Default)]
struct PeerShare {
    connections: HashMap<u64, Arc<Activity>>,
    buffered: usize,
}

#[derive(Default)]
struct PeerTable {
    shares: HashMap<HttpPeer, PeerShare>,
    connections: usize,
    buffered: usize,
}

pub struct ConnectionLimits {
    table: Mutex<PeerTable>,
    next_id: AtomicU64,
    max_connections: usize,
    max_per_peer: usize,
    max_message_bytes: usize,
}

impl ConnectionLimits {
    pub fn new(settings: &HttpSettings, limits: Limits) -> Self {
        Self {
            table: Mutex::default(),
            next_id: AtomicU64::new(0),
            max_connections: settings.max_connections,
            max_per_peer: settings.max_connections_per_peer,
            max_message_bytes: limits.max_message_bytes,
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
        table
            .shares
            .entry(peer)
            .or_default()
            .connections
            .insert(id, activity.clone());
        table.connections += 1;
        Some(ConnectionPermit {
            limits: self.clone(),
            peer,
            id,
            activity,
        })
    }

    pub fn len(&self) -> usize {
        self.table.lock().connections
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
        let all = table
            .shares
            .values()
            .flat_map(|share| share.connections.values());
        all.filter(|activity| is_due(activity))
            .for_each(|due| due.dismissed.notify_one());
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

    fn tidy(&mut self, peer: HttpPeer) {
        let is_unused = |share: &PeerShare| share.connections.is_empty() && share.buffered == 0;
        if self.shares.get(&peer).is_some_and(is_unused) {
            self.shares.remove(&peer);
        }
    }
}

/// Counts one connection against the limits for as long as it lives.
pub struct ConnectionPermit {
    limits: Arc<ConnectionLimits>,
    id: u64,
    pub peer: HttpPeer,
    pub activity: Arc<Activity>,
}

impl ConnectionPermit {
    pub fn allowance(&self) -> Allowance {
        Allowance {
            limits: self.limits.clone(),
            peer: self.peer,
            charged: 0,
        }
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
        table.tidy(self.peer);
    }
}

/// The memory that one request's body takes.
pub struct Allowance {
    limits: Arc<ConnectionLimits>,
    peer: HttpPeer,
    charged: usize,
}

impl Allowance {
    /// A peer may have two messages of the largest size buffered, and all peers together eight.
    pub fn grow_to(&mut self, size: usize) -> bool {
        let more = size.saturating_sub(FREE_BYTES + self.charged);
        if more == 0 {
            return true;
        }
        let largest = self.limits.max_message_bytes;
        let table = &mut *self.limits.table.lock();
        let share = table.shares.entry(self.peer).or_default();
        let fits = share.buffered + more <= largest.saturating_mul(2)
            && table.buffered + more <= largest.saturating_mul(8);
        if fits {
            share.buffered += more;
            table.buffered += more;
            self.charged += more;
        }
        fits
    }

    /// Moves the charge to an allowance of its own.
    pub fn split_off(&mut self) -> Self {
        Self {
            limits: self.limits.clone(),
            peer: self.peer,
            charged: std::mem::take(&mut self.charged),
        }
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        if self.charged > 0 {
            let mut table = self.limits.table.lock();
            table.buffered -= self.charged;
            table.shares.entry(self.peer).or_default().buffered -= self.charged;
            table.tidy(self.peer);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert!(limits.table.lock().shares.is_empty() && limits.len() == 0);
    }

    #[test]
    fn large_bodies_share_a_budget_from_which_small_ones_are_free() {
        let limits = limits();
        let permit = limits.admit(HttpPeer::User(1)).unwrap();
        let [mut first, mut second, mut third] = [(); 3].map(|()| permit.allowance());
        assert!(first.grow_to(MEBIBYTE) && second.grow_to(MEBIBYTE));
        assert!(third.grow_to(FREE_BYTES) && !third.grow_to(MEBIBYTE));
        assert!(
            limits
                .admit(HttpPeer::User(2))
                .unwrap()
                .allowance()
                .grow_to(MEBIBYTE)
        );
        drop(first);
        assert!(third.grow_to(MEBIBYTE));
    }
}
