//! Relays a stream of server-sent events, and changes only their data.

use super::screen::move_to;
use super::{Conversation, ReplyReader};
use crate::judge::Judge;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Longer than any field name that means something.
const MAX_NAME: usize = 16;
/// Comments amid an event's data must not be held without end.
const MAX_OTHER_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LinePart {
    Name,
    Data,
    OtherValue,
}

#[derive(Debug)]
pub struct EventReader {
    replies: ReplyReader,
    part: LinePart,
    name: Vec<u8>,
    after_return: bool,
    /// Clients skip a byte order mark only here. Later it is part of an unknown field's name.
    on_first_line: bool,
    /// The event has a field, so that ours cannot go in before its end.
    in_event: bool,
    has_data: bool,
    resumable: bool,
    /// The event as written, from the first colon of its data on, while that is withheld.
    held: Vec<u8>,
    /// For an event too long to hold, whose data we write as it comes: its other lines so far.
    /// `held` then has only the line under way.
    other_lines: Option<Vec<u8>>,
    /// Events of our own that wait for the server's to end.
    queued: Vec<u8>,
}

impl EventReader {
    pub fn new(replies: ReplyReader) -> Self {
        Self {
            replies,
            part: LinePart::Name,
            name: Vec::new(),
            after_return: false,
            on_first_line: true,
            in_event: false,
            has_data: false,
            resumable: false,
            held: Vec::new(),
            other_lines: None,
            queued: Vec::new(),
        }
    }

    /// Takes the next bytes, and appends to `out` what the client may have now.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        while let Some(&byte) = bytes.first() {
            let ends_line = matches!(byte, b'\r' | b'\n');
            let length = match self.part {
                LinePart::Data | LinePart::OtherValue if !ends_line => {
                    memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len())
                }
                _ if bytes.starts_with(b"\r\n") => 2,
                _ => 1,
            };
            let piece;
            (piece, bytes) = bytes.split_at(length);
            let after_return = std::mem::replace(&mut self.after_return, piece == b"\r");
            if after_return && piece == b"\n" {
                self.pass(piece, out);
            } else if ends_line {
                self.end_line(piece, conversation, judge, out);
            } else {
                match self.part {
                    LinePart::Name if byte == b':' => self.end_name(conversation, judge, out),
                    LinePart::Name if self.name.len() < MAX_NAME => self.name.push(byte),
                    LinePart::Data => self.data(piece, conversation, judge, out),
                    LinePart::Name | LinePart::OtherValue => {}
                }
                self.pass(piece, out);
            }
        }
    }

    /// Ends the stream. Some clients act on an event that was cut short, so it is still filtered.
    pub fn finish(&mut self, judge: &mut dyn Judge, out: &mut Vec<u8>) {
        self.end_event(judge, out);
    }

    /// Sends a message of ours as an event, once no event of the server's is under way.
    pub fn inject(&mut self, message: &[u8], out: &mut Vec<u8>) {
        self.queued
            .extend([b"event: message\ndata: ", message, b"\n\n"].concat());
        self.send_queued(out);
    }

    /// The size of our own events that wait.
    pub fn queued(&self) -> usize {
        self.queued.len()
    }

    /// Whether an event had an id, so that the client can ask for the rest on another stream.
    pub fn is_resumable(&self) -> bool {
        self.resumable
    }

    pub fn replies(&self) -> &ReplyReader {
        &self.replies
    }

    pub fn replies_mut(&mut self) -> &mut ReplyReader {
        &mut self.replies
    }

    /// The bytes held here, beside those in [`Self::replies`].
    pub fn buffered(&self) -> usize {
        self.held.len() + self.other_lines.as_ref().map_or(0, Vec::len) + self.queued.len()
    }

    fn end_name(
        &mut self,
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        let name = match self.name.strip_prefix(BYTE_ORDER_MARK) {
            Some(name) if self.on_first_line => name,
            _ => &self.name,
        };
        self.in_event |= !name.is_empty();
        self.resumable |= name == b"id";
        self.part = LinePart::OtherValue;
        if name == b"data" {
            self.part = LinePart::Data;
            let separator = if self.has_data { &b"\n"[..] } else { b"" };
            self.has_data = true;
            self.data(separator, conversation, judge, out);
        }
    }

    /// The blank that may follow the colon goes along, since it means nothing to JSON.
    fn data(
        &mut self,
        bytes: &[u8],
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        let mut payload = Vec::new();
        self.replies.feed(bytes, conversation, judge, &mut payload);
        // Otherwise the client gets the event as written, and not the bare payload.
        if self.replies.is_screening() && !payload.is_empty() {
            self.write_own_data(out);
            write_data(&payload, b"\n", out);
        }
    }

    fn write_own_data(&mut self, out: &mut Vec<u8>) {
        if self.other_lines.is_some() {
            return;
        }
        out.push(b':');
        let other_lines = self.other_lines.insert(Vec::new());
        let held = std::mem::take(&mut self.held);
        for (line, ending) in lines(&held).skip(1) {
            if ending.is_empty() {
                self.held = line.to_vec();
            } else if field(line).0 != b"data" {
                other_lines.extend([line, b"\n"].concat());
            }
        }
    }

    fn end_line(
        &mut self,
        ending: &[u8],
        conversation: &mut Conversation,
        judge: &mut dyn Judge,
        out: &mut Vec<u8>,
    ) {
        if self.part == LinePart::Name && self.name.is_empty() {
            self.end_event(judge, out);
        } else if self.part == LinePart::Name && self.has_data {
            self.end_name(conversation, judge, out);
        }
        if let Some(other_lines) = &mut self.other_lines {
            let line = std::mem::take(&mut self.held);
            if self.part == LinePart::OtherValue && other_lines.len() + line.len() < MAX_OTHER_BYTES
            {
                other_lines.extend([&line[..], b"\n"].concat());
            }
        }
        self.pass(ending, out);
        self.part = LinePart::Name;
        self.name.clear();
        self.on_first_line = false;
        self.send_queued(out);
    }

    fn end_event(&mut self, judge: &mut dyn Judge, out: &mut Vec<u8>) {
        let held = std::mem::take(&mut self.held);
        let mut payload = Vec::new();
        let is_changed = self.has_data && self.replies.end(judge, &mut payload);
        if let Some(other_lines) = self.other_lines.take() {
            write_data(&payload, b"\n", out);
            out.push(b'\n');
            out.extend(other_lines);
        } else if is_changed {
            replace_data(&held, &payload, out);
        } else {
            move_to(out, held);
        }
        self.in_event = false;
        self.has_data = false;
    }

    fn pass(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let has_room = self.held.len() <= 8 * self.replies.buffered() + MAX_OTHER_BYTES;
        if self.replies.is_screening() && !has_room {
            self.write_own_data(out);
        }
        if self.other_lines.is_some() {
            let is_kept = self.part != LinePart::Data && !matches!(bytes, [b'\r' | b'\n', ..]);
            if is_kept && self.held.len() < MAX_OTHER_BYTES {
                self.held.extend_from_slice(bytes);
            }
            return;
        }
        if has_room && (self.replies.is_withholding() || self.replies.is_screening()) {
            return self.held.extend_from_slice(bytes);
        }
        self.replies.stop_withholding();
        move_to(out, std::mem::take(&mut self.held));
        out.extend_from_slice(bytes);
    }

    fn send_queued(&mut self, out: &mut Vec<u8>) {
        if !self.in_event && self.part == LinePart::Name && self.name.is_empty() {
            out.extend(std::mem::take(&mut self.queued));
        }
    }
}

/// `held` starts at the colon of an event's first data line. Its other fields are kept.
fn replace_data(held: &[u8], payload: &[u8], out: &mut Vec<u8>) {
    let mut old = lines(held);
    let ending = old.next().map_or(&b""[..], |(_, ending)| ending);
    let separator = if ending.is_empty() { b"\n" } else { ending };
    out.push(b':');
    write_data(payload, separator, out);
    out.extend_from_slice(ending);
    for (line, ending) in old.filter(|(line, _)| field(line).0 != b"data") {
        out.extend([line, ending].concat());
    }
}

/// Goes on with a data line, and starts a new one for each line of the payload.
fn write_data(payload: &[u8], separator: &[u8], out: &mut Vec<u8>) {
    let mut written = 0;
    for end in memchr::memchr_iter(b'\n', payload) {
        out.extend([&payload[written..end], separator, b"data:"].concat());
        written = end + 1;
    }
    out.extend_from_slice(&payload[written..]);
}

/// Each line and its ending, which only the last can lack.
fn lines(mut bytes: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    std::iter::from_fn(move || {
        bytes.first()?;
        let line =
            bytes.split_off(..memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len()))?;
        let length = if bytes.starts_with(b"\r\n") {
            2
        } else {
            bytes.len().min(1)
        };
        Some((line, bytes.split_off(..length)?))
    })
}

fn field(line: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = line.splitn(2, |&byte| byte == b':');
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default().trim_ascii(),
    )
}

/// How a stream begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstEvent<'a> {
    NeedMore,
    /// It is the 2024-11-05 transport, and the client is to post to this address.
    Endpoint(&'a [u8]),
    Other,
}

pub fn first_event(bytes: &[u8]) -> FirstEvent<'_> {
    let mut is_endpoint = false;
    let mut data = None;
    let whole_lines = lines(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes))
        .take_while(|(_, ending)| !ending.is_empty());
    for (line, _) in whole_lines {
        match (field(line), data) {
            (_, Some(address)) if line.is_empty() && is_endpoint => {
                return FirstEvent::Endpoint(address);
            }
            (_, Some(_)) if line.is_empty() => return FirstEvent::Other,
            ((b"event", name), _) => is_endpoint = name == b"endpoint",
            ((b"data", value), _) => data = Some(value),
            _ => {}
        }
    }
    FirstEvent::NeedMore
}
