//! Follows the processes that were fed MCP requests and let go as bystanders, in case one answers.

use std::collections::VecDeque;

use mcpfence_core::identity::{Miss, MissReason, ProcessId, SessionInfo};
use mcpfence_core::wire::Witness;
use mcpfence_ebpf::types::{self, Event, Watched};
use parking_lot::Mutex;

use super::Capture;
use super::confirm::Seen;
use crate::sys::process::id_from_kernel;

/// As many as the kernel's table holds. Past it the oldest is forgotten.
const MAX_DOUBTS: usize = 1024;
/// A server answers within its first few writes, while a filter may write without end.
const REPORTED_WRITES: u32 = 16;
/// In more input than this that we have not seen, a response may lie that is put out later.
const MAX_UNSEEN_BYTES: usize = 4096;

pub const FRAMED: &str = "it speaks MCP in Content-Length frames, which are not read";

#[derive(Default)]
pub struct Doubts(Mutex<VecDeque<Doubt>>);

struct Doubt {
    info: SessionInfo,
    /// `None` once it has answered.
    witness: Option<Witness>,
    is_framed: bool,
}

impl Doubts {
    pub fn has_answered(&self, process: ProcessId) -> bool {
        let doubts = self.0.lock();
        let mut answered = doubts.iter().filter(|doubt| doubt.witness.is_none());
        answered.any(|doubt| doubt.info.server_process == Some(process))
    }
}

impl Capture {
    /// Call this before the process is continued. `watched` is as it was after the held read.
    pub(super) fn doubt(&self, info: SessionInfo, seen: &Seen, watched: &Watched) {
        let mut witness = Witness::default();
        witness.went_in(&seen.bytes);
        let unseen = (watched.consumed as usize).saturating_sub(seen.read);
        let Some(process) = info.server_process else {
            return;
        };
        let mut doubt = types::Doubt::default();
        // A filter that waits for more input has put out all that it will of the earlier.
        if !witness.is_blind() && (unseen <= MAX_UNSEEN_BYTES || seen.is_paused()) {
            let unread = seen.bytes.len() - seen.read;
            doubt.consumed = watched.consumed.saturating_add(unread as u32);
            doubt.reports_left = REPORTED_WRITES;
            let mut doubts = self.doubts.0.lock();
            doubts.retain(|other| other.info.server_process != Some(process));
            doubts.truncate(MAX_DOUBTS - 1);
            doubts.push_front(Doubt {
                info,
                witness: Some(witness),
                is_framed: seen.is_framed(),
            });
        }
        self.tables.doubt(process.pid, doubt);
    }

    /// Takes a write of a doubted process. If it is an answer, the next request is governed.
    pub(super) fn doubted_process_wrote(&self, event: &Event) {
        let process = id_from_kernel(event.hold.pid, event.hold.process_start);
        let mut doubts = self.doubts.0.lock();
        let mut its_own = doubts
            .iter_mut()
            .filter(|it| it.info.server_process == Some(process));
        let Some(doubt) = its_own.next() else {
            return;
        };
        if doubt
            .witness
            .take_if(|it| it.write_began(event.bytes()))
            .is_none()
        {
            return;
        }
        let info = doubt.info.clone();
        let mut miss = Miss::of_late_answer(&info);
        if doubt.is_framed {
            self.dismiss(&event.hold);
            miss.reason = MissReason::Unreadable;
            miss.detail = FRAMED.to_owned();
        }
        drop(doubts);
        self.judges.answered(&info);
        self.judges.missed(miss);
    }
}
