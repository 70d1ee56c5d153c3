//! A session over two byte streams of lines.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Conversation, Forward, Origin, Outlet, RefusedPayload, ReplyReader};
use crate::judge::Judge;
use crate::wire::{self, Flaw, Frame, Framer, Framing, Limits};

/// How long an adopted server must be silent before it is taken to be between lines. One that
/// was in the middle of a reply writes the rest as soon as we read.
pub const BOUNDARY_PATIENCE: Duration = Duration::from_secs(1);

const FORMAT_VERSION: u32 = 1;

/// Bytes to be written, in order. The session only appends.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    #[serde(with = "crate::wire::compact")]
    pub to_server: Vec<u8>,
    #[serde(with = "crate::wire::compact")]
    pub to_client: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StdioSession {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    framer: Framer,
    lines: LineHandler,
}

/// All but the framer, which lends it one line at a time.
#[derive(Debug, Serialize, Deserialize)]
struct LineHandler {
    conversation: Conversation,
    replies: ReplyReader,
    /// The overlong client line under way, unless it is being forwarded.
    discarding: Option<RefusedPayload>,
    client_sees: ClientPosition,
    /// Our own replies, waiting for the server's line to end.
    #[serde(with = "crate::wire::compact")]
    queued: Vec<u8>,
}

/// Where the bytes sent to the client end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum ClientPosition {
    BetweenLines,
    MidLine,
    Unknown,
}

impl StdioSession {
    /// An `adopted` server may be in the middle of a reply.
    pub fn new(limits: Limits, adopted: bool) -> Self {
        let position = if adopted {
            ClientPosition::Unknown
        } else {
            ClientPosition::BetweenLines
        };
        Self::with(Conversation::new(limits), position)
    }

    /// After a crash, for a session that was at a boundary. Its open requests are unknown.
    pub fn recovered(limits: Limits) -> Self {
        Self::with(
            Conversation::recovered(limits),
            ClientPosition::BetweenLines,
        )
    }

    fn with(conversation: Conversation, client_sees: ClientPosition) -> Self {
        Self {
            version: FORMAT_VERSION,
            framer: Framer::new(conversation.limits.max_message_bytes),
            lines: LineHandler {
                conversation,
                replies: ReplyReader::default(),
                discarding: None,
                client_sees,
                queued: Vec::new(),
            },
        }
    }

    pub fn client_bytes(&mut self, bytes: &[u8], judge: &mut dyn Judge, out: &mut Outbox) {
        let max_bytes = self.lines.conversation.limits.max_message_bytes;
        let flaw = || Flaw::too_long(max_bytes);
        self.framer.feed(bytes, &mut |frame| {
            self.lines.client_frame(frame, flaw, judge, out)
        });
    }

    /// For a new session whose server already has the start of the client's line: the rest of
    /// that line passes unjudged, since withholding it would corrupt the next one.
    pub fn skip_line(&mut self) {
        self.framer.join_mid_line();
    }

    pub fn limits(&self) -> Limits {
        self.lines.conversation.limits
    }

    /// Whether the client is in the middle of a line.
    pub fn partial_line(&self) -> bool {
        !self.framer.is_between_lines()
    }

    /// Some servers run a last line that has no ending, so it is judged like any other.
    pub fn client_eof(&mut self, judge: &mut dyn Judge, out: &mut Outbox) {
        self.framer.finish(&mut |frame| {
            self.lines
                .client_frame(frame, Flaw::out_of_memory, judge, out)
        });
    }

    /// Frees the unfinished client line by treating it as too large.
    pub fn shed(&mut self, judge: &mut dyn Judge, out: &mut Outbox) {
        self.framer.shed(&mut |frame| {
            self.lines
                .client_frame(frame, Flaw::out_of_memory, judge, out)
        });
    }

    pub fn server_bytes(&mut self, bytes: &[u8], judge: &mut dyn Judge, out: &mut Outbox) {
        self.read_server(bytes, false, judge, out);
    }

    /// `is_on_trial` says that the process may be no server.
    pub(super) fn read_server(
        &mut self,
        bytes: &[u8],
        is_on_trial: bool,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        let lines = &mut self.lines;
        for (piece, ends_line) in wire::line_pieces(bytes) {
            lines.replies.is_doubted = is_on_trial || lines.client_sees == ClientPosition::Unknown;
            lines
                .replies
                .feed(piece, &mut lines.conversation, judge, &mut out.to_client);
            if ends_line {
                lines.replies.end(judge, &mut out.to_client);
                lines.reach_boundary(out);
            } else if !lines.replies.is_withholding()
                || lines.client_sees == ClientPosition::Unknown
            {
                lines.client_sees = ClientPosition::MidLine;
            }
        }
    }

    /// Replies that wait behind a line which will never end are dropped: the client sees the
    /// same cut-off line as it would without us.
    pub fn server_eof(&mut self, judge: &mut dyn Judge, out: &mut Outbox) {
        if !self.lines.replies.is_between_payloads() {
            self.lines.replies.end(judge, &mut out.to_client);
            self.lines.client_sees = ClientPosition::MidLine;
        }
        self.assume_boundary(out);
        self.lines.queued = Vec::new();
    }

    /// Tells the client if the tools that it may see have changed. Returns false while the server
    /// is in the middle of a line: call it again later.
    pub fn announce_list_changes(&mut self, judge: &mut dyn Judge, out: &mut Outbox) -> bool {
        let lines = &mut self.lines;
        if !lines.replies.is_between_payloads() {
            return false;
        }
        for outlet in [Outlet::Session, Outlet::Subscriptions(Origin::default())] {
            for notification in lines.conversation.list_changes(outlet, judge) {
                lines.answer(&notification, out);
            }
        }
        true
    }

    /// Ends the calls that are still open as unanswered.
    pub fn close(&mut self, judge: &mut dyn Judge) {
        self.lines.conversation.close(judge);
    }

    /// Whether a reply of ours waits on an adopted server that has written nothing yet. After
    /// [`BOUNDARY_PATIENCE`], call [`Self::assume_boundary`].
    pub fn awaits_boundary(&self) -> bool {
        self.lines.client_sees == ClientPosition::Unknown && !self.lines.queued.is_empty()
    }

    /// Takes an adopted server's silence to mean that it is between lines.
    pub fn assume_boundary(&mut self, out: &mut Outbox) {
        if self.lines.client_sees == ClientPosition::Unknown {
            self.lines.reach_boundary(out);
        }
    }

    /// All bytes held inside.
    pub fn buffered(&self) -> usize {
        self.framer.buffered() + self.lines.replies.buffered() + self.queued()
    }

    /// The part of [`Self::buffered`] that is the client's unfinished line.
    pub fn buffered_request(&self) -> usize {
        self.framer.buffered()
    }

    /// Whether the server has yet to answer a call, a request for a list or a handshake.
    pub fn awaits_reply(&self) -> bool {
        self.lines.conversation.awaits_any()
    }

    pub fn replies(&self) -> &ReplyReader {
        &self.lines.replies
    }

    pub fn replies_mut(&mut self) -> &mut ReplyReader {
        &mut self.lines.replies
    }

    /// The part of [`Self::buffered`] that only the server's progress can free. A relay stops
    /// reading from the client while this is large.
    pub fn queued(&self) -> usize {
        self.lines.queued.len()
    }

    /// Whether [`Self::recovered`] could take over from here without losing or misplacing a byte.
    pub fn is_at_boundary(&self) -> bool {
        self.framer.is_between_lines()
            && self.lines.replies.is_between_payloads()
            && self.lines.queued.is_empty()
    }

    /// The bytes held inside, unjudged and unfiltered, for a copier that takes over when
    /// enforcement is switched off.
    pub fn into_passthrough(mut self, judge: &mut dyn Judge, out: &mut Outbox) {
        self.framer.finish(&mut |frame| {
            if let Frame::Line(partial) = frame {
                out.to_server.extend_from_slice(partial);
            }
        });
        self.server_eof(judge, out);
        self.close(judge);
    }
}

impl LineHandler {
    fn client_frame(
        &mut self,
        frame: Frame<'_>,
        flaw: impl Fn() -> Flaw,
        judge: &mut dyn Judge,
        out: &mut Outbox,
    ) {
        let (bytes, first, last) = match frame {
            Frame::Line(line) => return self.client_line(line, judge, out),
            Frame::Excess { bytes, first, last } => (bytes, first, last),
        };
        if first {
            self.discarding = RefusedPayload::record(flaw(), judge);
        }
        match &mut self.discarding {
            Some(refused) => refused.feed(bytes),
            None => out.to_server.extend_from_slice(bytes),
        }
        if let Some(refused) = self.discarding.take_if(|_| last) {
            self.answer(&refused.answer(), out);
        }
    }

    fn client_line(&mut self, line: &[u8], judge: &mut dyn Judge, out: &mut Outbox) {
        let payload = wire::without_ending(line);
        if payload.iter().all(|byte| matches!(byte, b' ' | b'\t')) {
            return out.to_server.extend_from_slice(line);
        }
        let admission = self
            .conversation
            .admit(payload, Framing::Line, Origin::default(), judge);
        match admission.forward {
            Forward::Unchanged => out.to_server.extend_from_slice(line),
            Forward::Part(batch) => {
                out.to_server.extend(batch);
                out.to_server.extend(line.iter().skip(payload.len()));
            }
            Forward::Nothing => {}
        }
        if let Some(answer) = admission.answer {
            self.answer(&answer, out);
        }
    }

    fn answer(&mut self, answer: &[u8], out: &mut Outbox) {
        let place = match self.client_sees {
            ClientPosition::BetweenLines => &mut out.to_client,
            ClientPosition::MidLine | ClientPosition::Unknown => &mut self.queued,
        };
        place.extend_from_slice(answer);
        place.push(b'\n');
    }

    fn reach_boundary(&mut self, out: &mut Outbox) {
        self.client_sees = ClientPosition::BetweenLines;
        out.to_client.extend(std::mem::take(&mut self.queued));
    }
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT_VERSION => Ok(FORMAT_VERSION),
        other => Err(serde::de::Error::custom(format!(
            "the session was saved in format {other}, and this mcpfence reads format {FORMAT_VERSION}"
        ))),
    }
}
