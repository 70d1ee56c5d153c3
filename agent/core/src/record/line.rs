//! A record as one line of JSON that ends in `"prev":"…","hash":"…"}`.
//!
//! `hash` is the SHA-256 of the line up to the comma before it, so it covers `prev` too.

use std::borrow::Cow;
use std::fmt::Write as _;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::event::Event;
pub use super::head::{BadHead, Head};
use super::head::{HEX_LEN, to_hex, unhex};
use crate::text;

pub const VERSION: u32 = 1;

const PREV_KEY: &[u8] = b",\"prev\":\"";
const HASH_KEY: &[u8] = b",\"hash\":\"";
const HASH_FIELD_LEN: usize = HASH_KEY.len() + HEX_LEN + 2;
const PREV_FIELD_LEN: usize = PREV_KEY.len() + HEX_LEN + 1;

/// A fixed number of digits, so that times compare as text.
const TIME: DateTimePrinter = DateTimePrinter::new().precision(Some(6));

pub fn time_text(time: Timestamp) -> String {
    TIME.timestamp_to_string(&time)
}

/// The machine and the boot that a record comes from, ready to append to a line.
pub struct Origin(String);

impl Origin {
    pub fn new(host: &str, boot: &str) -> Self {
        let host = serde_json::Value::from(text::printable(host));
        let boot = serde_json::Value::from(text::printable(boot));
        Self(format!(",\"host\":{host},\"boot\":{boot}"))
    }
}

/// Appends the line that follows `prev`, with its newline, and gives the new head.
pub fn encode(
    out: &mut Vec<u8>,
    prev: Head,
    time: Timestamp,
    origin: &Origin,
    event: &Event,
) -> serde_json::Result<Head> {
    let start = out.len();
    let seq = prev.seq.saturating_add(1);
    out.extend_from_slice(b"{\"v\":");
    serde_json::to_writer(&mut *out, &VERSION)?;
    out.extend_from_slice(b",\"seq\":");
    serde_json::to_writer(&mut *out, &seq)?;
    out.extend_from_slice(b",\"time\":\"");
    TIME.print_timestamp(&time, &mut *out)
        .map_err(serde::ser::Error::custom)?;
    out.push(b'"');

    // The event's own braces give way to the fields on either side.
    let body = out.len();
    serde_json::to_writer(&mut *out, event)?;
    out[body] = b',';
    out.pop();
    if out[body..].iter().fold(0, |most, &byte| byte.max(most)) >= 0x7f {
        let escaped = terminal_safe(&String::from_utf8_lossy(&out[body..])).into_owned();
        out.truncate(body);
        out.extend_from_slice(escaped.as_bytes());
    }

    out.extend_from_slice(origin.0.as_bytes());
    push_hex_field(out, PREV_KEY, &prev.hash);
    let hash = Sha256::digest(&out[start..]).into();
    push_hex_field(out, HASH_KEY, &hash);
    out.extend_from_slice(b"}\n");
    Ok(Head { seq, hash })
}

/// The same compact JSON, with `\u` escapes for what JSON lets through and a terminal acts on.
pub fn terminal_safe(json: &str) -> Cow<'_, str> {
    if !json.chars().any(text::needs_escape) {
        return Cow::Borrowed(json);
    }
    let mut safe = String::with_capacity(json.len() + 16);
    for character in json.chars() {
        // Below a space there is only the white space between tokens.
        if !text::needs_escape(character) || character < ' ' {
            safe.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(safe, "\\u{unit:04x}");
            }
        }
    }
    Cow::Owned(safe)
}

fn push_hex_field(out: &mut Vec<u8>, key: &[u8], hash: &[u8; 32]) {
    out.extend_from_slice(key);
    out.extend_from_slice(&to_hex(hash));
    out.push(b'"');
}

/// What ties a line to its neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub prev: [u8; 32],
    pub hash: [u8; 32],
    /// The line still has the content that `hash` was computed from.
    pub intact: bool,
}

impl Link {
    /// `None` if the line, given without its newline, does not end as a record does.
    pub fn of(line: &[u8]) -> Option<Self> {
        let (covered, hash) = line.split_at(line.len().checked_sub(HASH_FIELD_LEN)?);
        let prev = &covered[covered.len().checked_sub(PREV_FIELD_LEN)?..];
        let hash = unhex(hash.strip_prefix(HASH_KEY)?.strip_suffix(b"\"}")?)?;
        Some(Self {
            prev: unhex(prev.strip_prefix(PREV_KEY)?.strip_suffix(b"\"")?)?,
            hash,
            intact: Sha256::digest(covered)[..] == hash,
        })
    }
}

/// A line, read in full.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub seq: u64,
    pub time: Timestamp,
    pub host: String,
    pub boot: String,
    pub event: Event,
}

#[derive(Debug, thiserror::Error)]
pub enum ParseError {
    #[error("the record has format version {0}, and this mcpfence reads up to {VERSION}")]
    Newer(u32),
    #[error("not an audit record: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Record {
    pub fn parse(line: &[u8]) -> Result<Self, ParseError> {
        #[derive(Deserialize)]
        struct Envelope {
            v: u32,
            seq: u64,
            time: Timestamp,
            kind: String,
            host: String,
            boot: String,
        }

        let envelope: Envelope = serde_json::from_slice(line)?;
        if envelope.v > VERSION {
            return Err(ParseError::Newer(envelope.v));
        }
        let event = match envelope.kind.as_str() {
            "call" => Event::Call(serde_json::from_slice(line)?),
            _ => serde_json::from_slice(line)?,
        };
        Ok(Self {
            seq: envelope.seq,
            time: envelope.time,
            host: envelope.host,
            boot: envelope.boot,
            event,
        })
    }
}
