//! Follows the processes that were fed MCP requests and let go as bystanders, in case one answers.
//!
//! Each is watched for its next 16 writes. If one is an answer, the process is governed from its
//! next request on, with an `escaped` miss, and is known from then on.

use std::collections::VecDeque;

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::wire::Witness;
use mcpfence_link::hold::Watch;
use parking_lot::Mutex;

use super::confirm::SeenInput;

/// As many as the kernel's table holds. Past it the oldest is forgotten.
const MAX_DOUBTS: usize = 1024;
/// In more input than this that we have not seen, a response may lie that is put out later.
const MAX_UNSEEN_BYTES: usize = 4096;

pub(super) const FRAMED: &str = "it speaks MCP in Content-Length frames, which are not read";

#[derive(Default)]
pub(crate) struct Doubts(Mutex<VecDeque<Doubted>>);

struct Doubted {
    info: SessionInfo,
    /// `None` once it has answered.
    witness: Option<Witness>,
    is_framed: bool,
}

impl Doubted {
    fn has_answered(&self, process: ProcessId) -> bool {
        self.info.server_process == Some(process) && self.witness.is_none()
    }

    fn has_answered_in_frames(&self, process: ProcessId) -> bool {
        self.has_answered(process) && self.is_framed
    }
}

impl Doubts {
    pub(super) fn has_answered(&self, process: ProcessId) -> bool {
        let doubts = self.0.lock();
        doubts.iter().any(|doubt| doubt.has_answered(process))
    }

    /// Such an answer is recorded as a miss, which stands for the whole session.
    pub(super) fn has_answered_in_frames(&self, process: ProcessId) -> bool {
        let doubts = self.0.lock();
        doubts.iter().any(|it| it.has_answered_in_frames(process))
    }

    /// Call this before the process is continued. It had read `consumed` bytes by its hold.
    pub(super) fn add(&self, info: SessionInfo, seen: &SeenInput, consumed: u32) -> Watch {
        let mut witness = Witness::default();
        witness.went_in(&seen.bytes);
        let unseen = (consumed as usize).saturating_sub(seen.read);
        // A filter that waits for more input has put out all that it will of the earlier.
        if witness.is_blind() || unseen > MAX_UNSEEN_BYTES && !seen.is_paused() {
            return Watch::Stop;
        }
        let mut doubts = self.0.lock();
        // The answer to an earlier request can be reported while this one is held.
        if let Some(process) = info.server_process
            && doubts.iter().any(|it| it.has_answered_in_frames(process))
        {
            return Watch::Stop;
        }
        doubts.retain(|other| other.info.server_process != info.server_process);
        doubts.truncate(MAX_DOUBTS - 1);
        doubts.push_front(Doubted {
            info,
            witness: Some(witness),
            is_framed: seen.is_framed(),
        });
        Watch::Start {
            unread: (seen.bytes.len() - seen.read) as u32,
        }
    }

    /// If this write is the process's first answer, returns its session and whether that is framed.
    pub(super) fn wrote(&self, process: ProcessId, bytes: &[u8]) -> Option<(SessionInfo, bool)> {
        let mut doubts = self.0.lock();
        let doubt = doubts
            .iter_mut()
            .find(|it| it.info.server_process == Some(process))?;
        doubt
            .witness
            .take_if(|witness| witness.write_began(bytes))?;
        Some((doubt.info.clone(), doubt.is_framed))
    }
}
