//! MCP sessions, which span connections.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::judge::Judge;
use mcpfence_core::session::{Conversation, Limits};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Host;

/// Clients seldom say goodbye. This is as long as the longest named window of a limit.
const IDLE_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// For one listener. Past either, the session that was used least recently ends.
const MAX_SESSIONS: usize = 8192;
const MAX_SESSIONS_PER_PEER: usize = 1024;

/// Whom caps apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Peer {
    User(u32),
    Address(IpAddr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// An id that we saw the server give to this user. It is a credential, so we keep a digest.
    Issued { digest: [u8; 16], uid: Option<u32> },
    /// All else from one caller, so that a made-up id gains no fresh limits.
    Caller {
        peer: Peer,
        process: Option<ProcessId>,
    },
}

impl Key {
    pub fn issued(id: &[u8], peer: Peer) -> Self {
        let mut digest = [0; 16];
        blake3::Hasher::new()
            .update(id)
            .finalize_xof()
            .fill(&mut digest);
        let uid = match peer {
            Peer::User(uid) => Some(uid),
            Peer::Address(_) => None,
        };
        Self::Issued { digest, uid }
    }
}

pub struct Session {
    pub info: SessionInfo,
    pub peer: Peer,
    /// Not a plain mutex, since a judge may wait on another thread while it holds this.
    pub state: Arc<tokio::sync::Mutex<State>>,
    /// In the 2024-11-05 transport, the way onto the stream that carries all replies.
    pub stream: Option<mpsc::Sender<Vec<u8>>>,
    last_used: Mutex<Instant>,
}

pub struct State {
    conversation: Conversation,
    judge: Option<Box<dyn Judge>>,
}

impl State {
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

impl Drop for State {
    fn drop(&mut self) {
        self.close();
    }
}

impl Session {
    pub fn new(info: SessionInfo, peer: Peer, judge: Box<dyn Judge>, limits: Limits) -> Self {
        let state = State {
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
pub struct Sessions(Mutex<HashMap<Key, Arc<Session>>>);

impl Sessions {
    pub fn get(&self, key: Key) -> Option<Arc<Session>> {
        let session = self.0.lock().get(&key)?.clone();
        *session.last_used.lock() = Instant::now();
        Some(session)
    }

    pub fn insert(&self, key: Key, session: Arc<Session>) {
        let mut table = self.0.lock();
        let of_peer = || table.iter().filter(|(_, other)| other.peer == session.peer);
        let last_used = |(_, other): &(&Key, &Arc<Session>)| *other.last_used.lock();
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

    pub fn remove(&self, key: Key) {
        self.0.lock().remove(&key);
    }

    pub fn take_all(&self) -> HashMap<Key, Arc<Session>> {
        std::mem::take(&mut self.0.lock())
    }

    pub fn end_stale(&self, host: &dyn Host) {
        self.0.lock().retain(|key, session| {
            let is_orphan = matches!(key, Key::Caller { process: Some(process), .. } if !host.is_running(*process));
            let is_in_use = Arc::strong_count(session) > 1;
            is_in_use || !is_orphan && session.last_used.lock().elapsed() < IDLE_LIFETIME
        });
    }
}
