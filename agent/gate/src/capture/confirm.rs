//! Decides whether a held read is an MCP client's request.

use std::time::{Duration, Instant};

use mcpfence_core::wire::{self, LineKind, Sniff};
use mcpfence_link::hold::HeldInput;
use serde::de::IgnoredAny;

use super::socket::HoldSocket;

/// How long a held process waits for the rest of a message that has only begun.
pub const PATIENCE: Duration = Duration::from_secs(1);
/// Less than a pipe holds, since its writer cannot go on until someone reads.
const LOOK_AHEAD: usize = 32 << 10;

/// What we have seen of a process's input.
pub struct SeenInput {
    pub bytes: Vec<u8>,
    /// How many of them the process has read. The others are still in the channel.
    pub read: usize,
    /// They start in the middle of a line.
    mid_line: bool,
    /// The process was stopped on them, so the channel holds just what comes next.
    is_held: bool,
    /// Nothing more will come.
    is_complete: bool,
    /// The process has read what no client sends, here or before.
    fed_other: bool,
    pub verdict: Sniff,
}

/// Who would send such input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// Prose, responses, a log's records: no client.
    Other,
    /// All of the input, with nothing in it to judge or to filter.
    Harmless,
    /// One message, whose sender waits.
    Awaited,
    /// Requests that were sent without waiting, of which a call is the first.
    Calls,
    /// The same, with a harmless request first.
    Conversation,
    /// The start of one object, which in all that we can see names no tool and no protocol.
    LongObject,
}

impl SeenInput {
    /// From the held reads in full, or else from what the event shows of the first.
    pub fn new(held: &HeldInput) -> Self {
        let window = Self::of(&held.window.bytes, held.window.mid_line, held.fed_other);
        if held.reads.bytes.is_empty() {
            return window;
        }
        let mut seen = Self::of(&held.reads.bytes, held.reads.mid_line, held.fed_other);
        seen.is_held = true;
        if window.verdict == Sniff::ClientRequest {
            seen.verdict = window.verdict;
        }
        seen
    }

    fn of(bytes: &[u8], mid_line: bool, fed_other: bool) -> Self {
        Self {
            bytes: bytes.to_vec(),
            read: bytes.len(),
            mid_line,
            is_held: false,
            is_complete: false,
            fed_other,
            verdict: sniff(bytes, mid_line),
        }
    }

    /// Looks into the channel, without taking anything out.
    pub fn peek(&mut self, socket: &HoldSocket) {
        if !self.is_held {
            return;
        }
        let peeked = socket.peek();
        self.bytes.truncate(self.read);
        self.bytes.extend_from_slice(&peeked.bytes);
        self.is_complete = peeked.has_ended && peeked.bytes.len() < LOOK_AHEAD;
        if self.verdict == Sniff::NeedMore {
            self.verdict = sniff(&self.bytes, self.mid_line);
        }
    }

    /// Peeks until the first message tells what it is. If it still does not, the verdict stays
    /// `NeedMore`, and the message must be treated as a request.
    pub fn wait_for_verdict(&mut self, socket: &HoldSocket) {
        let start = Instant::now();
        while self.is_held && self.verdict == Sniff::NeedMore {
            if self.is_complete {
                self.verdict = Sniff::Foreign;
            } else if self.bytes.len() - self.read >= LOOK_AHEAD || start.elapsed() > PATIENCE {
                let last_line = self.bytes.rsplit(|&byte| byte == b'\n').next();
                if last_line.is_some_and(wire::starts_other_message) {
                    self.verdict = Sniff::Unclear;
                }
                return;
            } else {
                // With unread bytes in the channel, poll cannot wait for more.
                std::thread::sleep(start.elapsed() / 4 + Duration::from_micros(200));
                self.peek(socket);
            }
        }
    }

    /// Whether messages come in `Content-Length` frames. A header may have been read earlier, and
    /// then the sign is a message that does not end with its line.
    pub fn is_framed(&self) -> bool {
        let first_line = wire::line_pieces(&self.bytes).next();
        let is_unended = first_line.is_some_and(|(line, is_whole)| {
            line.starts_with(b"{") && !(is_whole && line.trim_ascii_end().ends_with(b"}"))
        });
        wire::frame_body(&self.bytes).is_some() || self.fed_other && !self.mid_line && is_unended
    }

    pub fn shape(&self) -> Shape {
        if self.fed_other {
            return Shape::Other;
        }
        let mut kinds = Vec::new();
        for kind in self.line_kinds() {
            match kind {
                LineKind::Other => return Shape::Other,
                LineKind::Opening | LineKind::Call => kinds.push(kind),
                LineKind::Blank | LineKind::Notification => {}
            }
        }
        let may_list = self.mentions("list");
        match kinds[..] {
            [_] if self.is_long_object() => Shape::LongObject,
            _ if self.is_complete && !may_list && !kinds.contains(&LineKind::Call) => {
                Shape::Harmless
            }
            [] | [_] if !self.is_complete => Shape::Awaited,
            [LineKind::Opening, ..] if kinds.contains(&LineKind::Call) => Shape::Conversation,
            _ => Shape::Calls,
        }
    }

    pub fn may_hold_a_call(&self) -> bool {
        self.line_kinds().any(|kind| kind == LineKind::Call)
    }

    fn line_kinds(&self) -> impl Iterator<Item = LineKind> {
        let lines = wire::line_pieces(whole_lines(&self.bytes, self.mid_line));
        lines.map(|(line, is_whole)| {
            if is_whole || self.is_complete {
                LineKind::of(line)
            } else if wire::could_be_message(line) {
                LineKind::Call
            } else {
                LineKind::Other
            }
        })
    }

    fn is_long_object(&self) -> bool {
        const KEYS: [&str; 4] = ["\"jsonrpc\"", "\"name\"", "\"arguments\"", "\"uri\""];
        self.verdict == Sniff::NeedMore
            && self.bytes.len() >= LOOK_AHEAD
            && !KEYS.iter().any(|key| self.mentions(key))
    }

    fn mentions(&self, text: &str) -> bool {
        memchr::memmem::find(&self.bytes, text.as_bytes()).is_some()
    }

    /// The whole lines in view, if the feeder sent them with no wait for an answer.
    pub fn batch(&self) -> Option<&[u8]> {
        let bytes = whole_lines(&self.bytes, self.mid_line);
        if self.is_complete {
            return Some(bytes);
        }
        let end = memchr::memrchr(b'\n', bytes).filter(|_| bytes.len() >= LOOK_AHEAD)?;
        Some(&bytes[..=end])
    }

    /// Whether the feeder has stopped for now, and may send more.
    pub fn is_paused(&self) -> bool {
        self.is_held && !self.is_complete && self.bytes.len() == self.read
    }
}

/// Whether the bytes start with a value that lies inside a larger one. Nothing else can show
/// that a server which we have only just found was in the middle of a line.
pub fn starts_inside_a_message(bytes: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let is_value = values.next().is_some_and(|value| value.is_ok());
    let mut rest = bytes.iter().skip(values.byte_offset());
    is_value && matches!(rest.find(|&&byte| byte != b' '), Some(b',' | b'}' | b']'))
}

fn sniff(bytes: &[u8], mid_line: bool) -> Sniff {
    match wire::frame_body(bytes) {
        Some(body) => wire::sniff_payload(body),
        None => wire::sniff(whole_lines(bytes, mid_line)),
    }
}

fn whole_lines(bytes: &[u8], mid_line: bool) -> &[u8] {
    match memchr::memchr(b'\n', bytes) {
        Some(end) if mid_line => &bytes[end + 1..],
        _ => bytes,
    }
}
