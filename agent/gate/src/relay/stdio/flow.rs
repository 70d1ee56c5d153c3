//! The bytes of one session between their reading and their writing.

use mcpfence_core::judge::Judge;
use mcpfence_core::session::{Outbox, Standing, StdioSession, Trial};
use mcpfence_link::session::Toward;

use crate::relay::budget::{FREE_BUFFER_BYTES, MemoryUse};
use crate::relay::offload::MAX_INLINE_BYTES;

/// An idle session keeps no larger buffer.
const KEPT_CAPACITY: usize = 4096;

#[expect(clippy::large_enum_variant, reason = "nearly every flow is governed")]
pub(super) enum FlowFilter {
    Governed(StdioSession, Box<dyn Judge>),
    /// Notes where the client's line stands, for a daemon that may take the session back.
    Copy {
        mid_line: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Quick,
    /// Quick, unless a path leads to a slow or dead mount.
    AsksAboutPaths,
    Slow,
}

pub struct SessionFlow {
    pub(super) filter: FlowFilter,
    /// Until the process has shown that it is a server.
    pub(super) trial: Option<Box<Trial>>,
    pub(super) out: Outbox,
}

impl SessionFlow {
    pub fn governed(session: StdioSession, judge: Box<dyn Judge>, trial: Option<Trial>) -> Self {
        Self {
            filter: FlowFilter::Governed(session, judge),
            trial: trial.map(Box::new),
            out: Outbox::default(),
        }
    }

    /// No bytes mean the end of the stream.
    pub fn client_sent(&mut self, bytes: &[u8]) {
        let out = &mut self.out;
        if let (Some(trial), FlowFilter::Governed(session, judge)) =
            (&mut self.trial, &mut self.filter)
        {
            return trial.client_bytes(bytes, session, &mut **judge, out);
        }
        match (&mut self.filter, bytes.last()) {
            (FlowFilter::Governed(session, judge), None) => session.client_eof(&mut **judge, out),
            (FlowFilter::Governed(session, judge), _) => {
                session.client_bytes(bytes, &mut **judge, out)
            }
            (FlowFilter::Copy { mid_line }, last) => {
                *mid_line = last.map_or(*mid_line, |&byte| byte != b'\n');
                out.to_server.extend_from_slice(bytes);
            }
        }
    }

    /// No bytes mean the end of the stream.
    pub fn server_sent(&mut self, bytes: &[u8]) {
        let out = &mut self.out;
        if let (Some(trial), FlowFilter::Governed(session, judge)) =
            (&mut self.trial, &mut self.filter)
        {
            trial.server_bytes(bytes, session, &mut **judge, out);
            self.trial.take_if(|trial| trial.is_over());
            return;
        }
        match (&mut self.filter, bytes.last()) {
            (FlowFilter::Governed(session, judge), None) => session.server_eof(&mut **judge, out),
            (FlowFilter::Governed(session, judge), _) => {
                session.server_bytes(bytes, &mut **judge, out)
            }
            (FlowFilter::Copy { .. }, _) => out.to_client.extend_from_slice(bytes),
        }
    }

    /// Whether the client is in the middle of a line.
    pub fn is_mid_line(&self) -> bool {
        match &self.filter {
            FlowFilter::Governed(session, _) => session.partial_line() || self.has_unsorted_line(),
            FlowFilter::Copy { mid_line } => *mid_line,
        }
    }

    /// Whether the trial has only the start of a line, and so cannot tell what that is.
    pub fn has_unsorted_line(&self) -> bool {
        self.kept_by_trial() > 0 && !self.awaits_answer()
    }

    /// Whether a call is kept back until the process answers, or has been silent for a while.
    pub(super) fn awaits_answer(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.is_waiting())
    }

    pub(super) fn awaits_reply(&self) -> bool {
        self.session().is_some_and(StdioSession::awaits_reply)
    }

    /// Whether more may be due to the client, or is on its way there.
    pub(super) fn may_owe_reply(&self) -> bool {
        self.standing() == Some(Standing::Undecided)
            || self.awaits_reply()
            || !self.out.to_client.is_empty()
    }

    pub(super) fn standing(&self) -> Option<Standing> {
        self.trial.as_ref()?.standing()
    }

    pub fn has_bytes_for_server(&self) -> bool {
        !self.out.to_server.is_empty()
    }

    pub(super) fn kept_by_trial(&self) -> usize {
        self.trial.as_ref().map_or(0, |trial| trial.buffered())
    }

    /// No bytes mean the end of the stream.
    pub(super) fn feed(&mut self, direction: Toward, bytes: &[u8]) {
        match direction {
            Toward::Server => self.client_sent(bytes),
            Toward::Client => self.server_sent(bytes),
        }
    }

    /// What [`Self::feed`] takes for these bytes.
    pub(super) fn work_on(&mut self, direction: Toward, bytes: &[u8]) -> Work {
        let kept = self.kept_by_trial();
        let FlowFilter::Governed(session, judge) = &mut self.filter else {
            return Work::Quick;
        };
        if direction == Toward::Server {
            let ends_line = bytes.is_empty() || memchr::memchr(b'\n', bytes).is_some();
            return if session.buffered_request() + kept + bytes.len() > MAX_INLINE_BYTES {
                Work::Slow
            } else if !ends_line || !judge.may_block() {
                Work::Quick
            } else if judge.waits_only_for_paths() {
                Work::AsksAboutPaths
            } else {
                Work::Slow
            };
        }
        // An answer ends a trial, and what that kept is then judged.
        let is_slow_to_end_trial = self.trial.as_ref().is_some_and(|trial| {
            kept + trial.unrecorded_bytes() > MAX_INLINE_BYTES
                || trial.has_calls_to_judge() && judge.may_block()
        });
        let replies = session.replies();
        if is_slow_to_end_trial
            || replies.is_slow_on(bytes)
            || replies.may_block_on(bytes, &mut **judge)
        {
            Work::Slow
        } else {
            Work::Quick
        }
    }

    pub(super) fn memory_use(&self, direction: Toward) -> MemoryUse {
        let session = self.session();
        match direction {
            Toward::Server => MemoryUse {
                message: session.map_or(0, StdioSession::buffered_request) + self.kept_by_trial(),
                buffers: self.out.to_server.capacity()
                    + self.trial.as_deref().map_or(0, Trial::unrecorded_bytes),
            },
            Toward::Client => MemoryUse {
                message: session.map_or(0, |session| session.replies().buffered()),
                buffers: self.out.to_client.capacity() + session.map_or(0, StdioSession::queued),
            },
        }
    }

    pub(super) fn session(&self) -> Option<&StdioSession> {
        match &self.filter {
            FlowFilter::Governed(session, _) => Some(session),
            FlowFilter::Copy { .. } => None,
        }
    }

    pub(super) fn buffered(&self) -> usize {
        let inside = self.session().map_or(0, StdioSession::buffered);
        inside + self.kept_by_trial() + self.out.to_server.len() + self.out.to_client.len()
    }

    /// Whether a crash now would lose nothing.
    pub(super) fn is_idle(&self) -> bool {
        self.buffered() == 0 && self.session().is_none_or(StdioSession::is_at_boundary)
    }

    pub(super) fn release_buffers(&mut self) {
        let kept = if self.is_idle() {
            KEPT_CAPACITY
        } else {
            FREE_BUFFER_BYTES
        };
        for buffer in [&mut self.out.to_server, &mut self.out.to_client] {
            if buffer.capacity() > kept.max(2 * buffer.len()) {
                buffer.shrink_to_fit();
            }
        }
    }

    /// Whether something waits for the server to write, or else to be silent for a while.
    pub(super) fn awaits_silence(&self) -> bool {
        self.kept_by_trial() > 0 || self.session().is_some_and(StdioSession::awaits_boundary)
    }

    pub(super) fn end_silence(&mut self) {
        if let FlowFilter::Governed(session, judge) = &mut self.filter {
            if let Some(trial) = &mut self.trial {
                trial.end_silence(session, &mut **judge, &mut self.out);
            }
            session.assume_boundary(&mut self.out);
        }
    }

    /// Tells the client if the tools that it may see have changed. Returns false if that must wait
    /// for the server to end its line, or for the client to read.
    pub(super) fn announce_list_changes(&mut self) -> bool {
        match (&self.trial, &mut self.filter) {
            (None, FlowFilter::Governed(session, judge)) => {
                self.out.to_client.is_empty()
                    && session.announce_list_changes(&mut **judge, &mut self.out)
            }
            _ => true,
        }
    }

    /// Gives up on the client's unfinished line, to free its memory.
    pub(super) fn shed(&mut self) {
        if let FlowFilter::Governed(session, judge) = &mut self.filter {
            if let Some(trial) = &mut self.trial {
                trial.shed(session, &mut **judge, &mut self.out);
            }
            session.shed(&mut **judge, &mut self.out);
        }
    }

    /// Frees the copy of the server's unfinished line. Returns false if the client has yet to get it.
    pub(super) fn drop_reply_copy(&mut self) -> bool {
        match &mut self.filter {
            FlowFilter::Governed(session, _) => session.replies_mut().drop_copy(),
            FlowFilter::Copy { .. } => true,
        }
    }

    /// Records the calls that are still open as unanswered, and the session's end.
    pub(super) fn end(self) {
        if let FlowFilter::Governed(mut session, mut judge) = self.filter {
            session.close(&mut *judge);
        }
    }

    /// Lets go of a session that the next daemon resumes.
    pub(super) fn suspend(self) {
        if let FlowFilter::Governed(_, judge) = self.filter {
            judge.suspend();
        }
    }

    /// Stops judging. What was held back goes on as it is.
    pub(super) fn into_copy(mut self) -> Self {
        let mid_line = self.is_mid_line();
        let standing = self.standing();
        if let FlowFilter::Governed(mut session, mut judge) = self.filter {
            if let Some(trial) = &mut self.trial {
                trial.give_up(&mut session, &mut *judge, &mut self.out);
            }
            session.into_passthrough(&mut *judge, &mut self.out);
            judge.suspend();
        }
        // A daemon that takes it back must not start to govern a bystander.
        let trial = standing.map(Trial::resumed).map(Box::new);
        Self {
            filter: FlowFilter::Copy { mid_line },
            trial,
            out: self.out,
        }
    }
}
