//! Reads as much of a request as it takes to tell whether it is MCP, and passes on those that are
//! not: other routes, upgrades, streams and the end of a session.
//!
//! On a route that has answered in MCP, every body is judged. On any other, a POST is judged if its
//! body is one well-formed MCP request, or if it has MCP's headers and the server is known or named
//! by port. If another body is answered in MCP, that is an `escaped` miss. The route is then
//! governed if that body was plain, whole and at most 128 KiB, so that the answer can be no echo.
//!
//! The verdict follows the body alone: `Mcp-Method` and `Mcp-Name` are passed on and not read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hyper::body::{Body, Incoming};
use hyper::header::{ACCEPT, CONTENT_LENGTH, SEC_WEBSOCKET_PROTOCOL, TRANSFER_ENCODING, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use mcpfence_core::json::Json;
use mcpfence_core::wire::{self, Flaw, Sniff, Witness, sniff_payload};
use mcpfence_link::http::route;

use super::body::RequestBody;
use super::call;
use super::classify::{self, encoding_flaw, has_mcp_headers, opening};
use super::coding::Coding;
use super::connection::HttpConnection;
use super::headers::{EVENT_STREAM, SESSION_HEADER, ask_for_plain, has_token};
use super::reply::{self, ClientResponse, Responding};
use super::stream::SharedSocket;
use crate::relay::BoxError;
use crate::relay::budget::MemoryUse;

/// Of a body that is not ours to judge, no more than this is parsed a second time.
const MAX_REREAD_BYTES: usize = 128 << 10;

enum Sorted {
    /// With the flaw of a body that was too large to read whole.
    Mcp(Option<Flaw>),
    /// It passes untouched, though a lax server might find a request in it.
    Doubted,
    Other,
}

pub async fn handle(
    connection: Arc<HttpConnection>,
    client: SharedSocket,
    request: Request<Incoming>,
) -> Result<ClientResponse, BoxError> {
    let activity = &connection.permit.activity;
    activity.request_sent.store(false, Relaxed);
    activity.server_knows.store(false, Relaxed);
    *activity.since.lock() = Instant::now();
    let responding = Responding::new(activity.clone());

    let (mut head, body) = request.into_parts();
    if connection
        .hosted
        .as_ref()
        .is_some_and(|host| !host.is_addressed_by(&head))
    {
        return reply::misdirected();
    }
    disambiguate_framing(&mut head, !body.is_end_stream());
    let mut body = RequestBody::new(body, &connection.permit);
    let is_endpoint = connection.listener.is_endpoint(head.uri.path());
    let mut is_doubted = false;
    if is_endpoint || head.method == Method::POST && !is_for_other_service(&connection, &head) {
        match sort(&connection, &head, &mut body, is_endpoint).await? {
            Sorted::Mcp(too_large) => {
                return call::handle(connection, client, head, body, too_large, responding).await;
            }
            Sorted::Doubted => is_doubted = true,
            Sorted::Other => {}
        }
    }
    if head.method == Method::GET && has_token(&head.headers, ACCEPT, EVENT_STREAM) {
        return listen(connection, head, body, is_endpoint, responding).await;
    }
    pass(connection, head, body, is_doubted, responding).await
}

/// A host may also serve a model's API, whose requests must stream as they would without us.
fn is_for_other_service(connection: &HttpConnection, head: &Parts) -> bool {
    let hosted = connection.hosted.as_ref();
    hosted.is_some_and(|host| !host.serves_mcp_at(head.uri.path()))
        && !has_mcp_headers(&head.headers)
        && !classify::is_of_old_transport(head)
}

/// Leaves the server one reading of where the request ends, and of which protocol follows.
///
/// Some servers skip the body of an upgrade that they decline, and run it as the next request.
/// Some clients offer HTTP/2 on every connection, and carry on in HTTP/1 if it is not taken up.
fn disambiguate_framing(head: &mut Parts, has_body: bool) {
    if head.headers.contains_key(TRANSFER_ENCODING) {
        head.headers.remove(CONTENT_LENGTH);
    }
    if has_body || has_token(&head.headers, UPGRADE, b"h2c") {
        head.headers.remove(UPGRADE);
    }
}

async fn sort(
    connection: &HttpConnection,
    head: &Parts,
    body: &mut RequestBody,
    is_endpoint: bool,
) -> Result<Sorted, BoxError> {
    let limit = connection.shared.limits.max_message_bytes;
    let mut second_line = SecondLine::default();
    // Blanks can go on for megabytes, and are not searched twice.
    let mut blanks = 0;
    let mut too_large = body
        .read_until(limit, |piece| {
            if second_line.starts_in(piece) || opening(piece).is_some() {
                return true;
            }
            blanks += piece.len();
            false
        })
        .await?;
    let start = body.bytes.get(blanks..).unwrap_or_default();
    if body.bytes.is_empty() || !is_endpoint && classify::is_surely_not_json(&head.headers, start) {
        return Ok(Sorted::Other);
    }
    let has_mcp_headers = classify::has_mcp_headers(&head.headers);
    if is_endpoint || has_mcp_headers && connection.has_known_server(head.uri.path()) {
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
    let coding = Coding::of(&head.headers);
    if !coding.is_identity() {
        let unpacking = MemoryUse {
            message: classify::MAX_UNPACKED_BYTES,
            buffers: coding.window_bytes(),
        };
        if !body.make_room(unpacking).await {
            return Ok(Sorted::Doubted);
        }
    }
    let headers = head.headers.clone();
    let sorting = body.parse(!is_plain, move |bytes| {
        if is_whole && is_plain && wire::is_one_request(bytes, has_mcp_headers) {
            Sorted::Mcp(None)
        } else if classify::may_be_request(&headers, bytes, is_whole) {
            Sorted::Doubted
        } else {
            Sorted::Other
        }
    });
    Ok(sorting.await?)
}

/// `is_doubted` has the response watched for an answer in MCP.
async fn pass(
    connection: Arc<HttpConnection>,
    mut head: Parts,
    body: RequestBody,
    is_doubted: bool,
    responding: Responding,
) -> Result<ClientResponse, BoxError> {
    let is_suspect = connection.caused_hold.swap(false, Relaxed) || has_mcp_headers(&head.headers);
    let route = route(b"POST", head.uri.path().as_bytes());
    let mut witness = Witness::default();
    if is_doubted {
        witness.went_in(&body.bytes[..body.bytes.len().min(MAX_REREAD_BYTES)]);
    }
    let was_read = body.is_whole()
        && body.bytes.len() <= MAX_REREAD_BYTES
        && encoding_flaw(&head.headers).is_none();
    let is_false_alarm = is_suspect
        && !is_doubted
        && head.method == Method::POST
        && !connection.listener.speaks_mcp()
        && is_foreign(&body.bytes);
    let ending = if head.method == Method::DELETE {
        connection.issued_session(&head)
    } else {
        None
    };
    let client_side = head.extensions.remove::<OnUpgrade>();

    let mut response = connection
        .upstream
        .send(Request::from_parts(head, body))
        .await?;
    let status = response.status();
    if let Some((key, _)) = ending.filter(|_| status.is_success()) {
        connection.listener.sessions.remove(key);
    }
    if is_false_alarm && status == StatusCode::OK && !connection.listener.speaks_mcp() {
        connection
            .shared
            .listeners
            .ignore(connection.listener.id, route);
    }
    if is_doubted && status.is_success() {
        let route = Some(route).filter(|_| was_read);
        return Ok(reply::doubted(
            connection, route, witness, response, responding,
        ));
    }
    // A 200 to CONNECT does not count, since a handler that ignores the method gives one too.
    if status == StatusCode::SWITCHING_PROTOCOLS {
        if has_token(response.headers(), SEC_WEBSOCKET_PROTOCOL, b"mcp") {
            connection
                .shared
                .listeners
                .report_unreadable(&connection.listener, "MCP over WebSocket");
        }
        *connection.upgrade.lock() =
            client_side.map(|client| (client, hyper::upgrade::on(&mut response)));
    }
    Ok(reply::unread(response, responding))
}

/// An MCP server also answers JSON-RPC that is not a call, which thus proves nothing.
fn is_foreign(body: &[u8]) -> bool {
    body.len() <= MAX_REREAD_BYTES
        && sniff_payload(body) == Sniff::Foreign
        && !Json::parse_lenient(body).is_ok_and(|json| json.get("jsonrpc").is_some())
}

/// A stream of events, which may replay lists or open a session of 2024-11-05.
async fn listen(
    connection: Arc<HttpConnection>,
    mut head: Parts,
    body: RequestBody,
    is_endpoint: bool,
    responding: Responding,
) -> Result<ClientResponse, BoxError> {
    let headers = &head.headers;
    let is_of_session = headers.contains_key(SESSION_HEADER)
        || is_endpoint && headers.contains_key("last-event-id");
    if is_of_session || is_endpoint || head.uri.path().trim_end_matches('/').ends_with("sse") {
        ask_for_plain(&mut head);
    }
    let issued = connection.issued_session(&head).map(|(_, session)| session);
    let route = route(b"GET", head.uri.path().as_bytes());
    let caused_hold = connection.caused_hold.swap(false, Relaxed);
    let response = connection
        .upstream
        .send(Request::from_parts(head, body))
        .await?;
    if !reply::is_event_stream(&response) {
        if caused_hold && !is_of_session && response.status() == StatusCode::OK {
            connection
                .shared
                .listeners
                .ignore(connection.listener.id, route);
        }
        return Ok(reply::unread(response, responding));
    }
    connection.permit.activity.listening.store(true, Relaxed);
    let session = match issued {
        Some(session) => session,
        None if is_of_session => connection.session_of_caller().await?,
        None => return Ok(reply::probed(connection, route, response, responding)),
    };
    Ok(reply::to_listener(
        &connection,
        session,
        response,
        responding,
    ))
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
