//! One client connection: who is at each end, and which session a request on it belongs to.

use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use mcpfence_core::identity::{Caller, SessionInfo, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_core::wire::Limits;
use mcpfence_link::http::Dialer;
use mcpfence_link::message::Ask;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::classify::name_in_address;
use super::headers::SESSION_HEADER;
use super::hosted::InspectedHost;
use super::limits::ConnectionPermit;
use super::listener::{ListenerTable, ServerListener};
use super::session::{HttpSession, SessionKey};
use super::upstream::Upstream;
use crate::accounts;
use crate::identify::Identifier;
use crate::monitor::id_of;
use crate::relay::BoxError;

/// What all connections share.
pub struct HttpShared {
    pub identifier: Arc<Identifier>,
    pub judges: Arc<dyn Judges>,
    pub limits: Limits,
    /// Those that the configuration names.
    pub ports: Vec<NonZeroU16>,
    pub listeners: ListenerTable,
    pub stopping: watch::Sender<bool>,
    /// Wakes the streams that can carry `notifications/tools/list_changed`.
    pub list_reviews: watch::Sender<()>,
}

pub struct HttpConnection {
    pub shared: Arc<HttpShared>,
    pub listener: Arc<ServerListener>,
    pub hosted: Option<InspectedHost>,
    /// The address that the client asked for.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub dialer: Option<Dialer>,
    pub permit: ConnectionPermit,
    pub upstream: Upstream,
    /// The next request is the one for which the server was held.
    pub caused_hold: AtomicBool,
    /// Both sides, once they have agreed on another protocol.
    pub upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

impl HttpConnection {
    /// The session that the request names, if we saw the server give it to this user.
    pub fn issued_session(&self, head: &Parts) -> Option<(SessionKey, Arc<HttpSession>)> {
        let address = head
            .uri
            .path_and_query()
            .filter(|_| !head.headers.contains_key(SESSION_HEADER));
        let id = match address {
            Some(address) => name_in_address(address.as_str().as_bytes()),
            None => head.headers.get(SESSION_HEADER)?.as_bytes(),
        };
        let key = SessionKey::issued(id, self.permit.peer);
        Some((key, self.listener.sessions.get(key)?))
    }

    pub fn key_of_caller(&self) -> SessionKey {
        let process = self.dialer.and_then(|dialer| dialer.process).map(id_of);
        SessionKey::Caller {
            peer: self.permit.peer,
            process,
        }
    }

    pub async fn session_of_caller(&self) -> Result<Arc<HttpSession>, BoxError> {
        let sessions = &self.listener.sessions;
        let key = self.key_of_caller();
        if let Some(session) = sessions.get(key) {
            return Ok(session);
        }
        let info = self.describe_session().await?;
        // Another connection may have opened it while we waited.
        Ok(sessions.get(key).unwrap_or_else(|| {
            let session = Arc::new(self.open_session(info));
            sessions.insert(key, session.clone());
            session
        }))
    }

    pub async fn new_session(&self) -> Result<HttpSession, BoxError> {
        Ok(self.open_session(self.describe_session().await?))
    }

    fn open_session(&self, info: SessionInfo) -> HttpSession {
        let judges = &self.shared.judges;
        let judge = judges.open(info.clone());
        if self.hosted.is_none() {
            judges.listener_governed(&info, self.local.port());
        }
        HttpSession::new(info, self.permit.peer, judge, self.shared.limits)
    }

    pub async fn describe_session(&self) -> Result<SessionInfo, BoxError> {
        let identifier = self.shared.identifier.clone();
        let caller = match self.dialer {
            Some(dialer) => {
                tokio::task::spawn_blocking(move || caller_of(&identifier, dialer)).await?
            }
            None => Caller {
                command: Some(self.peer.ip().to_string()),
                ..Caller::default()
            },
        };
        Ok(self.listener.server.new_session(Transport::Http, caller)?)
    }

    /// Whether other hosts can reach the server. Unknown for one that is hosted or in a container.
    pub async fn is_beyond_loopback(&self) -> Option<bool> {
        if self.hosted.is_some() {
            return None;
        }
        if self.dialer.is_none() && !self.peer.ip().to_canonical().is_loopback() {
            return Some(true);
        }
        let listener = &self.listener;
        if listener.bound_to.get().is_none() {
            let monitor = self.shared.identifier.monitor.clone();
            let ask = Ask::BoundTo(listener.id);
            let bound = tokio::task::spawn_blocking(move || monitor.ask(&ask)).await;
            // Another connection may have asked meanwhile.
            let _ = listener.bound_to.set(bound.ok()?);
        }
        let bound = (*listener.bound_to.get()?)?;
        Some(!bound.ip().to_canonical().is_loopback())
    }

    /// Whether an MCP server is known to be behind this path.
    pub fn has_known_server(&self, path: &str) -> bool {
        if let Some(host) = &self.hosted {
            return host.serves_mcp_at(path);
        }
        let uid = self.dialer.map(|dialer| dialer.uid);
        self.listener.speaks_mcp()
            || self
                .shared
                .ports
                .iter()
                .any(|port| port.get() == self.local.port())
            || self.listener.server.is_known(&*self.shared.judges, uid)
    }
}

/// The process may have ended, or have changed its user, since it connected.
fn caller_of(identifier: &Identifier, dialer: Dialer) -> Caller {
    let process = dialer.process.map(id_of);
    match process.and_then(|process| identifier.describe(process)) {
        Some(facts) if facts.uid == Some(dialer.uid) => identifier.caller(&facts),
        _ => Caller {
            process,
            ..accounts::user(dialer.uid)
        },
    }
}
