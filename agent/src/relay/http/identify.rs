//! Finds or opens the session that a request belongs to.

use std::sync::Arc;

use hyper::http::request::Parts;
use mcpfence_core::identity::{Caller, SessionInfo, Transport};

use super::BoxError;
use super::classify::SESSION_HEADER;
use super::connection::Connection;
use super::session::{Key, Session};

impl Connection {
    /// The session that the request names, if we saw the server give it to this user.
    pub fn issued_session(&self, head: &Parts) -> Option<(Key, Arc<Session>)> {
        let address = head
            .uri
            .path_and_query()
            .filter(|_| !head.headers.contains_key(SESSION_HEADER));
        let id = match address {
            Some(address) => name_in_address(address.as_str().as_bytes()),
            None => head.headers.get(SESSION_HEADER)?.as_bytes(),
        };
        let key = Key::issued(id, self.place.peer);
        Some((key, self.listener.sessions.get(key)?))
    }

    pub fn key_of_caller(&self) -> Key {
        let process = self.dialer.and_then(|dialer| dialer.process);
        Key::Caller {
            peer: self.place.peer,
            process,
        }
    }

    pub async fn session_of_caller(&self) -> Result<Arc<Session>, BoxError> {
        let (sessions, key) = (&self.listener.sessions, self.key_of_caller());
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

    pub async fn new_session(&self) -> Result<Session, BoxError> {
        Ok(self.open_session(self.describe_session().await?))
    }

    fn open_session(&self, info: SessionInfo) -> Session {
        let judge = self.relay.judges.open(info.clone());
        Session::new(info, self.place.peer, judge, self.relay.limits)
    }

    pub async fn describe_session(&self) -> Result<SessionInfo, BoxError> {
        let host = self.relay.host.clone();
        let caller = match self.dialer {
            Some(dialer) => tokio::task::spawn_blocking(move || host.caller(dialer)).await?,
            None => Caller {
                command: Some(self.peer.ip().to_string()),
                ..Caller::default()
            },
        };
        Ok(self.listener.server.new_session(Transport::Http, caller)?)
    }
}

/// In 2024-11-05 a session is named by the address to post to, which the server may give as
/// relative or absolute: by its query, or else by the end of its path.
pub fn name_in_address(address: &[u8]) -> &[u8] {
    let query = memchr::memchr(b'?', address);
    let start =
        query.or_else(|| memchr::memrchr(b'/', address.strip_suffix(b"/").unwrap_or(address)));
    address
        .get(start.map_or(0, |at| at + 1)..)
        .unwrap_or_default()
}
