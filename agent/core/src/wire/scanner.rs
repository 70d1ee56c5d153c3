//! Follows JSON text of any size in constant memory, and reports only the top of each message.
//!
//! It validates nothing: it serves output that is never refused, and input that already was.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::json::{Json, is_blank};

/// Longer keys and values are cut off, and then equal nothing that we look for.
const MAX_TOKEN: usize = 2 * super::Id::MAX_BYTES;

pub(super) enum ScanEvent<'a> {
    /// A member of a message, or of an object that is its member `parent`.
    Member {
        parent: Option<&'a [u8]>,
        key: &'a [u8],
        /// As written; of an object or an array, only the opening bracket.
        value: &'a [u8],
    },
    EndOfMessage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum ScanState {
    #[default]
    Start,
    Between,
    String,
    Escape,
    Bare,
    Done,
    NotJson,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct JsonScanner {
    state: ScanState,
    depth: usize,
    batch: bool,
    after_colon: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_second_object: bool,
    #[serde(with = "crate::wire::compact")]
    token: Vec<u8>,
    #[serde(with = "crate::wire::compact")]
    key: Vec<u8>,
    #[serde(with = "crate::wire::compact")]
    parent: Vec<u8>,
}

impl JsonScanner {
    pub(super) fn feed(&mut self, mut bytes: &[u8], emit: &mut impl FnMut(ScanEvent<'_>)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            match self.state {
                ScanState::NotJson => return,
                ScanState::Done => return self.has_second_object |= bytes.contains(&b'{'),
                ScanState::String => {
                    bytes = self.string(bytes, emit);
                    continue;
                }
                ScanState::Between if self.level() > 2 => {
                    bytes = self.skip_nested(bytes);
                    continue;
                }
                ScanState::Bare if is_blank(byte) || matches!(byte, b',' | b'}' | b']') => {
                    self.end_token(emit);
                    continue;
                }
                ScanState::Bare => self.keep(&[byte]),
                ScanState::Escape => {
                    self.keep(&[byte]);
                    self.state = ScanState::String;
                }
                ScanState::Start => self.start(byte),
                ScanState::Between => self.structure(byte, emit),
            }
            bytes = rest;
        }
    }

    /// Readies the scanner for the next payload, keeping its small buffers.
    pub(super) fn reset(&mut self) {
        self.state = ScanState::Start;
        self.depth = 0;
        self.batch = false;
        self.has_second_object = false;
        self.after_colon = false;
    }

    pub(super) fn is_batch(&self) -> bool {
        self.batch
    }

    pub(super) fn is_done(&self) -> bool {
        self.state == ScanState::Done
    }

    pub(super) fn is_inside_value(&self) -> bool {
        self.depth > 0
    }

    pub(super) fn is_not_json(&self) -> bool {
        self.state == ScanState::NotJson
    }

    fn start(&mut self, byte: u8) {
        match byte {
            b'{' | b'[' => {
                self.state = ScanState::Between;
                self.depth = 1;
                self.batch = byte == b'[';
            }
            _ if is_blank(byte) || "\u{feff}".as_bytes().contains(&byte) => {}
            _ => self.state = ScanState::NotJson,
        }
    }

    fn structure(&mut self, byte: u8, emit: &mut impl FnMut(ScanEvent<'_>)) {
        match byte {
            b'"' => self.begin_token(ScanState::String, byte),
            b':' => self.after_colon = self.is_near_top(),
            b'{' | b'[' => {
                self.begin_token(ScanState::Between, byte);
                if self.after_colon {
                    self.end_token(emit);
                }
                if self.level() == 1 {
                    std::mem::swap(&mut self.parent, &mut self.key);
                }
                self.depth += 1;
            }
            b'}' | b']' => {
                if self.level() == 1 && byte == b'}' {
                    emit(ScanEvent::EndOfMessage);
                }
                self.after_colon = false;
                self.depth = self.depth.saturating_sub(1);
                if self.depth == 0 {
                    self.state = ScanState::Done;
                }
            }
            _ if self.after_colon && !is_blank(byte) => self.begin_token(ScanState::Bare, byte),
            _ => {}
        }
    }

    fn string<'a>(&mut self, bytes: &'a [u8], emit: &mut impl FnMut(ScanEvent<'_>)) -> &'a [u8] {
        let end = closing_quote(bytes);
        let (run, rest) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
        self.keep(run);
        if end.is_some() {
            self.end_token(emit);
        } else if ends_in_escape(run) {
            self.state = ScanState::Escape;
        }
        rest
    }

    /// The bulk of a large message lies deeper than we report, where only brackets matter.
    fn skip_nested<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while let Some((&byte, rest)) = bytes.split_first() {
            bytes = rest;
            match byte {
                b'"' => match closing_quote(rest).and_then(|at| rest.get(at + 1..)) {
                    Some(after) => bytes = after,
                    None => {
                        let is_escaping = ends_in_escape(rest);
                        self.state = if is_escaping {
                            ScanState::Escape
                        } else {
                            ScanState::String
                        };
                        return &[];
                    }
                },
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => {
                    self.depth -= 1;
                    if self.is_near_top() {
                        break;
                    }
                }
                _ => {}
            }
        }
        bytes
    }

    fn begin_token(&mut self, state: ScanState, first: u8) {
        self.state = state;
        self.token.clear();
        self.keep(&[first]);
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.is_near_top() {
            let room = MAX_TOKEN.saturating_sub(self.token.len());
            self.token
                .extend_from_slice(bytes.get(..room).unwrap_or(bytes));
        }
    }

    fn end_token(&mut self, emit: &mut impl FnMut(ScanEvent<'_>)) {
        self.state = ScanState::Between;
        if std::mem::take(&mut self.after_colon) {
            emit(ScanEvent::Member {
                parent: (self.level() == 2).then_some(&self.parent),
                key: &self.key,
                value: &self.token,
            });
        } else if self.is_near_top() {
            self.key.clear();
            self.key.extend_from_slice(&text_of(&self.token));
        }
    }

    /// 1 among a message's members.
    fn level(&self) -> usize {
        self.depth.saturating_sub(usize::from(self.batch))
    }

    fn is_near_top(&self) -> bool {
        matches!(self.level(), 1 | 2)
    }
}

/// Follows a payload, to tell its content from what the protocol runs on.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TextFinder(JsonScanner);

impl TextFinder {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.0.feed(bytes, &mut |_| {});
    }

    /// Whether the next bytes can be replaced with no harm to the JSON or the session.
    pub(crate) fn is_in_text(&self) -> bool {
        let scanner = &self.0;
        // The client sends these back, and shows them to no model.
        let is_handle = matches!(
            (scanner.level(), &scanner.key[..]),
            (1, b"id" | b"method" | b"jsonrpc")
                | (
                    2,
                    b"requestState" | b"nextCursor" | b"progressToken" | b"taskId"
                )
        );
        match scanner.state {
            ScanState::Start | ScanState::Done | ScanState::NotJson => true,
            ScanState::String => !scanner.is_near_top() || scanner.after_colon && !is_handle,
            ScanState::Between | ScanState::Escape | ScanState::Bare => false,
        }
    }
}

/// `bytes` start inside a string, and not inside an escape.
fn closing_quote(bytes: &[u8]) -> Option<usize> {
    // Short strings and dense quotes would spend their time in setting up a vector search.
    const NEAR: usize = 24;
    let mut at = 0;
    loop {
        let mut plain = 0;
        while plain < NEAR {
            match bytes.get(at)? {
                b'"' => return Some(at),
                b'\\' if bytes.get(at + 1) == Some(&b'"') => (at, plain) = (at + 2, 0),
                b'\\' => (at, plain) = (at + 2, plain + 2),
                _ => (at, plain) = (at + 1, plain + 1),
            }
        }
        let rest = bytes.get(at..)?;
        let (before, _) = rest.split_at(memchr::memchr(b'"', rest)?);
        at += before.len();
        if !ends_in_escape(before) {
            return Some(at);
        }
        at += 1;
    }
}

fn ends_in_escape(text: &[u8]) -> bool {
    text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

/// A string token, unescaped. Empty for any other token.
pub(super) fn text_of(token: &[u8]) -> Cow<'_, [u8]> {
    match token {
        [b'"', body @ .., b'"'] if !body.contains(&b'\\') => Cow::Borrowed(body),
        _ => {
            let text = Json::parse_lenient(token).ok().and_then(Json::as_str);
            Cow::Owned(text.unwrap_or_default().into_owned().into_bytes())
        }
    }
}
