//! What each living client has called and been shown, and the tallies of sessions that wait to be resumed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::ProcessId;
use mcpfence_core::text;
use serde::{Deserialize, Serialize};

use crate::engine::open_session::Tally;
use crate::engine::store::state_log::{State, StateLog};
use crate::monitor::has_ended;

/// Past either bound, a client's history is unknown.
const MAX_TOOLS: usize = 4096;
const MAX_BYTES_PER_USER: usize = 8 << 20;
const MAX_ID_BYTES: usize = 768;
const SUSPENDED_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Default)]
pub(crate) struct History {
    boot: String,
    called: HashMap<ProcessId, Called>,
    bytes: HashMap<Option<u32>, usize>,
    suspended: HashMap<String, (Timestamp, Tally)>,
}

#[derive(Clone, Default)]
struct Called {
    uid: Option<u32>,
    tools: Arc<BTreeSet<String>>,
    /// The kinds of secret, of which a policy names only so many.
    secrets: Arc<BTreeSet<String>>,
    bytes: usize,
    is_unknown: bool,
}

impl Called {
    fn by(uid: Option<u32>) -> Self {
        Self {
            uid,
            ..Self::default()
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HistoryEntry {
    /// A process id means something within one boot.
    Boot(String),
    Called {
        client: ProcessId,
        uid: Option<u32>,
        tool: String,
    },
    Shown {
        client: ProcessId,
        uid: Option<u32>,
        secret: String,
    },
    Unknown(ProcessId),
    Suspended {
        session: String,
        at: Timestamp,
        tally: Tally,
    },
}

impl State for History {
    const FILE: &str = "history.log";
    const IF_DAMAGED: &str = "rules on earlier calls may miss some calls";
    type Entry = HistoryEntry;

    fn apply(&mut self, entry: HistoryEntry) {
        match entry {
            HistoryEntry::Boot(boot) if boot == self.boot => {}
            HistoryEntry::Boot(boot) => {
                *self = Self {
                    boot,
                    ..Self::default()
                }
            }
            HistoryEntry::Called { client, uid, tool } => {
                let called = self.called.entry(client).or_insert_with(|| Called::by(uid));
                let bytes = tool.len() + size_of::<String>();
                called.bytes += bytes;
                *self.bytes.entry(called.uid).or_default() += bytes;
                Arc::make_mut(&mut called.tools).insert(tool);
            }
            HistoryEntry::Shown {
                client,
                uid,
                secret,
            } => {
                let called = self.called.entry(client).or_insert_with(|| Called::by(uid));
                Arc::make_mut(&mut called.secrets).insert(secret);
            }
            HistoryEntry::Unknown(client) => {
                self.called.entry(client).or_default().is_unknown = true
            }
            HistoryEntry::Suspended { session, at, tally } => {
                self.suspended.insert(session, (at, tally));
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = HistoryEntry> {
        let called = self.called.iter().flat_map(|(&client, called)| {
            let tools = called.tools.iter().cloned();
            let tools = tools.map(move |tool| HistoryEntry::Called {
                client,
                uid: called.uid,
                tool,
            });
            let unknown = Some(HistoryEntry::Unknown(client)).filter(|_| called.is_unknown);
            let secrets = called.secrets.iter().cloned();
            let secrets = secrets.map(move |secret| HistoryEntry::Shown {
                client,
                uid: called.uid,
                secret,
            });
            tools.chain(secrets).chain(unknown)
        });
        let suspended = self.suspended.clone().into_iter();
        let suspended =
            suspended.map(|(session, (at, tally))| HistoryEntry::Suspended { session, at, tally });
        std::iter::once(HistoryEntry::Boot(self.boot.clone()))
            .chain(called)
            .chain(suspended)
    }
}

impl StateLog<History> {
    pub(crate) fn enter_boot(&self, boot: &str) {
        self.lock().commit([HistoryEntry::Boot(boot.into())]);
    }

    pub(crate) fn called_by(&self, client: ProcessId) -> Option<Arc<BTreeSet<String>>> {
        match self.lock().called.get(&client) {
            Some(called) if called.is_unknown => None,
            Some(called) => Some(Arc::clone(&called.tools)),
            None => Some(Arc::default()),
        }
    }

    pub(crate) fn shown_to(&self, client: ProcessId) -> Arc<BTreeSet<String>> {
        let history = self.lock();
        let called = history.called.get(&client);
        called.map(|it| Arc::clone(&it.secrets)).unwrap_or_default()
    }

    pub(crate) fn note_shown(&self, client: ProcessId, uid: Option<u32>, kind: &str) {
        if !self.shown_to(client).contains(kind) {
            let secret = kind.into();
            self.lock().commit([HistoryEntry::Shown {
                client,
                uid,
                secret,
            }]);
        }
    }

    pub(crate) fn note_call(&self, client: ProcessId, uid: Option<u32>, id: &str) {
        let tool = text::clipped(id, MAX_ID_BYTES);
        let mut history = self.lock();
        let called = history.called.get(&client);
        if called.is_some_and(|called| called.is_unknown || called.tools.contains(tool)) {
            return;
        }
        let is_full = called.is_some_and(|called| called.tools.len() >= MAX_TOOLS)
            || history.bytes.get(&uid) >= Some(&MAX_BYTES_PER_USER);
        if is_full {
            history.commit([HistoryEntry::Unknown(client)]);
        } else {
            let tool = tool.into();
            history.commit([HistoryEntry::Called { client, uid, tool }]);
        }
    }

    pub(crate) fn suspend(&self, session: &str, tally: Tally) {
        let session = session.into();
        let at = Timestamp::now();
        self.lock()
            .commit([HistoryEntry::Suspended { session, at, tally }]);
    }

    pub(crate) fn resume(&self, session: &str) -> Tally {
        let suspended = self.lock().suspended.remove(session);
        suspended.map(|(_, tally)| tally).unwrap_or_default()
    }

    /// Forgets the clients that have ended.
    pub(crate) fn sweep(&self, now: Timestamp) {
        let mut ended: Vec<_> = self.lock().called.keys().copied().collect();
        ended.retain(|client| has_ended(*client));
        let mut history = self.lock();
        for client in ended {
            let Called { uid, bytes, .. } = history.called.remove(&client).unwrap_or_default();
            history.bytes.entry(uid).and_modify(|sum| *sum -= bytes);
        }
        history.called.shrink_to_fit();
        history
            .suspended
            .retain(|_, (at, _)| now.duration_since(*at) < SUSPENDED_FOR);
    }
}
