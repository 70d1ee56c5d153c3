//! An MCP request: has it judged, and then forwards it or answers in the server's place.
//!
//! A denial has status 200, since clients drop the session on any other. On 2024-11-05 it has 202
//! and the message goes on the GET stream, or 403 if that stream did not pass us. A refusal with no
//! id to answer has 400.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HeaderValue, ORIGIN, TRANSFER_ENCODING,
};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use mcpfence_core::judge::Outcome;
use mcpfence_core::session::{Admission, Forward, RefusedPayload};
use mcpfence_core::wire::{self, Flaw, Framing};
use mcpfence_link::http::route;

use super::access;
use super::body::RequestBody;
use super::classify::{self, has_mcp_headers};
use super::connection::HttpConnection;
use super::headers::{SESSION_HEADER, ask_for_plain, has_token};
use super::reply::{self, ClientResponse, Responding};
use super::session::{Exchange, HttpSession, SessionKey};
use super::stream::SharedSocket;
use crate::relay::BoxError;
use crate::relay::offload::MAX_INLINE_BYTES;

/// With these a server sends a request back unrun, for the client to repeat elsewhere, with
/// credentials, in a new session or later.
const TURNED_BACK: [u16; 6] = [307, 308, 401, 403, 404, 429];

const CHECK_METHOD: &str = "notifications/cancelled";
/// A server must ignore the cancellation of a request that it does not know.
const CHECK_BODY: &str = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"mcpfence-origin-check"}}"#;

pub async fn handle(
    connection: Arc<HttpConnection>,
    client: SharedSocket,
    mut head: Parts,
    mut body: RequestBody,
    too_large: Option<Flaw>,
    responding: Responding,
) -> Result<ClientResponse, BoxError> {
    connection.caused_hold.store(false, Relaxed);
    let (key, known) = connection.issued_session(&head).unzip();
    let is_opening = known.is_none() && classify::is_initialize(&body.bytes);
    let mut exchange = Exchange::new(match known {
        Some(session) => session,
        None if is_opening => Arc::new(connection.new_session().await?),
        None => connection.session_of_caller().await?,
    });
    if classify::closing_cancels(&head.headers) {
        exchange.cancelled_by = Some(client);
    }

    if too_large.is_none()
        && let Some(refusal) =
            check_origin(&connection, &head, &body.bytes, &exchange.session).await?
    {
        return Ok(reply::unread(refusal, responding));
    }
    let route = route(b"POST", head.uri.path().as_bytes());
    let origin = head.headers.get(ORIGIN).cloned();
    let admission = match too_large.or_else(|| classify::encoding_flaw(&head.headers)) {
        Some(flaw) => refuse(&exchange, flaw, &mut body).await?,
        None => admit(&exchange, &mut body).await?,
    };
    match (admission.forward, &admission.answer) {
        (Forward::Nothing, Some(answer)) => {
            let mut reply = reply::answer(&exchange.session, &head, answer).await?;
            if let Some(cors) = origin.and_then(|it| connection.listener.origins.cors(route, &it)) {
                reply.headers_mut().extend(cors);
            }
            return Ok(reply);
        }
        (Forward::Nothing, None) => return Err("nothing to forward and nothing to say".into()),
        (Forward::Part(batch), _) => {
            head.headers.remove(TRANSFER_ENCODING);
            head.headers.insert(CONTENT_LENGTH, batch.len().into());
            body.bytes = batch;
        }
        (Forward::Unchanged, _) => {}
    }

    let (may_change, is_screened) = {
        let mut state = exchange.session.state.lock().await;
        let (conversation, judge) = state.parts()?;
        let screening = judge.screening();
        let may_change = admission.answer.is_some()
            || conversation.is_subscription(exchange.origin)
            || conversation.awaits_list_for(exchange.origin) && judge.wants_lists_whole()
            || conversation.awaits_hello() && screening.hides_instructions;
        (may_change, screening.changes)
    };
    if may_change || is_screened {
        ask_for_plain(&mut head);
    }
    let is_of_old_transport = classify::is_of_old_transport(&head);
    let had_credential = access::has_credential(&head);
    let response = connection
        .upstream
        .send(Request::from_parts(head, body))
        .await?;
    if let Some(mut access) = access::shown_by(had_credential, &response) {
        access.beyond_loopback = connection.is_beyond_loopback().await;
        let mut state = exchange.session.state.lock().await;
        if let Ok((_, judge)) = state.parts() {
            judge.saw_access(access);
        }
    }

    let status = response.status();
    let sessions = &connection.listener.sessions;
    if let Some(origin) = origin.filter(|_| status.is_success()) {
        connection
            .listener
            .origins
            .note(route, origin, response.headers());
    }
    if TURNED_BACK.contains(&status.as_u16()) {
        let mut state = exchange.session.state.lock().await;
        let (conversation, judge) = state.parts()?;
        conversation.turn_back(exchange.origin, judge);
    }
    if !status.is_success() {
        exchange.otherwise = Some(Outcome::Error);
    } else if is_opening {
        let id = response.headers().get(SESSION_HEADER);
        let key = id.map_or(connection.key_of_caller(), |id| {
            SessionKey::issued(id.as_bytes(), connection.permit.peer)
        });
        sessions.insert(key, exchange.session.clone());
    }
    // From the endpoint, this status says that the session is over.
    if let Some(key) =
        key.filter(|_| status == StatusCode::NOT_FOUND && connection.listener.has_endpoint(route))
    {
        sessions.remove(key);
    }
    let has_stream = exchange.session.stream.is_some();
    let has_other_stream = is_of_old_transport && !has_stream && status == StatusCode::ACCEPTED;
    if has_other_stream {
        connection.shared.listeners.report_unreadable(
            &connection.listener,
            "an event stream that was open before we came",
        );
    }
    let is_session =
        response.headers().contains_key(SESSION_HEADER) || has_stream || has_other_stream;
    if status.is_success() && is_session {
        connection
            .shared
            .listeners
            .confirm(&connection.listener, route, &exchange.session.info);
    }
    let post = reply::Post {
        exchange,
        route,
        may_change,
        is_screened,
        denials: admission.answer,
    };
    reply::to_post(connection, post, response, responding).await
}

async fn admit(exchange: &Exchange, body: &mut RequestBody) -> Result<Admission, BoxError> {
    let origin = exchange.origin;
    let mut state = exchange.session.state.clone().lock_owned().await;
    let may_block = state.parts()?.1.may_block();
    body.parse(may_block, move |payload| {
        let (conversation, judge) = state.parts()?;
        Ok(conversation.admit(payload, Framing::Body, origin, judge))
    })
    .await?
}

/// The body is read to its end, for its ids and so that the client can finish sending it.
async fn refuse(
    exchange: &Exchange,
    flaw: Flaw,
    body: &mut RequestBody,
) -> Result<Admission, BoxError> {
    let refused = RefusedPayload::record(flaw, exchange.session.state.lock().await.parts()?.1);
    let Some(mut refused) = refused else {
        return Ok(Admission {
            forward: Forward::Unchanged,
            answer: None,
        });
    };
    refused = body
        .parse(false, move |start| {
            refused.feed(start);
            refused
        })
        .await?;
    body.discard();
    while let Some(piece) = body.next_piece().await? {
        refused.feed(&piece);
    }
    Ok(Admission {
        forward: Forward::Nothing,
        answer: Some(refused.answer()),
    })
}

/// Before a call from a new origin is judged, sends the server the same head with a harmless
/// body. Returns the response if the server turns that away, so that the call costs nothing.
async fn check_origin(
    connection: &HttpConnection,
    head: &Parts,
    body: &[u8],
    session: &HttpSession,
) -> Result<Option<Response<Incoming>>, BoxError> {
    let Some(origin) = head.headers.get(ORIGIN) else {
        return Ok(None);
    };
    let route = route(b"POST", head.uri.path().as_bytes());
    let is_mcp = has_mcp_headers(&head.headers) || connection.listener.speaks_mcp();
    if !is_mcp
        || connection.listener.origins.cors(route, origin).is_some()
        || body.len() <= MAX_INLINE_BYTES && wire::is_harmless(body)
        || !session.state.lock().await.parts()?.1.enforcing()
    {
        return Ok(None);
    }

    let mut check = Request::from_parts(
        head.clone(),
        RequestBody::of(CHECK_BODY.into(), &connection.permit),
    );
    let headers = check.headers_mut();
    for name in [TRANSFER_ENCODING, CONTENT_ENCODING, EXPECT] {
        headers.remove(name);
    }
    headers.remove("mcp-name");
    headers.insert(CONTENT_LENGTH, CHECK_BODY.len().into());
    if let Some(method) = headers.get_mut("mcp-method") {
        *method = HeaderValue::from_static(CHECK_METHOD);
    }
    let response = connection.upstream.send(check).await?;
    // A page can send plain text with no preflight, which servers refuse by its type.
    let is_json = has_token(&head.headers, CONTENT_TYPE, b"application/json");
    match response.status().as_u16() {
        300..=399 | 401 | 403..=406 | 421 => return Ok(Some(response)),
        400 | 415 if !is_json => return Ok(Some(response)),
        200..=299 | 400 => {
            let origins = &connection.listener.origins;
            origins.note(route, origin.clone(), response.headers());
        }
        _ => {}
    }
    // If it cannot be read to its end, the call goes over a new connection.
    let rest = Limited::new(response.into_body(), MAX_INLINE_BYTES).collect();
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), rest).await;
    Ok(None)
}
