//! Relays the connections of HTTP servers, and judges the requests that are MCP.
//!
//! Each client connection has at most one connection to the server, so that either side sees the
//! other open, idle and close as it would without us.

mod body;
mod classify;
mod coding;
mod connection;
mod doubt;
mod exchange;
mod host;
mod identify;
mod listener;
mod origin;
mod other;
mod reply;
mod roster;
mod saved;
mod session;
mod sort;
mod stream;
mod tap;
mod tunnel;
mod upstream;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mcpfence_core::judge::Judges;
use mcpfence_core::wire::Limits;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::watch;

pub use super::Server;
pub use connection::Start;
pub use host::{Dialer, Host, ListenerId};
use listener::Listener;
use roster::Roster;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How long calls under way may take to end when the daemon stops.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The `[http]` section of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Find servers on other ports by their traffic.
    pub discover: bool,
    /// Listeners on these ports are governed from the start, for every peer.
    pub ports: Vec<std::num::NonZeroU16>,
    pub max_connections: usize,
    /// A peer is a local user or a remote address.
    pub max_connections_per_peer: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            discover: true,
            ports: Vec::new(),
            max_connections: 4096,
            max_connections_per_peer: 1024,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), &'static str> {
        match self.max_connections.min(self.max_connections_per_peer) {
            0 => Err("[http] max_connections and max_connections_per_peer must be above zero"),
            _ => Ok(()),
        }
    }
}

pub struct Relay {
    host: Arc<dyn Host>,
    judges: Arc<dyn Judges>,
    limits: Limits,
    /// Those that the configuration names.
    ports: Vec<std::num::NonZeroU16>,
    roster: Arc<Roster>,
    listeners: Mutex<HashMap<ListenerId, Arc<Listener>>>,
    saved_at: PathBuf,
    runtime: Handle,
    opened: OnceLock<Result<(), String>>,
    stopping: watch::Sender<bool>,
    /// Wakes the streams that can carry `notifications/tools/list_changed`.
    list_reviews: watch::Sender<()>,
}

impl Relay {
    /// Call this inside a runtime.
    pub fn new(
        host: Arc<dyn Host>,
        judges: Arc<dyn Judges>,
        settings: &Settings,
        limits: Limits,
        saved_at: PathBuf,
    ) -> Arc<Self> {
        Arc::new(Self {
            host,
            judges,
            limits,
            ports: settings.ports.clone(),
            roster: Arc::new(Roster::new(settings, limits)),
            listeners: Mutex::default(),
            saved_at,
            runtime: Handle::current(),
            opened: OnceLock::new(),
            stopping: watch::Sender::new(false),
            list_reviews: watch::Sender::new(()),
        })
    }

    /// Gets ready to relay, the first time that it is called. A host with no HTTP server is spared it.
    pub fn open(self: &Arc<Self>) -> anyhow::Result<()> {
        let open = || {
            let _context = self.runtime.enter();
            for door in self.host.open_doors()? {
                door.set_nonblocking(true)?;
                tokio::spawn(self.clone().accept(TcpListener::from_std(door)?));
            }
            tokio::spawn(self.clone().keep_sweeping());
            anyhow::Ok(())
        };
        let opened = self
            .opened
            .get_or_init(|| open().map_err(|error| format!("{error:#}")));
        opened.clone().map_err(anyhow::Error::msg)
    }

    /// Serves a connection that was taken from its server. `client` must not block.
    pub fn adopt(self: &Arc<Self>, client: std::net::TcpStream, peer: SocketAddr, start: Start) {
        let _context = self.runtime.enter();
        let opened = tokio::net::TcpStream::from_std(client)
            .and_then(|client| connection::open(self, client, peer, start));
        if let Err(error) = opened {
            tracing::debug!(%error, "dropped a connection that was taken from its server");
        }
    }

    /// Lets calls under way end, closes every connection, and saves the sessions.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        self.roster.drain(DRAIN_PATIENCE).await;
        self.save_with_sessions().await;
    }

    /// Tells each client whose list of tools is out of date.
    pub fn review_lists(&self) {
        self.list_reviews.send_replace(());
    }

    pub fn connection_count(&self) -> usize {
        self.roster.len()
    }

    async fn accept(self: Arc<Self>, door: TcpListener) {
        loop {
            match door.accept().await {
                Ok((client, peer)) => drop(connection::open(&self, client, peer, Start::Steered)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    // Out of descriptors, most likely, which trying again at once will not cure.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// Ends what has outlived its listener, its client or its welcome.
    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.roster.close_stalled();
            self.listeners.lock().retain(|&id, listener| {
                self.end_trial_if_due(listener);
                listener.sessions.end_stale(&*self.host);
                self.host.listener_at(listener.address) == Some(id)
            });
        }
    }
}
