//! Stands before a stdio session until its process has shown whether it is a server.
//!
//! What is harmless passes at once. A call that follows it waits for the answer, which shows a
//! server, or for a short silence, which shows a bystander. Only a call that comes first and is
//! forbidden must be stopped with no proof.

use serde::{Deserialize, Serialize};

use super::{Limits, Outbox, StdioSession, admit};
use crate::judge::Judge;
use crate::wire::{self, LineKind, Sniff, Witness};

/// Whether a line can be a message shows within this.
const SHORT_LINE: usize = 64;
/// A longer unfinished line is not searched again at each silence.
const LONG_LINE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum TrialStage {
    Listening,
    /// A call is kept back until the process answers what came before it.
    Waiting,
    /// Bytes are only copied.
    Bystander,
    /// Governed as a server, though it has not answered yet.
    Presumed,
    /// It has answered, and the trial is over.
    Proven,
}

/// What is left of a trial after a crash, or a time in which bytes were only copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Undecided,
    Bystander,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    stage: TrialStage,
    witness: Witness,
    /// The feeder sent one message and waits, as a client does.
    is_awaited: bool,
    /// Other protocols have JSON-RPC responses too.
    saw_mcp: bool,
    /// A request has passed, so an answer is due.
    is_answer_due: bool,
    /// The process has the start of the line under way.
    is_mid_line: bool,
    /// A first call that passed with no record, because it costs nothing and may be mere text.
    #[serde(with = "crate::wire::compact")]
    unrecorded: Vec<u8>,
    #[serde(with = "crate::wire::compact")]
    kept: Vec<u8>,
}

impl Trial {
    /// For a session that has been fed nothing yet.
    pub fn new(session: &StdioSession, is_awaited: bool) -> Self {
        Self {
            stage: TrialStage::Listening,
            witness: Witness::default(),
            is_awaited,
            saw_mcp: false,
            is_answer_due: false,
            is_mid_line: session.partial_line(),
            unrecorded: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// For a process that we lost sight of for a while.
    pub fn resumed(standing: Standing) -> Self {
        Self {
            stage: match standing {
                Standing::Undecided => TrialStage::Listening,
                Standing::Bystander => TrialStage::Bystander,
            },
            witness: Witness::late(),
            is_awaited: false,
            saw_mcp: false,
            is_answer_due: false,
            is_mid_line: false,
            unrecorded: Vec::new(),
            kept: Vec::new(),
        }
    }

    /// Whether a policy would let every line pass, and charge nothing for it.
    pub fn is_all_free(lines: &[u8], limits: Limits, judge: &mut dyn Judge) -> bool {
        wire::line_pieces(lines).all(|(line, _)| admit::is_free(line, limits, judge))
    }

    /// No bytes mean the end of the stream. If that leaves it waiting, say so again afterwards.
    pub fn client_bytes(
        &mut self,
        bytes: &[u8],
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        if self.is_undecided() {
            self.kept.extend_from_slice(bytes);
            // Searching all that is kept after every piece would take quadratic time.
            let is_short = self.kept.len() <= bytes.len().max(SHORT_LINE);
            if is_short || bytes.is_empty() || bytes.contains(&b'\n') {
                self.sort_lines(bytes.is_empty(), session, judge, out);
            }
            if self.kept.len() > session.limits().max_message_bytes {
                self.shed(session, judge, out);
            }
        } else {
            self.pass(bytes, session, judge, out);
        }
        if bytes.is_empty() && !self.is_waiting() {
            session.client_eof(judge, out);
        }
    }

    /// No bytes mean the end of the stream.
    pub fn server_bytes(
        &mut self,
        bytes: &[u8],
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        let has_answered = self.witness.came_out(bytes) && self.saw_mcp;
        // No server repeats its client's requests.
        let is_echo =
            self.is_undecided() && !has_answered && wire::sniff(bytes) == Sniff::ClientRequest;
        if is_echo || bytes.is_empty() {
            self.give_up(session, judge, out);
        }
        if self.stage == TrialStage::Bystander {
            out.to_client.extend_from_slice(bytes);
            if has_answered {
                self.put_right(bytes.ends_with(b"\n"), session, judge);
            }
            return;
        }
        if has_answered {
            judge.answered(false);
            let mut first_call = std::mem::take(&mut self.unrecorded);
            if !first_call.is_empty() {
                first_call.truncate(first_call.trim_ascii_end().len());
                first_call.push(b'\n');
                session.client_bytes(&first_call, judge, &mut Outbox::default());
            }
        }
        if bytes.is_empty() {
            session.server_eof(judge, out);
        } else {
            session.read_server(bytes, self.is_undecided() && !has_answered, judge, out);
        }
        if has_answered {
            self.enter(TrialStage::Proven, session, judge, out);
        }
    }

    /// Call this when it has kept bytes back for a while. A first request may take its time.
    pub fn end_silence(
        &mut self,
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        if self.kept.is_empty() {
            return;
        }
        if self.is_answer_due
            || self.kept.len() <= LONG_LINE && wire::sniff(&self.kept) == Sniff::Foreign
        {
            self.give_up(session, judge, out);
        }
    }

    /// Takes it for a bystander, unless that is decided.
    pub fn give_up(&mut self, session: &mut StdioSession, judge: &mut dyn Judge, out: &mut Outbox) {
        if self.is_undecided() {
            // The session may hold back the start of what could have been a list of tools.
            session.server_eof(judge, out);
            session.close(judge);
            self.enter(TrialStage::Bystander, session, judge, out);
        }
    }

    /// Decides on the start of a line that is too long to keep.
    pub fn shed(&mut self, session: &mut StdioSession, judge: &mut dyn Judge, out: &mut Outbox) {
        if self.stage != TrialStage::Listening || self.kept.is_empty() {
            return;
        }
        if wire::sniff(&self.kept) != Sniff::ClientRequest {
            self.give_up(session, judge, out);
        } else if self.is_answer_due {
            self.stage = TrialStage::Waiting;
        } else {
            self.saw_mcp = true;
            self.enter(TrialStage::Presumed, session, judge, out);
        }
    }

    /// Whether it keeps a call back. Feed it nothing more meanwhile.
    pub fn is_waiting(&self) -> bool {
        self.stage == TrialStage::Waiting
    }

    /// Whether an answer would have calls judged.
    pub fn has_calls_to_judge(&self) -> bool {
        self.is_waiting() || !self.unrecorded.is_empty()
    }

    /// `None` if the process is governed.
    pub fn standing(&self) -> Option<Standing> {
        match self.stage {
            TrialStage::Listening => Some(Standing::Undecided),
            // What it keeps back goes on unjudged if the trial is cut short.
            TrialStage::Waiting | TrialStage::Bystander => Some(Standing::Bystander),
            TrialStage::Presumed | TrialStage::Proven => None,
        }
    }

    /// The session needs it no longer.
    pub fn is_over(&self) -> bool {
        self.stage == TrialStage::Proven
    }

    /// The bytes that it keeps back from the process.
    pub fn buffered(&self) -> usize {
        self.kept.len()
    }

    /// The size of its copy of a call that has passed, and is judged once the process answers.
    pub fn unrecorded_bytes(&self) -> usize {
        self.unrecorded.len()
    }

    fn is_undecided(&self) -> bool {
        matches!(self.stage, TrialStage::Listening | TrialStage::Waiting)
    }

    fn sort_lines(
        &mut self,
        has_ended: bool,
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        let bytes = std::mem::take(&mut self.kept);
        let mut rest = bytes.as_slice();
        let mut next = self.stage;
        for (line, is_whole) in wire::line_pieces(&bytes) {
            if next != TrialStage::Listening {
                break;
            }
            let mut is_passed = true;
            if self.is_mid_line {
                session.client_bytes(line, judge, out);
                self.is_mid_line = !is_whole;
            } else if is_whole || has_ended {
                (next, is_passed) = self.sort_line(line, session, judge, out);
            } else {
                if !wire::could_be_message(line) {
                    next = TrialStage::Bystander;
                }
                break;
            }
            if is_passed {
                self.witness.went_in(line);
                rest = &rest[line.len()..];
            }
        }
        self.kept = rest.to_vec();
        match next {
            TrialStage::Bystander => self.give_up(session, judge, out),
            TrialStage::Presumed => self.enter(next, session, judge, out),
            _ => self.stage = next,
        }
    }

    /// Returns the next stage, and whether the line has been dealt with.
    fn sort_line(
        &mut self,
        line: &[u8],
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) -> (TrialStage, bool) {
        self.note_mcp(line);
        let kind = LineKind::of(line);
        match kind {
            LineKind::Other => return (TrialStage::Bystander, false),
            LineKind::Call if self.is_answer_due => return (TrialStage::Waiting, false),
            LineKind::Call if !self.is_awaited && admit::is_free(line, session.limits(), judge) => {
                out.to_server.extend_from_slice(line);
                self.unrecorded = line.to_vec();
            }
            _ => {
                let sent = out.to_server.len();
                session.client_bytes(line, judge, out);
                if !line.ends_with(b"\n") {
                    session.client_eof(judge, out);
                }
                if out.to_server.get(sent..) != Some(line) {
                    return (TrialStage::Presumed, true);
                }
            }
        }
        // With no handshake, a client need not wait for one call before it makes the next.
        self.is_answer_due |=
            kind == LineKind::Opening || kind == LineKind::Call && !self.is_awaited;
        (TrialStage::Listening, true)
    }

    /// Moves to a stage in which nothing is kept back.
    fn enter(
        &mut self,
        stage: TrialStage,
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        self.stage = stage;
        let kept = std::mem::take(&mut self.kept);
        self.pass(&kept, session, judge, out);
    }

    fn pass(
        &mut self,
        bytes: &[u8],
        session: &mut StdioSession,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        self.note_mcp(bytes);
        self.witness.went_in(bytes);
        if self.stage != TrialStage::Bystander {
            return session.client_bytes(bytes, judge, out);
        }
        out.to_server.extend_from_slice(bytes);
        if let Some(&last) = bytes.last() {
            self.is_mid_line = last != b'\n';
        }
    }

    fn note_mcp(&mut self, bytes: &[u8]) {
        self.saw_mcp = self.saw_mcp || wire::sniff(bytes) == Sniff::ClientRequest;
    }

    /// A bystander has answered, so it is governed from its next line on.
    fn put_right(
        &mut self,
        is_between_lines: bool,
        session: &mut StdioSession,
        judge: &mut dyn Judge,
    ) {
        judge.answered(true);
        *session = if is_between_lines {
            StdioSession::recovered(session.limits())
        } else {
            StdioSession::new(session.limits(), true)
        };
        if self.is_mid_line {
            session.skip_line();
        }
        self.stage = TrialStage::Proven;
    }
}
