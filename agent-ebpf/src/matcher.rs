//! Decides, one byte at a time, whether a read could begin a JSON-RPC request.
//!
//! It errs towards yes, since the daemon confirms, but ordinary JSON must get a no: each yes
//! stops a process. It tracks only the top-level keys of each line.

const START: u8 = 0;
const IN_BATCH: u8 = 1;
const BEFORE_KEY: u8 = 2;
const KEY: u8 = 3;
const KEY_ESCAPE: u8 = 4;
const BARE_KEY: u8 = 5;
const VALUE: u8 = 6;
const STRING: u8 = 7;
const STRING_ESCAPE: u8 = 8;
const SKIP_LINE: u8 = 9;
const MATCHED: u8 = 10;

// What the current object has shown.
const VERSION: u8 = 1;
const METHOD: u8 = 2;
const OTHER_KEY: u8 = 4;
const IN_METHOD: u8 = 8;
const OTHER_METHOD: u8 = 16;

/// No key that matters is longer, so a key's bytes fit in one word.
const LONGEST_KEY: u8 = 7;

/// Packs the first eight bytes into a word, the first in its lowest bits.
pub const fn word(text: &str) -> u64 {
    let (bytes, mut word, mut index) = (text.as_bytes(), 0, 0);
    while index < bytes.len() && index < 8 {
        word |= (bytes[index] as u64) << (8 * index);
        index += 1;
    }
    word
}

/// Whitespace, or part of a byte order mark.
const fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf)
}

/// Whether a line that starts with this byte is worth feeding to a matcher.
pub const fn could_start(byte: u8) -> bool {
    byte == b'{' || byte == b'[' || is_blank(byte)
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Matcher {
    /// The lower-cased start of the current key or method name.
    text: u64,
    depth: u16,
    /// The value so far of a `\u` escape in a key.
    escape: u16,
    escape_digits: u8,
    length: u8,
    state: u8,
    seen: u8,
    /// An earlier line was something else, so a mere possibility no longer counts.
    doubtful: bool,
    begun: bool,
    only_mcp: bool,
}

impl Matcher {
    /// `mid_line` says that the bytes continue a line, which is then skipped. With `only_mcp`,
    /// a request counts only if its method could open an MCP session or make a call.
    #[inline(always)]
    pub fn new(mid_line: bool, only_mcp: bool) -> Self {
        let mut matcher = Self {
            only_mcp,
            ..Self::default()
        };
        if mid_line {
            matcher.give_up_line();
        }
        matcher
    }

    /// Takes the next byte. Returns true once the answer is a certain yes.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8) -> bool {
        match self.state {
            START | IN_BATCH => self.between_objects(byte),
            BEFORE_KEY => self.before_key(byte),
            KEY if byte == b'"' => self.end_key(),
            KEY if byte == b'\\' => {
                (self.state, self.escape, self.escape_digits) = (KEY_ESCAPE, 0, 0);
            }
            KEY_ESCAPE => self.in_key_escape(byte),
            BARE_KEY if byte == b':' => self.end_key(),
            BARE_KEY if byte == b'\'' || is_blank(byte) => {}
            KEY | BARE_KEY => self.push(byte),
            VALUE => self.in_value(byte),
            STRING => self.in_string(byte),
            STRING_ESCAPE => self.state = STRING,
            SKIP_LINE if byte == b'\n' => self.state = START,
            _ => {}
        }
        if self.seen & (VERSION | METHOD) == VERSION | METHOD {
            self.state = MATCHED;
        }
        self.state == MATCHED
    }

    /// The answer for the bytes so far. `more` says that the read went on past them.
    #[inline(always)]
    pub fn could_be_request(&self, more: bool) -> bool {
        if self.state == MATCHED || self.seen & (VERSION | OTHER_METHOD) == VERSION {
            return true;
        }
        if self.doubtful || self.seen & (OTHER_KEY | OTHER_METHOD) != 0 {
            return false;
        }
        match self.state {
            START => more,
            KEY | BARE_KEY => self.could_become_envelope_key(),
            _ => true,
        }
    }

    /// Whether a line was something other than JSON-RPC.
    #[inline(always)]
    pub fn saw_other_line(&self) -> bool {
        self.doubtful
    }

    /// Whether nothing but blanks was fed.
    #[inline(always)]
    pub fn is_blank(&self) -> bool {
        !self.begun
    }

    #[inline(always)]
    fn between_objects(&mut self, byte: u8) {
        if is_blank(byte) {
            return;
        }
        match byte {
            b'{' => (self.state, self.depth) = (BEFORE_KEY, 0),
            _ if self.state == IN_BATCH => self.give_up_line(),
            b'[' => self.state = IN_BATCH,
            // What is left of a batch after a response.
            b',' | b']' if self.begun => {}
            _ => self.give_up_line(),
        }
        self.begun = true;
    }

    #[inline(always)]
    fn before_key(&mut self, byte: u8) {
        (self.text, self.length) = (0, 0);
        match byte {
            b'"' => self.state = KEY,
            b'}' => self.end_object(),
            b'\'' => self.state = BARE_KEY,
            // Some servers read unquoted keys.
            b'a'..=b'z' | b'A'..=b'Z' => {
                self.state = BARE_KEY;
                self.push(byte);
            }
            _ if is_blank(byte) => {}
            _ => self.give_up_line(),
        }
    }

    #[inline(always)]
    fn in_key_escape(&mut self, byte: u8) {
        if self.escape_digits == 0 && byte != b'u' {
            self.state = KEY;
            return self.push(b'?');
        }
        if self.escape_digits > 0 {
            let digit = (byte & 0xf) + if byte > b'9' { 9 } else { 0 };
            self.escape = self.escape << 4 | u16::from(digit);
        }
        self.escape_digits += 1;
        if self.escape_digits == 5 {
            self.state = KEY;
            self.push(self.escape.min(0x7f) as u8);
        }
    }

    #[inline(always)]
    fn end_key(&mut self) {
        self.state = VALUE;
        self.seen &= !IN_METHOD;
        self.seen |= match self.text {
            text if text == const { word("jsonrpc") } => VERSION,
            text if text == const { word("method") } && self.only_mcp => IN_METHOD,
            text if text == const { word("method") } => METHOD | IN_METHOD,
            text if text == const { word("id") } || text == const { word("params") } => 0,
            _ => OTHER_KEY,
        };
    }

    #[inline(always)]
    fn in_value(&mut self, byte: u8) {
        match byte {
            b'"' => (self.state, self.text, self.length) = (STRING, 0, 0),
            b'{' | b'[' => self.depth = self.depth.saturating_add(1),
            b'}' | b']' if self.depth > 0 => self.depth -= 1,
            b'}' => self.end_object(),
            b',' if self.depth == 0 => self.state = BEFORE_KEY,
            _ => {}
        }
    }

    #[inline(always)]
    fn in_string(&mut self, byte: u8) {
        match byte {
            b'"' if self.seen & (IN_METHOD | METHOD) == IN_METHOD => {
                self.state = VALUE;
                self.seen |= OTHER_METHOD;
            }
            b'"' => self.state = VALUE,
            b'\\' => {
                self.state = STRING_ESCAPE;
                // An escaped method could be any.
                if self.seen & IN_METHOD != 0 {
                    self.seen |= METHOD;
                }
            }
            b'\n' => (self.state, self.seen, self.doubtful) = (START, 0, true),
            _ if self.seen & IN_METHOD != 0 => {
                self.push(byte);
                // Not every server insists on the `jsonrpc` key.
                if self.text == const { word("tools/c") }
                    || self.text == const { word("prompts") }
                    || self.text == const { word("resourc") }
                {
                    self.seen |= VERSION | METHOD;
                } else if self.text == const { word("initial") }
                    || self.text == const { word("server/") }
                    || self.text == const { word("tools/l") }
                {
                    self.seen |= METHOD;
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn end_object(&mut self) {
        // After a JSON-RPC response, a request may well follow.
        self.doubtful |= self.seen & VERSION == 0;
        (self.state, self.seen) = (START, 0);
    }

    #[inline(always)]
    fn give_up_line(&mut self) {
        (self.state, self.seen) = (SKIP_LINE, 0);
        (self.doubtful, self.begun) = (true, true);
    }

    #[inline(always)]
    fn push(&mut self, byte: u8) {
        if self.length <= LONGEST_KEY {
            // Never zero, so that a longer text cannot equal a shorter one.
            self.text |= u64::from(byte.to_ascii_lowercase().max(1)) << (8 * self.length);
            self.length += 1;
        }
    }

    #[inline(always)]
    fn could_become_envelope_key(&self) -> bool {
        if self.length > LONGEST_KEY {
            return false;
        }
        let mask = (1 << (8 * self.length)) - 1;
        self.text == const { word("jsonrpc") } & mask
            || self.text == const { word("method") } & mask
            || self.text == const { word("params") } & mask
            || self.text == const { word("id") } & mask
    }
}

/// The kernel's answer for a read of `bytes` that starts a line.
pub fn could_be_request(bytes: &[u8]) -> bool {
    answer(Matcher::new(false, false), bytes)
}

/// The same on a channel that has carried other JSON-RPC.
pub fn could_be_mcp_request(bytes: &[u8]) -> bool {
    answer(Matcher::new(false, true), bytes)
}

fn answer(mut matcher: Matcher, bytes: &[u8]) -> bool {
    let mut window = bytes.iter().take(crate::types::WINDOW);
    window.any(|&byte| matcher.feed(byte))
        || matcher.could_be_request(bytes.len() > crate::types::WINDOW)
}
