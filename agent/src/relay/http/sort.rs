//! Reads as much of a body as it takes to tell whether the request is ours to judge.

use hyper::http::request::Parts;
use mcpfence_core::wire::{self, Flaw};

use super::BoxError;
use super::body::Outgoing;
use super::classify::{self, opening};
use super::connection::Connection;

/// Parsing more than this on the event loop would keep every other connection waiting.
pub const INLINE_BYTES: usize = 128 << 10;

pub enum Sorted {
    /// With the flaw of a body that was too large to read whole.
    Mcp(Option<Flaw>),
    /// It passes untouched, though a lax server might find a request in it.
    Doubted,
    Other,
}

impl Connection {
    pub async fn sort(
        &self,
        head: &Parts,
        body: &mut Outgoing,
        is_endpoint: bool,
    ) -> Result<Sorted, BoxError> {
        let limit = self.relay.limits.max_message_bytes;
        let mut second_line = SecondLine::default();
        let has_begun = |piece: &[u8]| second_line.starts_in(piece) || opening(piece).is_some();
        let mut too_large = body.read_until(limit, has_begun).await?;
        if body.bytes.is_empty()
            || !is_endpoint && classify::is_surely_not_json(&head.headers, &body.bytes)
        {
            return Ok(Sorted::Other);
        }
        let has_mcp_headers = classify::has_mcp_headers(&head.headers);
        if is_endpoint || has_mcp_headers && self.has_known_server() {
            if too_large.is_none() {
                too_large = body.read_until(limit, |_| false).await?;
            }
            return Ok(Sorted::Mcp(too_large));
        }
        // An upload of JSON lines may go on for ever, and must not wait for us.
        if too_large.is_none() && !second_line.was_found {
            too_large = body
                .read_until(limit, |piece| second_line.starts_in(piece))
                .await?;
        }

        let is_whole = too_large.is_none() && body.is_whole();
        let is_plain = classify::encoding_flaw(&head.headers).is_none();
        let is_quick = is_plain && body.bytes.len() <= INLINE_BYTES;
        let headers = head.headers.clone();
        let bytes = std::mem::take(&mut body.bytes);
        let look = move || {
            let sorted = if is_whole && is_plain && wire::is_one_request(&bytes, has_mcp_headers) {
                Sorted::Mcp(None)
            } else if classify::may_be_request(&headers, &bytes, is_whole) {
                Sorted::Doubted
            } else {
                Sorted::Other
            };
            (sorted, bytes)
        };
        let sorted;
        (sorted, body.bytes) = if is_quick {
            look()
        } else {
            tokio::task::spawn_blocking(look).await?
        };
        Ok(sorted)
    }

    fn has_known_server(&self) -> bool {
        let uid = self.dialer.map(|dialer| dialer.uid);
        self.listener.speaks_mcp()
            || self
                .relay
                .ports
                .iter()
                .any(|port| port.get() == self.local.port())
            || self.listener.server.is_known(&*self.relay.judges, uid)
    }
}

/// Finds a `{` that starts the line after a `}`, which no single JSON value has.
#[derive(Default)]
struct SecondLine {
    /// The last byte that was not blank.
    last: u8,
    is_after_break: bool,
    was_found: bool,
}

impl SecondLine {
    fn starts_in(&mut self, piece: &[u8]) -> bool {
        for (line, ends) in wire::line_pieces(piece) {
            let text = line.trim_ascii();
            if let (Some(&first), Some(&last)) = (text.first(), text.last()) {
                self.was_found |= self.is_after_break && self.last == b'}' && first == b'{';
                self.last = last;
                self.is_after_break = false;
            }
            self.is_after_break |= ends;
        }
        self.was_found
    }
}
