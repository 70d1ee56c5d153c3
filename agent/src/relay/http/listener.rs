//! What we have learnt of one listening socket.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{Caller, Miss, MissReason, SessionInfo, Transport};
use mcpfence_ebpf::http::route;
use parking_lot::Mutex;

use super::origin::Origins;
use super::session::Sessions;
use super::{ListenerId, Relay, Server};

/// Past this, a further endpoint is known by each request's headers and body alone.
const MAX_ENDPOINTS: usize = 32;

/// A client that has just said hello sends its next request well within this.
const TRIAL: Duration = Duration::from_secs(60);

pub struct Listener {
    pub id: ListenerId,
    /// One of the addresses at which it is reached.
    pub address: SocketAddr,
    pub server: Server,
    pub sessions: Sessions,
    pub origins: Origins,
    /// The routes on which it has answered in MCP.
    pub endpoints: Mutex<Vec<u64>>,
    /// When it was steered without having answered in MCP.
    on_trial_since: Mutex<Option<Instant>>,
    reported: Mutex<Vec<&'static str>>,
}

impl Listener {
    pub fn new(id: ListenerId, address: SocketAddr, server: Server) -> Self {
        Self {
            id,
            address,
            server,
            sessions: Sessions::default(),
            origins: Origins::default(),
            endpoints: Mutex::default(),
            on_trial_since: Mutex::default(),
            reported: Mutex::default(),
        }
    }

    pub fn speaks_mcp(&self) -> bool {
        !self.endpoints.lock().is_empty()
    }

    pub fn has_endpoint(&self, route: u64) -> bool {
        self.endpoints.lock().contains(&route)
    }

    /// Whether it has answered in MCP at this path, or at one that a router may take it for.
    pub fn is_endpoint(&self, path: &str) -> bool {
        let has_path = |path: &str| self.has_endpoint(route(b"POST", path.as_bytes()));
        if has_path(path) {
            return true;
        }
        let plain = super::classify::plain_path(path);
        has_path(&plain) || has_path(&format!("{plain}/"))
    }
}

impl Relay {
    /// Those that have answered in MCP, each as an address and a server.
    pub fn governed_listeners(&self) -> Vec<String> {
        let listeners = self.listeners.lock();
        let governed = listeners.values().filter(|listener| listener.speaks_mcp());
        let mut names: Vec<_> = governed
            .map(|it| format!("{} {}", it.address, it.server.name))
            .collect();
        names.sort();
        names
    }

    pub fn knows(&self, id: ListenerId) -> bool {
        self.listeners.lock().contains_key(&id)
    }

    pub fn has_answered_in_mcp(&self, id: ListenerId) -> bool {
        self.listeners
            .lock()
            .get(&id)
            .is_some_and(|listener| listener.speaks_mcp())
    }

    /// Steers a listener that cannot be held, until it has had time to answer in MCP.
    pub fn steer_on_trial(&self, id: ListenerId) {
        if let Some(listener) = self.listeners.lock().get(&id) {
            *listener.on_trial_since.lock() = Some(Instant::now());
            self.host.steer(id, true);
        }
    }

    pub(super) fn end_trial_if_due(&self, listener: &Listener) {
        let ended = listener
            .on_trial_since
            .lock()
            .take_if(|since| since.elapsed() > TRIAL);
        if ended.is_some() && !listener.speaks_mcp() {
            self.host.steer(listener.id, false);
        }
    }

    /// Says who listens, unless that is known.
    pub fn introduce(&self, id: ListenerId, address: SocketAddr, server: Server) {
        self.known_or_new(id, address, server);
    }

    fn known_or_new(&self, id: ListenerId, address: SocketAddr, server: Server) -> Arc<Listener> {
        let new = || Arc::new(Listener::new(id, address, server));
        self.listeners.lock().entry(id).or_insert_with(new).clone()
    }

    pub(super) async fn listener(
        &self,
        id: ListenerId,
        address: SocketAddr,
    ) -> Option<Arc<Listener>> {
        if let Some(known) = self.listeners.lock().get(&id) {
            return Some(known.clone());
        }
        let host = self.host.clone();
        let server = tokio::task::spawn_blocking(move || host.server_at(address))
            .await
            .ok()??;
        Some(self.known_or_new(id, address, server))
    }

    /// The server has answered in MCP, so from now on all its connections come through us.
    pub(super) fn confirm(&self, listener: &Listener, route: u64, session: &SessionInfo) {
        let mut endpoints = listener.endpoints.lock();
        if endpoints.contains(&route) || endpoints.len() >= MAX_ENDPOINTS {
            return;
        }
        endpoints.push(route);
        if endpoints.len() == 1 {
            drop(endpoints);
            self.judges.answered(session);
            self.host.steer(listener.id, true);
            tracing::info!(server = %listener.server.name, address = %listener.address, "governing an HTTP server");
            self.save();
        }
    }

    /// Records, once for each listener, that traffic of this kind passes unread.
    pub(super) fn report_unreadable(&self, listener: &Listener, what: &'static str) {
        let mut reported = listener.reported.lock();
        if reported.contains(&what) {
            return;
        }
        reported.push(what);
        self.judges.missed(Miss {
            reason: MissReason::Unreadable,
            transport: Transport::Http,
            server: Some(listener.server.name.clone()),
            server_process: listener.server.process,
            caller: Caller::default(),
            killed: false,
            detail: format!("{what} on port {} passes unread", listener.address.port()),
        });
    }
}
