//! MCP sessions, which span connections.
//!
//! A request belongs to the session whose `Mcp-Session-Id` we saw the server give to the same user,
//! or to the 2024-11-05 stream that named its address. Any other request belongs to one session for
//! each client process, or else for each user or remote address. Ids are kept only as digests.
//!
//! A session ends at its DELETE or a 404, with its stream, client process or listener, or after a
//! day unused. A listener keeps 8,192 sessions, and 1,024 for one peer. Past that the least
//! recently used ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::judge::{Judge, Outcome};
use mcpfence_core::session::{Conversation, Limits, Origin};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::limits::HttpPeer;
use super::stream::SharedSocket;
use crate::monitor::has_ended;

/// Clients seldom say goodbye. This is as long as the longest named window of a limit.
const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// For one listener. Past either, the session that was used least recently ends.
const MAX_SESSIONS: usize = 8192;
const MAX_SESSIONS_PER_PEER: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionKey {
    /// An id that we saw the server give to this user. It is a credential, so we keep a digest.
    Issued { digest: [u8; 16], uid: Option<u32> },
    /// All else from one caller, so that a made-up id gains no fresh limits.
    Caller {
        peer: HttpPeer,
        process: Option<ProcessId>,
    },
}

impl SessionKey {
    pub fn issued(id: &[u8], peer: HttpPeer) -> Self {
        let mut digest = [0; 16];
        blake3::Hasher::new()
            .update(id)
            .finalize_xof()
            .fill(&mut digest);
        let uid = match peer {
            HttpPeer::User(uid) => Some(uid),
            HttpPeer::Address(_) => None,
        };
        Self::Issued { digest, uid }
    }
}

pub struct HttpSession {
    pub info: SessionInfo,
    pub peer: HttpPeer,
    /// Not a plain mutex, since a judge may wait on another thread while it holds this.
    pub state: Arc<tokio::sync::Mutex<SessionState>>,
    /// In the 2024-11-05 transport, the way onto the stream that carries all replies.
    pub stream: Option<mpsc::Sender<Vec<u8>>>,
    last_used: Mutex<Instant>,
}

pub struct SessionState {
    conversation: Conversation,
    judge: Option<Box<dyn Judge>>,
}

impl SessionState {
    /// Fails once the session has been left to the next daemon.
    pub fn parts(&mut self) -> Result<(&mut Conversation, &mut dyn Judge), &'static str> {
        let judge = self.judge.as_deref_mut().ok_or("the daemon is stopping")?;
        Ok((&mut self.conversation, judge))
    }

    fn close(&mut self) -> Option<Box<dyn Judge>> {
        let mut judge = self.judge.take()?;
        self.conversation.close(&mut *judge);
        Some(judge)
    }
}

impl Drop for SessionState {
    fn drop(&mut self) {
        self.close();
    }
}

impl HttpSession {
    pub fn new(info: SessionInfo, peer: HttpPeer, judge: Box<dyn Judge>, limits: Limits) -> Self {
        let state = SessionState {
            conversation: Conversation::new(limits),
            judge: Some(judge),
        };
        Self {
            info,
            peer,
            state: Arc::new(state.into()),
            stream: None,
            last_used: Instant::now().into(),
        }
    }

    pub async fn suspend(&self) {
        if let Some(judge) = self.state.lock().await.close() {
            judge.suspend();
        }
    }
}

/// One listener's. A session ends when it has left this table and its last request has ended.
#[derive(Default)]
pub struct HttpSessions(Mutex<HashMap<SessionKey, Arc<HttpSession>>>);

impl HttpSessions {
    pub fn get(&self, key: SessionKey) -> Option<Arc<HttpSession>> {
        let session = self.0.lock().get(&key)?.clone();
        *session.last_used.lock() = Instant::now();
        Some(session)
    }

    pub fn insert(&self, key: SessionKey, session: Arc<HttpSession>) {
        let mut table = self.0.lock();
        let of_peer = || table.iter().filter(|(_, other)| other.peer == session.peer);
        let last_used = |(_, other): &(&SessionKey, &Arc<HttpSession>)| *other.last_used.lock();
        let oldest = if of_peer().count() >= MAX_SESSIONS_PER_PEER {
            of_peer().min_by_key(last_used)
        } else if table.len() >= MAX_SESSIONS {
            table.iter().min_by_key(last_used)
        } else {
            None
        };
        if let Some(oldest) = oldest.map(|(key, _)| *key) {
            table.remove(&oldest);
        }
        table.insert(key, session);
    }

    pub fn remove(&self, key: SessionKey) {
        self.0.lock().remove(&key);
    }

    pub fn take_all(&self) -> HashMap<SessionKey, Arc<HttpSession>> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn end_stale(&self) {
        self.0.lock().retain(|key, session| {
            let is_orphan = matches!(key, SessionKey::Caller { process: Some(process), .. } if has_ended(*process));
            let is_in_use = Arc::strong_count(session) > 1;
            is_in_use || !is_orphan && session.last_used.lock().elapsed() < IDLE_LIFETIME
        });
    }
}

/// An MCP request whose replies may still come. Dropping it ends the calls that got none.
pub struct Exchange {
    pub session: Arc<HttpSession>,
    pub origin: Origin,
    /// `None` if the replies may come on another stream.
    pub otherwise: Option<Outcome>,
    /// The client's connection, if closing that cancels the request.
    pub cancelled_by: Option<SharedSocket>,
}

impl Exchange {
    pub fn new(session: Arc<HttpSession>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            session,
            origin: Origin(NEXT.fetch_add(1, Relaxed)),
            otherwise: Some(Outcome::Unanswered),
            cancelled_by: None,
        }
    }

    /// Notes that an event had an id, by which a client may ask for the rest on another stream.
    pub fn note_resumable(&mut self) {
        if self.cancelled_by.is_none() {
            self.otherwise = None;
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(mut outcome) = self.otherwise else {
            return;
        };
        if outcome == Outcome::Unanswered
            && self
                .cancelled_by
                .as_ref()
                .is_some_and(SharedSocket::has_ended)
        {
            outcome = Outcome::Cancelled;
        }
        let origin = self.origin;
        let abandon = move |state: &mut SessionState| {
            if let Ok((conversation, judge)) = state.parts() {
                conversation.abandon(origin, outcome, judge);
            }
        };
        match self.session.state.try_lock() {
            Ok(mut state) => abandon(&mut state),
            Err(_) => {
                let state = self.session.state.clone();
                tokio::spawn(async move { abandon(&mut *state.lock().await) });
            }
        }
    }
}
