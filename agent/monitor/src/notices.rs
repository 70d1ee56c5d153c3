//! What waits to be told to the gate. A gate that hangs or dies holds up no sender.

use std::collections::{BTreeMap, VecDeque};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use mcpfence_link::ipc;
use mcpfence_link::message::{MonitorMiss, Notice};
use parking_lot::{Condvar, Mutex};

const MAX_QUEUED: usize = 8192;
/// Past this, new connections wait in their listener's backlog, and leave the room to holds.
const MAX_QUEUED_BEFORE_ACCEPT: usize = 64;

#[derive(Default)]
pub(crate) struct Notices {
    state: Mutex<NoticeQueue>,
    changed: Condvar,
}

#[derive(Default)]
struct NoticeQueue {
    queue: VecDeque<(Notice, Vec<OwnedFd>)>,
    /// A gate that hangs causes misses, and their notices are lost when it is killed.
    unrecorded: BTreeMap<u64, Notice>,
    misses: u64,
    /// The main socket of the gate, once it is ready.
    gate: Option<Arc<UnixStream>>,
    is_accepting: bool,
    /// No gate will come.
    is_closed: bool,
}

impl Notices {
    /// Returns false if the queue is full.
    pub fn send(&self, notice: Notice, fds: Vec<OwnedFd>) -> bool {
        let mut state = self.state.lock();
        let is_vital = matches!(notice, Notice::Stop(_) | Notice::Resumed(_));
        if state.queue.len() >= MAX_QUEUED && !is_vital {
            return false;
        }
        state.queue.push_back((notice, fds));
        self.changed.notify_all();
        true
    }

    pub fn missed(&self, miss: MonitorMiss) {
        let mut state = self.state.lock();
        if state.unrecorded.len() >= MAX_QUEUED {
            return tracing::error!("a miss goes unrecorded, because the gate takes no more");
        }
        state.misses += 1;
        let number = state.misses;
        let notice = Notice::Missed(number, Box::new(miss));
        state.unrecorded.insert(number, notice.clone());
        state.queue.push_back((notice, Vec::new()));
        self.changed.notify_all();
    }

    pub fn recorded(&self, miss: u64) {
        self.state.lock().unrecorded.remove(&miss);
    }

    pub fn start_accepting(&self) {
        self.state.lock().is_accepting = true;
        self.changed.notify_all();
    }

    /// Whether a gate can take another connection, or can within `patience`.
    pub fn has_room_within(&self, patience: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed
            .wait_while_for(&mut state, |state| !state.has_room(), patience);
        state.has_room()
    }

    pub fn attach(&self, gate: Arc<UnixStream>) {
        let state = &mut *self.state.lock();
        state.gate = Some(gate);
        state
            .queue
            .retain(|(notice, _)| !matches!(notice, Notice::Missed(..)));
        for notice in state.unrecorded.values() {
            state.queue.push_back((notice.clone(), Vec::new()));
        }
        self.changed.notify_all();
    }

    /// Writes notices to this gate until it is detached or gone.
    pub fn deliver(&self, gate: &UnixStream) {
        let mut state = self.state.lock();
        while state.gate.is_some() {
            let Some((notice, fds)) = state.queue.pop_front() else {
                self.changed.wait(&mut state);
                continue;
            };
            self.changed.notify_all();
            drop(state);
            let borrowed: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
            let sent = ipc::send(gate, &notice, &borrowed);
            state = self.state.lock();
            if sent.is_err() {
                let _ = gate.shutdown(Shutdown::Both);
                return state.queue.push_front((notice, fds));
            }
        }
    }

    pub fn detach(&self) {
        self.state.lock().gate = None;
        self.changed.notify_all();
    }

    /// For a new gate, which gets every stored session anyway.
    pub fn forget_resumed(&self) {
        let queue = &mut self.state.lock().queue;
        queue.retain(|(notice, _)| !matches!(notice, Notice::Resumed(_)));
    }

    /// Has the gate replaced, for a message that no honest gate sends.
    pub fn reject_gate(&self, what: &str) {
        tracing::error!("the gate sent {what}, and is replaced");
        if let Some(gate) = &self.state.lock().gate {
            let _ = gate.shutdown(Shutdown::Both);
        }
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().is_closed
    }
}

impl NoticeQueue {
    fn has_room(&self) -> bool {
        self.is_accepting && self.gate.is_some() && self.queue.len() < MAX_QUEUED_BEFORE_ACCEPT
    }
}
