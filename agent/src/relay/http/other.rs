//! Requests that carry no MCP message: other routes, upgrades and the end of a session.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::header::{SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use mcpfence_ebpf::http::route;

use super::BoxError;
use super::body::Outgoing;
use super::classify::{has_mcp_headers, has_token};
use super::connection::Connection;
use super::reply::{self, Reply, Responding};

impl Connection {
    pub async fn pass(
        self: Arc<Self>,
        mut head: Parts,
        body: Outgoing,
        responding: Responding,
    ) -> Result<Reply, BoxError> {
        let is_suspect = self.caused_hold.swap(false, Relaxed) || has_mcp_headers(&head.headers);
        // An MCP server also accepts a client's responses, which prove nothing.
        let false_alarm =
            (is_suspect && head.method == Method::POST && !self.listener.speaks_mcp())
                .then(|| route(b"POST", head.uri.path().as_bytes()))
                .filter(|_| memchr::memmem::find(&body.bytes, b"jsonrpc").is_none());
        let ending = (head.method == Method::DELETE)
            .then(|| self.issued_session(&head))
            .flatten();
        let is_connect = head.method == Method::CONNECT;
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
            self.relay.host.steer(self.listener.id, false);
        }
        if status == StatusCode::SWITCHING_PROTOCOLS || is_connect && status.is_success() {
            if has_token(response.headers(), SEC_WEBSOCKET_PROTOCOL, b"mcp") {
                self.relay
                    .report_unreadable(&self.listener, "MCP over WebSocket");
            }
            *self.upgrade.lock() =
                client_side.map(|client| (client, hyper::upgrade::on(&mut response)));
        }
        Ok(reply::unread(response, responding))
    }
}

/// Some clients offer HTTP/2 on every connection, and carry on in HTTP/1 if it is declined.
pub fn decline_http2(head: &mut Parts) {
    if has_token(&head.headers, UPGRADE, b"h2c") {
        head.headers.remove(UPGRADE);
        head.headers.remove("http2-settings");
    }
}
