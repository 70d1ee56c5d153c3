//! What each living client has called, and the tallies of sessions that wait to be resumed.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::ProcessId;
use mcpfence_core::judge::Introduction;
use mcpfence_core::text;
use serde::{Deserialize, Serialize};

use super::journal::{Journal, State};
use super::process;

/// A client that has called more tools than this has an unknown history.
const MAX_TOOLS: usize = 4096;
const MAX_ID_BYTES: usize = 768;
const SUSPENDED_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub calls: u64,
    pub denied: u64,
    pub last_call: Option<Timestamp>,
    pub said: Introduction,
}

#[derive(Default)]
pub(super) struct History {
    boot: String,
    called: HashMap<ProcessId, Arc<BTreeSet<String>>>,
    suspended: HashMap<String, (Timestamp, Tally)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    /// A process id means something within one boot.
    Boot(String),
    Called {
        client: ProcessId,
        tool: String,
    },
    Suspended {
        session: String,
        at: Timestamp,
        tally: Tally,
    },
}

impl State for History {
    const FILE: &str = "history.log";
    type Entry = Entry;

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Boot(boot) if boot == self.boot => {}
            Entry::Boot(boot) => {
                *self = Self {
                    boot,
                    ..Self::default()
                }
            }
            Entry::Called { client, tool } => {
                Arc::make_mut(self.called.entry(client).or_default()).insert(tool);
            }
            Entry::Suspended { session, at, tally } => {
                self.suspended.insert(session, (at, tally));
            }
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Entry> {
        let called = self.called.iter().flat_map(|(&client, tools)| {
            tools
                .iter()
                .cloned()
                .map(move |tool| Entry::Called { client, tool })
        });
        let suspended = self.suspended.clone().into_iter();
        let suspended =
            suspended.map(|(session, (at, tally))| Entry::Suspended { session, at, tally });
        std::iter::once(Entry::Boot(self.boot.clone()))
            .chain(called)
            .chain(suspended)
    }
}

impl Journal<History> {
    pub fn enter_boot(&self, boot: &str) {
        self.lock().commit([Entry::Boot(boot.into())]);
    }

    pub fn called_by(&self, client: ProcessId) -> Option<Arc<BTreeSet<String>>> {
        let called = self.lock().called.get(&client).cloned().unwrap_or_default();
        (called.len() <= MAX_TOOLS).then_some(called)
    }

    pub fn note_call(&self, client: ProcessId, id: &str) {
        let tool = text::clipped(id, MAX_ID_BYTES);
        let mut history = self.lock();
        let called = history.called.get(&client);
        if !called.is_some_and(|called| called.len() > MAX_TOOLS || called.contains(tool)) {
            history.commit([Entry::Called {
                client,
                tool: tool.into(),
            }]);
        }
    }

    pub fn suspend(&self, session: &str, tally: Tally) {
        let (session, at) = (session.into(), Timestamp::now());
        self.lock()
            .commit([Entry::Suspended { session, at, tally }]);
    }

    pub fn resume(&self, session: &str) -> Tally {
        let suspended = self.lock().suspended.remove(session);
        suspended.map(|(_, tally)| tally).unwrap_or_default()
    }

    /// Forgets the clients that have ended.
    pub fn sweep(&self, now: Timestamp) {
        let mut ended: Vec<_> = self.lock().called.keys().copied().collect();
        ended.retain(|client| process::has_ended(*client));
        let mut history = self.lock();
        for client in ended {
            history.called.remove(&client);
        }
        history.called.shrink_to_fit();
        history
            .suspended
            .retain(|_, (at, _)| now.duration_since(*at) < SUSPENDED_FOR);
    }
}
