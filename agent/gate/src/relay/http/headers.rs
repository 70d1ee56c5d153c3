//! The headers that several steps read or set.
//!
//! The order, case and values of headers are kept, with these exceptions:
//!
//! - A response that may be filtered is asked for with `Accept-Encoding: identity`. If it comes in
//!   gzip, deflate, Brotli or zstd anyway, it is decoded. Any other encoding fails it.
//! - `Upgrade` is removed from a request that has a body or offers `h2c`.
//! - We answer `Expect: 100-continue` ourselves, and drop other 1xx responses apart from 101.
//! - Repeats of one header come together.

use hyper::HeaderMap;
use hyper::header::{ACCEPT_ENCODING, AsHeaderName, HeaderValue};
use hyper::http::request::Parts;

pub const SESSION_HEADER: &str = "mcp-session-id";
pub const EVENT_STREAM: &[u8] = b"text/event-stream";

/// The items of a header that is a list, over all its lines.
pub fn tokens(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|byte| b",;".contains(byte)));
    items
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

pub fn has_token(headers: &HeaderMap, name: impl AsHeaderName, token: &[u8]) -> bool {
    tokens(headers, name).any(|item| item.eq_ignore_ascii_case(token))
}

/// For a response that we may have to filter.
pub fn ask_for_plain(head: &mut Parts) {
    if let Some(offered) = head.headers.get_mut(ACCEPT_ENCODING) {
        *offered = HeaderValue::from_static("identity");
    }
}
