//! Requests that carry no MCP message: other routes, upgrades, streams and the end of a session.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::header::SEC_WEBSOCKET_PROTOCOL;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use mcpfence_core::json::Json;
use mcpfence_core::wire::{Sniff, Witness, sniff_payload};
use mcpfence_ebpf::http::route;

use super::BoxError;
use super::body::Outgoing;
use super::classify::{SESSION_HEADER, encoding_flaw, has_mcp_headers, has_token};
use super::connection::Connection;
use super::exchange::ask_for_plain;
use super::reply::{self, Reply, Responding};
use super::sort::INLINE_BYTES;

/// A longer body is not parsed a second time just to spare its route further holds.
const MAX_FALSE_ALARM_BYTES: usize = 128 << 10;

impl Connection {
    /// `is_doubted` has the response watched for an answer in MCP.
    pub async fn pass(
        self: Arc<Self>,
        mut head: Parts,
        body: Outgoing,
        is_doubted: bool,
        responding: Responding,
    ) -> Result<Reply, BoxError> {
        let is_suspect = self.caused_hold.swap(false, Relaxed) || has_mcp_headers(&head.headers);
        // An MCP server also answers JSON-RPC that is not a call, which thus proves nothing.
        let is_foreign = || {
            body.bytes.len() <= MAX_FALSE_ALARM_BYTES
                && sniff_payload(&body.bytes) == Sniff::Foreign
                && Json::parse_lenient(&body.bytes)
                    .ok()
                    .and_then(|json| json.get("jsonrpc"))
                    .is_none()
        };
        let route = route(b"POST", head.uri.path().as_bytes());
        let mut witness = Witness::default();
        if is_doubted {
            witness.went_in(&body.bytes[..body.bytes.len().min(INLINE_BYTES)]);
        }
        let was_read = body.is_whole()
            && body.bytes.len() <= INLINE_BYTES
            && encoding_flaw(&head.headers).is_none();
        let false_alarm = (is_suspect
            && !is_doubted
            && head.method == Method::POST
            && !self.listener.speaks_mcp()
            && is_foreign())
        .then_some(route);
        let ending = (head.method == Method::DELETE)
            .then(|| self.issued_session(&head))
            .flatten();
        let client_side = head.extensions.remove::<OnUpgrade>();

        let mut response = self.send(Request::from_parts(head, body)).await?;
        let status = response.status();
        if let Some((key, _)) = ending.filter(|_| status.is_success()) {
            self.listener.sessions.remove(key);
        }
        if let Some(route) =
            false_alarm.filter(|_| status == StatusCode::OK && !self.listener.speaks_mcp())
        {
            self.relay.host.ignore(self.listener.id, route);
        }
        if is_doubted && status.is_success() {
            let route = Some(route).filter(|_| was_read);
            return Ok(reply::doubted(self, route, witness, response, responding));
        }
        // A 200 to CONNECT does not count, since a handler that ignores the method gives one too.
        if status == StatusCode::SWITCHING_PROTOCOLS {
            if has_token(response.headers(), SEC_WEBSOCKET_PROTOCOL, b"mcp") {
                self.relay
                    .report_unreadable(&self.listener, "MCP over WebSocket");
            }
            *self.upgrade.lock() =
                client_side.map(|client| (client, hyper::upgrade::on(&mut response)));
        }
        Ok(reply::unread(response, responding))
    }

    /// A stream of events, which may replay lists or open a session of 2024-11-05.
    pub async fn listen(
        self: Arc<Self>,
        mut head: Parts,
        body: Outgoing,
        is_endpoint: bool,
        responding: Responding,
    ) -> Result<Reply, BoxError> {
        let headers = &head.headers;
        let is_of_session = headers.contains_key(SESSION_HEADER)
            || is_endpoint && headers.contains_key("last-event-id");
        if is_of_session || is_endpoint || head.uri.path().trim_end_matches('/').ends_with("sse") {
            ask_for_plain(&mut head);
        }
        let issued = self.issued_session(&head).map(|(_, session)| session);
        let route = route(b"GET", head.uri.path().as_bytes());
        let caused_hold = self.caused_hold.swap(false, Relaxed);
        let response = self.send(Request::from_parts(head, body)).await?;
        if !reply::is_event_stream(&response) {
            if caused_hold && !is_of_session && response.status() == StatusCode::OK {
                self.relay.host.ignore(self.listener.id, route);
            }
            return Ok(reply::unread(response, responding));
        }
        self.place.activity.listening.store(true, Relaxed);
        let session = match issued {
            Some(session) => session,
            None if is_of_session => self.session_of_caller().await?,
            None => return Ok(reply::probed(self, route, response, responding)),
        };
        Ok(reply::to_listener(
            &self.relay,
            session,
            response,
            responding,
        ))
    }
}
