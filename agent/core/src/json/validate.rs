//! Checks JSON text in one pass, with no recursion.

use std::borrow::Cow;

use super::scan::{is_blank, string_end};
use super::string;

pub const MAX_DEPTH: usize = 128;

/// Offsets are in bytes from the start of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("invalid UTF-8 at byte {0}")]
    Utf8(usize),
    #[error("a byte order mark before the JSON")]
    ByteOrderMark,
    #[error("invalid JSON at byte {0}")]
    Syntax(usize),
    #[error("the JSON is cut short")]
    Incomplete,
    #[error("more text after the JSON value, at byte {0}")]
    Trailing(usize),
    #[error("a repeated key at byte {0}")]
    DuplicateKey(usize),
    #[error("JSON nested more than {0} deep")]
    TooDeep(usize),
    #[error("JSON of 4 GiB or more")]
    TooLong,
}

pub(super) fn strict(bytes: &[u8], max_depth: usize) -> Result<&str, JsonError> {
    Validator::new(bytes, true, max_depth)?.run()
}

pub(super) fn lenient(bytes: &[u8]) -> Result<&str, JsonError> {
    Validator::new(bytes, false, usize::MAX)?.run()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SeenKey {
    hash: u32,
    offset: u32,
}

struct Validator<'a> {
    text: &'a str,
    at: usize,
    strict: bool,
    max_depth: usize,
    /// The bracket that will close each open container.
    closers: Vec<u8>,
    /// The keys of the open objects, each object's after a [`Self::OBJECT_START`].
    keys: Vec<SeenKey>,
}

impl<'a> Validator<'a> {
    /// No key can be at offset 0.
    const OBJECT_START: SeenKey = SeenKey { hash: 0, offset: 0 };

    fn new(bytes: &'a [u8], strict: bool, max_depth: usize) -> Result<Self, JsonError> {
        if u32::try_from(bytes.len()).is_err() {
            return Err(JsonError::TooLong);
        }
        let text = str::from_utf8(bytes).map_err(|error| JsonError::Utf8(error.valid_up_to()))?;
        if text.starts_with('\u{feff}') {
            return Err(JsonError::ByteOrderMark);
        }
        Ok(Self {
            text,
            at: 0,
            strict,
            max_depth,
            closers: Vec::new(),
            keys: Vec::with_capacity(if strict { 32 } else { 0 }),
        })
    }

    fn run(mut self) -> Result<&'a str, JsonError> {
        self.skip_blanks();
        let start = self.at;
        loop {
            self.descend()?;
            if !self.ascend()? {
                break;
            }
        }
        let end = self.at;
        self.skip_blanks();
        match self.peek() {
            None => self.text.get(start..end).ok_or(JsonError::Incomplete),
            Some(_) => Err(JsonError::Trailing(self.at)),
        }
    }

    /// Opens containers until it has read a scalar or stands at the end of an empty one.
    fn descend(&mut self) -> Result<(), JsonError> {
        loop {
            self.skip_blanks();
            let closer = match self.peek() {
                Some(b'{') => b'}',
                Some(b'[') => b']',
                Some(b'"') => return self.string(),
                _ => return self.scalar(),
            };
            if self.closers.len() >= self.max_depth {
                return Err(JsonError::TooDeep(self.max_depth));
            }
            self.closers.push(closer);
            if closer == b'}' && self.strict {
                self.keys.push(Self::OBJECT_START);
            }
            self.at += 1;
            self.skip_blanks();
            if self.peek() == Some(closer) {
                return Ok(());
            }
            if closer == b'}' {
                self.key()?;
            }
        }
    }

    /// Closes containers, and says whether another value follows.
    fn ascend(&mut self) -> Result<bool, JsonError> {
        while let Some(&closer) = self.closers.last() {
            self.skip_blanks();
            if self.eat(b',') {
                if closer == b'}' {
                    self.key()?;
                }
                return Ok(true);
            }
            self.expect(closer)?;
            self.closers.pop();
            if closer == b'}' && self.strict {
                self.close_keys()?;
            }
        }
        Ok(false)
    }

    fn key(&mut self) -> Result<(), JsonError> {
        self.skip_blanks();
        let start = self.at;
        self.string()?;
        if self.strict {
            let body = self.text.get(start + 1..self.at - 1).unwrap_or_default();
            self.keys.push(SeenKey {
                hash: fnv(&string::unescape(body)),
                offset: start as u32,
            });
        }
        self.skip_blanks();
        self.expect(b':')
    }

    /// Sorting keeps this at n log n even for keys that were chosen to collide.
    fn close_keys(&mut self) -> Result<(), JsonError> {
        let text = self.text;
        let start = self.keys.iter().rposition(|key| *key == Self::OBJECT_START);
        let start = start.unwrap_or_default();
        let keys = self.keys.get_mut(start + 1..).unwrap_or_default();
        keys.sort_unstable();
        for alike in keys.chunk_by_mut(|a, b| a.hash == b.hash) {
            alike.sort_by_cached_key(|key| key_text(text, *key));
            let mut pairs = alike.iter().zip(alike.iter().skip(1));
            if let Some((_, again)) =
                pairs.find(|(a, b)| key_text(text, **a) == key_text(text, **b))
            {
                return Err(JsonError::DuplicateKey(again.offset as usize));
            }
        }
        self.keys.truncate(start);
        Ok(())
    }

    fn string(&mut self) -> Result<(), JsonError> {
        self.expect(b'"')?;
        loop {
            self.at += string::plain_run(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => return self.expect(b'"'),
                [b'\\', b'u', digits @ ..] if starts_with_four_hex_digits(digits) => 6,
                [b'\\', letter, ..] if b"\"\\/bfnrt".contains(letter) => 2,
                [0..b' ', ..] if !self.strict => 1,
                _ => return Err(self.unexpected()),
            };
        }
    }

    fn scalar(&mut self) -> Result<(), JsonError> {
        const WORDS: [&str; 6] = ["true", "false", "null", "NaN", "Infinity", "-Infinity"];
        let known = if self.strict { 3 } else { WORDS.len() };
        let mut words = WORDS.iter().take(known);
        if let Some(word) = words.find(|word| self.rest().starts_with(word.as_bytes())) {
            self.at += word.len();
            return Ok(());
        }
        self.eat(b'-');
        if !self.eat(b'0') {
            self.digits()?;
        }
        if self.eat(b'.') {
            self.digits()?;
        }
        if self.eat(b'e') || self.eat(b'E') {
            if !self.eat(b'+') {
                self.eat(b'-');
            }
            self.digits()?;
        }
        Ok(())
    }

    fn digits(&mut self) -> Result<(), JsonError> {
        let digits = self.rest().iter().take_while(|byte| byte.is_ascii_digit());
        match digits.count() {
            0 => return Err(self.unexpected()),
            count => self.at += count,
        }
        Ok(())
    }

    fn rest(&self) -> &'a [u8] {
        self.text.as_bytes().get(self.at..).unwrap_or_default()
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip_blanks(&mut self) {
        while self.peek().is_some_and(is_blank) {
            self.at += 1;
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expect(&mut self, byte: u8) -> Result<(), JsonError> {
        if self.eat(byte) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn unexpected(&self) -> JsonError {
        match self.peek() {
            Some(_) => JsonError::Syntax(self.at),
            None => JsonError::Incomplete,
        }
    }
}

fn starts_with_four_hex_digits(bytes: &[u8]) -> bool {
    bytes
        .first_chunk::<4>()
        .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

fn key_text(text: &str, key: SeenKey) -> Cow<'_, str> {
    let start = key.offset as usize;
    let body = string_end(text.as_bytes(), start).and_then(|end| text.get(start + 1..end - 1));
    string::unescape(body.unwrap_or_default())
}

fn fnv(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}
