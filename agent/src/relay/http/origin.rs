//! Requests from web pages. Only the server knows which origins it serves, and with what headers.

use std::collections::VecDeque;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HeaderValue, ORIGIN, TRANSFER_ENCODING,
    VARY,
};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use mcpfence_core::wire;
use mcpfence_ebpf::http::route;
use parking_lot::Mutex;

use super::BoxError;
use super::body::Outgoing;
use super::classify::{has_mcp_headers, has_token};
use super::connection::Connection;
use super::session::Session;
use super::sort::INLINE_BYTES;

const MAX_ORIGINS: usize = 32;
const METHOD: &str = "notifications/cancelled";
/// A server must ignore the cancellation of a request that it does not know.
const HARMLESS: &str = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"mcpfence-origin-check"}}"#;

/// The routes and origins that a server has served, with its CORS headers. The latest come first.
#[derive(Default)]
pub struct Origins(Mutex<VecDeque<(u64, HeaderValue, HeaderMap)>>);

impl Origins {
    pub fn cors(&self, route: u64, origin: &HeaderValue) -> Option<HeaderMap> {
        let known = self.0.lock();
        let (.., cors) = known.iter().find(|it| it.0 == route && it.1 == origin)?;
        Some(cors.clone())
    }

    pub fn note(&self, route: u64, origin: HeaderValue, response: &HeaderMap) {
        let mut cors = HeaderMap::new();
        for (name, value) in response {
            if name == VARY || name.as_str().starts_with("access-control-") {
                cors.append(name, value.clone());
            }
        }
        let mut known = self.0.lock();
        known.retain(|it| it.0 != route || it.1 != origin);
        known.push_front((route, origin, cors));
        known.truncate(MAX_ORIGINS);
    }
}

impl Connection {
    /// Before a call from a new origin is judged, sends the server the same head with a harmless
    /// body. Returns the response if the server turns that away, so that the call costs nothing.
    pub async fn check_origin(
        &self,
        head: &Parts,
        body: &[u8],
        session: &Session,
    ) -> Result<Option<Response<Incoming>>, BoxError> {
        let Some(origin) = head.headers.get(ORIGIN) else {
            return Ok(None);
        };
        let route = route(b"POST", head.uri.path().as_bytes());
        let is_mcp = has_mcp_headers(&head.headers) || self.listener.speaks_mcp();
        if !is_mcp
            || self.listener.origins.cors(route, origin).is_some()
            || body.len() <= INLINE_BYTES && wire::is_harmless(body)
            || !session.state.lock().await.parts()?.1.enforcing()
        {
            return Ok(None);
        }

        let mut check =
            Request::from_parts(head.clone(), Outgoing::of(HARMLESS.into(), &self.place));
        let headers = check.headers_mut();
        for name in [TRANSFER_ENCODING, CONTENT_ENCODING, EXPECT] {
            headers.remove(name);
        }
        headers.remove("mcp-name");
        headers.insert(CONTENT_LENGTH, HARMLESS.len().into());
        if let Some(method) = headers.get_mut("mcp-method") {
            *method = HeaderValue::from_static(METHOD);
        }
        let response = self.send(check).await?;
        // A page can send plain text with no preflight, which servers refuse by its type.
        let is_json = has_token(&head.headers, CONTENT_TYPE, b"application/json");
        match response.status().as_u16() {
            300..=399 | 401 | 403..=406 | 421 => return Ok(Some(response)),
            400 | 415 if !is_json => return Ok(Some(response)),
            200..=299 | 400 => {
                let origins = &self.listener.origins;
                origins.note(route, origin.clone(), response.headers());
            }
            _ => {}
        }
        // If it cannot be read to its end, the call goes over a new connection.
        let rest = Limited::new(response.into_body(), INLINE_BYTES).collect();
        let _ = tokio::time::timeout(std::time::Duration::from_secs(1), rest).await;
        Ok(None)
    }
}
