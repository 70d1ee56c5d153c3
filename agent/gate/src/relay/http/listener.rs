//! What we have learnt of the listening sockets of servers.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mcpfence_core::identity::{Caller, Miss, MissReason, SessionInfo, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_core::wire::Limits;
use mcpfence_link::http::{ListenerId, route};
use mcpfence_link::message::Ask;
use mcpfence_link::process::ProcessFacts;
use parking_lot::Mutex;

use super::classify::plain_path;
use super::hosted::is_hosted;
use super::origins::KnownOrigins;
use super::saved::{self, SavedListener, SavedSession};
use super::session::{HttpSession, HttpSessions};
use crate::identify::Identifier;
use crate::relay::server::NamedServer;

/// Past this, a further endpoint is known by each request's headers and body alone.
const MAX_ENDPOINTS: usize = 32;

/// A client that has just said hello sends its next request well within this.
const TRIAL: Duration = Duration::from_secs(60);

pub struct ServerListener {
    pub id: ListenerId,
    /// One of the addresses at which it is reached.
    pub address: SocketAddr,
    /// Asked for once.
    pub bound_to: OnceLock<Option<SocketAddr>>,
    pub server: NamedServer,
    pub sessions: HttpSessions,
    pub origins: KnownOrigins,
    /// The routes on which it has answered in MCP.
    pub endpoints: Mutex<Vec<u64>>,
    /// When it was steered without having answered in MCP.
    on_trial_since: Mutex<Option<Instant>>,
    reported: Mutex<Vec<&'static str>>,
}

impl ServerListener {
    pub fn new(id: ListenerId, address: SocketAddr, server: NamedServer) -> Self {
        Self {
            id,
            address,
            bound_to: OnceLock::new(),
            server,
            sessions: HttpSessions::default(),
            origins: KnownOrigins::default(),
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
        let plain = plain_path(path);
        has_path(&plain) || has_path(&format!("{plain}/"))
    }
}

pub struct ListenerTable {
    identifier: Arc<Identifier>,
    judges: Arc<dyn Judges>,
    listeners: Mutex<HashMap<ListenerId, Arc<ServerListener>>>,
    saved_at: PathBuf,
}

impl ListenerTable {
    pub fn new(identifier: Arc<Identifier>, judges: Arc<dyn Judges>, saved_at: PathBuf) -> Self {
        Self {
            identifier,
            judges,
            listeners: Mutex::default(),
            saved_at,
        }
    }

    /// Those that have answered in MCP, each as an address and a server.
    pub fn governed(&self) -> Vec<String> {
        let listeners = self.listeners.lock();
        let governed = listeners
            .values()
            .filter(|it| it.speaks_mcp() && !is_hosted(it.id));
        let mut names: Vec<_> = governed
            .map(|it| format!("{} {}", it.address, it.server.name))
            .collect();
        names.sort();
        names
    }

    /// Holds the listener no more for requests to this route, which is not MCP.
    pub fn ignore(&self, id: ListenerId, route: u64) {
        if !is_hosted(id) {
            self.identifier.monitor.ask::<()>(&Ask::Ignore(id, route));
        }
    }

    fn steer(&self, id: ListenerId, is_steered: bool) {
        self.identifier
            .monitor
            .ask::<()>(&Ask::Steer(id, is_steered));
    }

    fn live(&self) -> io::Result<Vec<ListenerId>> {
        self.identifier.monitor.try_ask(&Ask::Listeners)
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
            self.steer(id, true);
        }
    }

    fn end_trial_if_due(&self, listener: &ServerListener) {
        let ended = listener
            .on_trial_since
            .lock()
            .take_if(|since| since.elapsed() > TRIAL);
        if ended.is_some() && !listener.speaks_mcp() {
            self.steer(listener.id, false);
        }
    }

    /// Says who listens, unless that is known.
    pub fn introduce(&self, id: ListenerId, address: SocketAddr, server: NamedServer) {
        self.known_or_new(id, address, server);
    }

    pub fn known_or_new(
        &self,
        id: ListenerId,
        address: SocketAddr,
        server: NamedServer,
    ) -> Arc<ServerListener> {
        let new = || Arc::new(ServerListener::new(id, address, server));
        self.listeners.lock().entry(id).or_insert_with(new).clone()
    }

    pub async fn find(&self, id: ListenerId, address: SocketAddr) -> Option<Arc<ServerListener>> {
        if let Some(known) = self.listeners.lock().get(&id) {
            return Some(known.clone());
        }
        let identifier = self.identifier.clone();
        let server = tokio::task::spawn_blocking(move || server_of(&identifier, id, address))
            .await
            .ok()??;
        Some(self.known_or_new(id, address, server))
    }

    /// The server has answered in MCP, so from now on all its connections come through us.
    pub fn confirm(&self, listener: &ServerListener, route: u64, session: &SessionInfo) {
        let mut endpoints = listener.endpoints.lock();
        if endpoints.contains(&route) || endpoints.len() >= MAX_ENDPOINTS {
            return;
        }
        endpoints.push(route);
        if endpoints.len() == 1 {
            drop(endpoints);
            self.judges.answered(session);
            self.steer(listener.id, true);
            tracing::info!(server = %listener.server.name, address = %listener.address, "governing an HTTP server");
            self.save();
        }
    }

    /// Records, once for each listener, that traffic of this kind passes unread.
    pub fn report_unreadable(&self, listener: &ServerListener, what: &'static str) {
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

    /// Ends the sessions that are stale, and forgets the listeners that have closed.
    pub fn sweep(&self) {
        // Those that come while we ask are not in the answer.
        let known: Vec<_> = self.listeners.lock().values().cloned().collect();
        if known.is_empty() {
            return;
        }
        let Ok(live) = self.live() else {
            return;
        };
        for listener in known {
            self.end_trial_if_due(&listener);
            listener.sessions.end_stale();
            if !live.contains(&listener.id) && !is_hosted(listener.id) {
                self.listeners.lock().remove(&listener.id);
            }
        }
    }

    /// Governs again the listeners and sessions that the last daemon left. Returns whether there
    /// are any.
    pub fn restore(&self, limits: Limits) -> bool {
        let listeners = saved::read(&self.saved_at);
        let live = self.live().unwrap_or_default();
        // A listener that the last gate steered on trial has no timer left to end that.
        for &id in &live {
            if !listeners
                .iter()
                .flatten()
                .any(|old| old.id == id && !old.endpoints.is_empty())
            {
                self.steer(id, false);
            }
        }
        let Some(listeners) = listeners else {
            return false;
        };
        for mut old in listeners {
            // This also has the monitor offer the process. Version 0.1.0 saved no instance.
            if let Some(server) = server_of(&self.identifier, old.id, old.address)
                && old.server.instance.is_none()
            {
                old.server = server;
            }
            let listener = ServerListener::new(old.id, old.address, old.server);
            for SavedSession {
                key,
                peer,
                mut info,
            } in old.sessions
            {
                listener.server.describe(&mut info);
                let judge = self.judges.resume(info.clone());
                let session = HttpSession::new(info, peer, judge, limits);
                listener.sessions.insert(key, Arc::new(session));
            }
            // Otherwise it is dropped here, which records the end of its sessions.
            if live.contains(&old.id) || is_hosted(old.id) {
                if !old.endpoints.is_empty() {
                    self.steer(old.id, true);
                }
                *listener.endpoints.lock() = old.endpoints;
                self.listeners.lock().insert(old.id, Arc::new(listener));
            }
        }
        // A session must not be resumed twice.
        self.save();
        !self.listeners.lock().is_empty()
    }

    /// Saves the listeners alone, which is what survives a crash.
    fn save(&self) {
        let listeners = self
            .listeners
            .lock()
            .values()
            .map(|known| describe(known))
            .collect();
        saved::write(&self.saved_at, listeners);
    }

    pub async fn save_with_sessions(&self) {
        let known: Vec<_> = self.listeners.lock().values().cloned().collect();
        let mut listeners = Vec::new();
        for listener in &known {
            let mut saved = describe(listener);
            for (key, session) in listener.sessions.take_all() {
                session.suspend().await;
                let peer = session.peer;
                let info = session.info.clone();
                saved.sessions.push(SavedSession { key, peer, info });
            }
            listeners.push(saved);
        }
        if !listeners.is_empty() {
            saved::write(&self.saved_at, listeners);
        }
    }
}

fn describe(listener: &ServerListener) -> SavedListener {
    SavedListener {
        id: listener.id,
        address: listener.address,
        server: listener.server.clone(),
        endpoints: listener.endpoints.lock().clone(),
        sessions: Vec::new(),
    }
}

/// `None` if it must not be relayed to.
fn server_of(identifier: &Identifier, id: ListenerId, address: SocketAddr) -> Option<NamedServer> {
    let process: Option<Option<ProcessFacts>> = identifier.monitor.ask(&Ask::Server(id));
    Some(match process? {
        Some(process) => identifier.http_server(&process),
        None => NamedServer::named(&format!("url:localhost:{}", address.port())),
    })
}
