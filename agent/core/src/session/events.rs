//! Relays a stream of server-sent events, and changes only the data of one that lists hidden tools.

use super::replies::move_to;
use super::{Conversation, ReplyReader};
use crate::judge::Judge;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// Longer than any field name that means something.
const MAX_NAME: usize = 16;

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
                    LinePart::Name if byte == b':' => self.end_name(conversation, judge),
                    LinePart::Name if self.name.len() < MAX_NAME => self.name.push(byte),
                    LinePart::Data => self.data(piece, conversation, judge),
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
        self.held.len() + self.queued.len()
    }

    fn end_name(&mut self, conversation: &mut Conversation, judge: &mut dyn Judge) {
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
            self.data(separator, conversation, judge);
        }
    }

    /// The blank that may follow the colon goes along, since it means nothing to JSON.
    fn data(&mut self, bytes: &[u8], conversation: &mut Conversation, judge: &mut dyn Judge) {
        // The client gets the event as written, and not the bare payload.
        self.replies
            .feed(bytes, conversation, judge, &mut Vec::new());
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
            self.end_name(conversation, judge);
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
        if self.has_data && self.replies.end(judge, &mut payload) {
            replace_data(&held, &payload, out);
        } else {
            move_to(out, held);
        }
        self.in_event = false;
        self.has_data = false;
    }

    fn pass(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        // Comments amid an event's data must not be held without end.
        const MAX_OTHER_BYTES: usize = 1 << 20;
        if self.replies.is_withholding()
            && self.held.len() <= 8 * self.replies.buffered() + MAX_OTHER_BYTES
        {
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
    for (index, line) in payload.split(|&byte| byte == b'\n').enumerate() {
        if index > 0 {
            out.extend([separator, b"data"].concat());
        }
        out.push(b':');
        out.extend_from_slice(line);
    }
    out.extend_from_slice(ending);
    for (line, ending) in old.filter(|(line, _)| field(line).0 != b"data") {
        out.extend([line, ending].concat());
    }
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
