//! Decides, one byte at a time, whether the start of an HTTP request could be MCP.
//!
//! Each yes stops a process, so ordinary web traffic must get a no, and get it early.

use crate::matcher::word;

/// How much of a read the kernel looks at. Tokens can fill kilobytes before the telling headers.
pub const HEAD_WINDOW: usize = 8192;

/// With no sign in the head, a request's method must come within this much of its body.
const BODY_GLANCE: u16 = 256;
/// An object this long with no trace of JSON-RPC is some other API's.
const TELLING_BODY: u16 = 16;

const TARGET: u8 = 0;
const QUERY: u8 = 1;
const HEADER: u8 = 2;
const ACCEPT: u8 = 3;
const BODY: u8 = 4;
const DONE: u8 = 5;

// The signs seen so far.
const GET: u16 = 1;
const STREAM_PATH: u16 = 1 << 1;
const SESSION_QUERY: u16 = 1 << 2;
const MCP_HEADER: u16 = 1 << 3;
const ACCEPTS_JSON: u16 = 1 << 4;
const ACCEPTS_STREAM: u16 = 1 << 5;
const OBJECT_BODY: u16 = 1 << 6;
const RPC_KEY: u16 = 1 << 7;
const MCP_METHOD: u16 = 1 << 8;
const JSON_LINES: u16 = 1 << 9;
const ENVELOPE_KEY: u16 = 1 << 10;

const FNV_BASIS: u64 = 0xcbf2_9ce4_8422_2325;

#[inline(always)]
const fn fnv(hash: u64, byte: u8) -> u64 {
    (hash ^ byte as u64).wrapping_mul(0x0100_0000_01b3)
}

/// Stands for a method and a path, which may hold a secret.
pub fn route(method: &[u8], path: &[u8]) -> u64 {
    let bytes = method.iter().chain(b" ").chain(path);
    bytes.fold(FNV_BASIS, |hash, &byte| fnv(hash, byte))
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct HeadMatcher {
    pub route: u64,
    /// The last eight bytes in lower case, the latest in the highest bits.
    recent: u64,
    /// Within the line, or within the body.
    column: u16,
    signs: u16,
    state: u8,
    /// Bytes left in which the value of a `method` key may end.
    after_method: u8,
}

/// Whether the latest bytes are this text, of at most eight.
macro_rules! ends_with {
    ($matcher:expr, $($text:literal)|+) => {
        $($matcher.recent >> (64 - 8 * $text.len()) == const { word($text) })||+
    };
}

impl HeadMatcher {
    /// Whether a read that starts with these four bytes is worth feeding to a matcher.
    #[inline(always)]
    pub fn could_start(start: u32) -> bool {
        u64::from(start) == const { word("POST") } || u64::from(start) == const { word("GET ") }
    }

    #[inline(always)]
    pub fn new(start: u32) -> Self {
        let signs = if start as u8 == b'G' { GET } else { 0 };
        Self {
            route: FNV_BASIS,
            recent: 0,
            column: 0,
            signs,
            state: TARGET,
            after_method: 0,
        }
    }

    /// Takes the next byte, from the very first. Returns true once more would change nothing.
    #[inline(always)]
    pub fn feed(&mut self, byte: u8) -> bool {
        if self.state == TARGET {
            self.in_target(byte);
        }
        self.recent = self.recent >> 8 | u64::from(byte.to_ascii_lowercase()) << 56;
        self.column = self.column.saturating_add(1);
        match self.state {
            QUERY | HEADER | ACCEPT if byte == b'\n' => self.end_line(),
            QUERY if ends_with!(self, "ssionid=" | "sion_id=") => self.signs |= SESSION_QUERY,
            HEADER if self.column == 4 && ends_with!(self, "mcp-") => self.signs |= MCP_HEADER,
            HEADER if self.column == 7 && ends_with!(self, "accept:") => self.state = ACCEPT,
            HEADER if ends_with!(self, "x-ndjson" | "n/jsonl") => self.signs |= JSON_LINES,
            ACCEPT if ends_with!(self, "ion/json") => self.signs |= ACCEPTS_JSON,
            ACCEPT if ends_with!(self, "event-st") => self.signs |= ACCEPTS_STREAM,
            BODY => self.in_body(byte),
            _ => {}
        }
        self.state == DONE
    }

    #[inline(always)]
    pub fn is_post(&self) -> bool {
        self.signs & GET == 0
    }

    /// The answer for the bytes so far. `more` says that the read went on past them.
    #[inline(always)]
    pub fn looks_like_mcp(&self, more: bool) -> bool {
        if !self.is_post() {
            return self.has(STREAM_PATH | ACCEPTS_STREAM);
        }
        let is_other_api = self.signs & (OBJECT_BODY | RPC_KEY) == OBJECT_BODY
            && self.column >= TELLING_BODY
            && !more;
        self.has(MCP_METHOD) || self.has_sign_in_head() && !is_other_api
    }

    /// For a request that looks like MCP: whether it could as well be a log that mentions calls.
    #[inline(always)]
    pub fn may_be_upload(&self) -> bool {
        self.has(JSON_LINES) || !self.has_sign_in_head() && self.signs & ENVELOPE_KEY == 0
    }

    #[inline(always)]
    fn in_target(&mut self, byte: u8) {
        const LONGEST_METHOD: u16 = 4;
        if ends_with!(self, "/mcp") {
            self.signs |= STREAM_PATH;
        }
        if self.column <= LONGEST_METHOD || byte != b' ' && byte != b'?' {
            self.route = fnv(self.route, byte);
            return;
        }
        if ends_with!(self, "/sse" | "/sse/") {
            self.signs |= STREAM_PATH;
        }
        self.state = if self.signs & (GET | STREAM_PATH) == GET {
            DONE
        } else {
            QUERY
        };
    }

    #[inline(always)]
    fn end_line(&mut self) {
        self.state = match (self.column, self.is_post()) {
            (..=2, true) => BODY,
            (..=2, false) => DONE,
            _ => HEADER,
        };
        self.column = 0;
    }

    #[inline(always)]
    fn in_body(&mut self, byte: u8) {
        if self.column == 1 && byte == b'{' {
            self.signs |= OBJECT_BODY;
        }
        self.after_method = self.after_method.saturating_sub(1);
        if ends_with!(self, "\"method\"") {
            self.after_method = 12;
        }
        if ends_with!(self, "jsonrpc" | "params") {
            self.signs |= ENVELOPE_KEY;
        }
        // Escapes and the zeros of UTF-16 could hide any key.
        if byte == 0 || ends_with!(self, "method" | "jsonrpc" | "params" | "\\u00") {
            self.signs |= RPC_KEY;
        }
        if self.after_method > 0
            && ends_with!(
                self,
                "\"tools/" | "\"prompts" | "\"resourc" | "\"initial" | "\"server/"
            )
        {
            self.signs |= MCP_METHOD;
        }
        let is_settled = if self.has_sign_in_head() {
            self.has(RPC_KEY)
        } else {
            self.column >= BODY_GLANCE
        };
        if is_settled || self.has(MCP_METHOD | ENVELOPE_KEY) {
            self.state = DONE;
        }
    }

    #[inline(always)]
    fn has_sign_in_head(&self) -> bool {
        self.has(ACCEPTS_JSON | ACCEPTS_STREAM) || self.signs & (MCP_HEADER | SESSION_QUERY) != 0
    }

    #[inline(always)]
    fn has(&self, signs: u16) -> bool {
        self.signs & signs == signs
    }
}

/// The kernel's answer for a read of `bytes`, and the route that they ask for.
pub fn looks_like_mcp(bytes: &[u8]) -> Option<u64> {
    let start = u32::from_le_bytes(*bytes.first_chunk()?);
    let mut matcher = HeadMatcher::could_start(start).then(|| HeadMatcher::new(start))?;
    bytes
        .iter()
        .take(HEAD_WINDOW)
        .any(|&byte| matcher.feed(byte));
    matcher
        .looks_like_mcp(bytes.len() > HEAD_WINDOW)
        .then_some(matcher.route)
}
