//! The responses that the client gets: the server's, read on their way, and our own.

use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING,
};
use hyper::http::{request, response};
use hyper::{Response, StatusCode};
use mcpfence_core::json::Json;
use mcpfence_core::judge::{Refusal, RefusalRule};
use mcpfence_core::session::{Outlet, ReplyReader};
use mcpfence_core::wire::Witness;

use super::classify::is_of_old_transport;
use super::coding::Coding;
use super::connection::HttpConnection;
use super::headers::{EVENT_STREAM, SESSION_HEADER, has_token};
use super::inspection::Inspection;
use super::limits::Activity;
use super::response::{LateAnswerWatch, ResponseReader, ResponseStage};
use super::session::{Exchange, HttpSession};
use crate::relay::BoxError;

/// A screened body up to this size keeps a `Content-Length`.
const MAX_COLLECTED_BYTES: usize = 64 << 10;

pub type ClientResponse = Response<Either<Full<Bytes>, Relayed>>;

/// Marks a connection as busy for as long as it lives.
pub struct Responding(Arc<Activity>);

impl Responding {
    pub fn new(activity: Arc<Activity>) -> Self {
        activity.responding.store(true, Relaxed);
        Self(activity)
    }
}

impl Drop for Responding {
    fn drop(&mut self) {
        self.0.responding.store(false, Relaxed);
        self.0.listening.store(false, Relaxed);
        *self.0.since.lock() = Instant::now();
    }
}

type NextFrame = Result<Option<Frame<Bytes>>, BoxError>;
type FrameFuture = Pin<Box<dyn Future<Output = (NextFrame, Box<ResponseReader>)> + Send>>;

/// A server's body on its way to the client.
pub struct Relayed {
    step: FrameFuture,
    _responding: Responding,
}

impl Relayed {
    fn new(body: Incoming, stage: ResponseStage, responding: Responding) -> Self {
        Self {
            step: Self::step(Box::new(ResponseReader::new(body, stage))),
            _responding: responding,
        }
    }

    fn step(mut reader: Box<ResponseReader>) -> FrameFuture {
        Box::pin(async move { (reader.next().await, reader) })
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (frame, reader) = ready!(self.step.as_mut().poll(context));
        self.step = Self::step(reader);
        Poll::Ready(frame.transpose())
    }
}

/// What we know of the POST that a response answers.
pub struct Post {
    pub exchange: Exchange,
    pub route: u64,
    /// It lists tools that may be hidden, subscribes to their changes, or must make room for `denials`.
    pub may_change: bool,
    /// Any part of the response may have to be changed, also of an error.
    pub is_screened: bool,
    /// Our replies to the rest of its batch.
    pub denials: Option<Vec<u8>>,
}

pub fn is_event_stream(response: &Response<Incoming>) -> bool {
    response.status() == StatusCode::OK && has_token(response.headers(), CONTENT_TYPE, EVENT_STREAM)
}

pub fn unread(response: Response<Incoming>, responding: Responding) -> ClientResponse {
    if is_event_stream(&response) {
        responding.0.listening.store(true, Relaxed);
    }
    response.map(|body| relayed(body, ResponseStage::Unread, responding))
}

/// For a stream that may turn out to open a session of 2024-11-05.
pub fn probed(
    connection: Arc<HttpConnection>,
    route: u64,
    response: Response<Incoming>,
    responding: Responding,
) -> ClientResponse {
    if !Coding::of(response.headers()).is_identity() {
        return unread(response, responding);
    }
    let stage = ResponseStage::Probing {
        connection,
        route,
        seen: Vec::new(),
    };
    response.map(|body| relayed(body, stage, responding))
}

/// For the response to a body that passed unjudged, which may turn out to be an answer in MCP.
pub fn doubted(
    connection: Arc<HttpConnection>,
    route: Option<u64>,
    witness: Witness,
    response: Response<Incoming>,
    responding: Responding,
) -> ClientResponse {
    let stage = ResponseStage::Doubting(Box::new(LateAnswerWatch {
        connection,
        route,
        witness,
        coding: Coding::of(response.headers()),
        seen: Vec::new(),
    }));
    response.map(|body| relayed(body, stage, responding))
}

/// For a session's GET stream.
pub fn to_listener(
    connection: &Arc<HttpConnection>,
    session: Arc<HttpSession>,
    response: Response<Incoming>,
    responding: Responding,
) -> ClientResponse {
    let (mut head, body) = response.into_parts();
    let mut inspection = Inspection::new(
        connection,
        Exchange::new(session),
        ReplyReader::replaying(),
        true,
        Coding::of(&head.headers),
    );
    inspection.rewrites = true;
    inspection.carry_list_changes(Outlet::Session);
    announce_rewriting(&mut head);
    Response::from_parts(
        head,
        relayed(body, ResponseStage::Reading(inspection), responding),
    )
}

pub async fn to_post(
    connection: Arc<HttpConnection>,
    post: Post,
    response: Response<Incoming>,
    responding: Responding,
) -> Result<ClientResponse, BoxError> {
    let Post {
        mut exchange,
        route,
        may_change,
        is_screened,
        mut denials,
    } = post;
    // Some clients take a stream under any status.
    let is_stream = is_event_stream(&response)
        || is_screened && has_token(response.headers(), CONTENT_TYPE, EVENT_STREAM);
    let (mut head, body) = response.into_parts();
    if let Some(stream) = exchange
        .session
        .stream
        .as_ref()
        .filter(|_| head.status.is_success())
    {
        exchange.otherwise = None;
        if let Some(denials) = denials.take() {
            stream.send(denials).await?;
        }
    }
    let may_change = may_change && head.status.is_success() && exchange.otherwise.is_some();
    let rewrites = may_change || is_screened && !body.is_end_stream();
    if rewrites && is_screened && !Coding::of(&head.headers).is_readable() {
        return unreadable(&exchange).await;
    }
    // Denials join only a reply that has room for them.
    denials = denials.filter(|_| may_change);
    let mut replies = ReplyReader::answering(exchange.origin);
    if !rewrites {
        replies = replies.watching();
    }
    let outlet = Outlet::Subscriptions(exchange.origin);
    let mut inspection = Inspection::new(
        &connection,
        exchange,
        replies,
        is_stream,
        Coding::of(&head.headers),
    );
    if rewrites {
        inspection.carry_list_changes(outlet);
    }
    let mut limit = connection.shared.limits.max_message_bytes;
    if !may_change {
        limit = MAX_COLLECTED_BYTES;
    }
    if !connection.listener.has_endpoint(route) {
        inspection.confirms = Some(route);
    }
    if !rewrites {
        return Ok(Response::from_parts(
            head,
            relayed(body, ResponseStage::Reading(inspection), responding),
        ));
    }

    inspection.rewrites = true;
    let is_short = body
        .size_hint()
        .upper()
        .is_some_and(|size| size <= limit as u64);
    announce_rewriting(&mut head);
    if let Some(denials) = denials.take_if(|_| is_stream) {
        inspection.inject(&denials);
    }
    if denials.is_none() && !is_short {
        let body = Relayed::new(body, ResponseStage::Reading(inspection), responding);
        return Ok(Response::from_parts(head, Either::Right(body)));
    }
    if denials.is_some() {
        head.status = StatusCode::OK;
        head.extensions.remove::<hyper::ext::ReasonPhrase>();
        head.headers
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    head.headers.remove(TRANSFER_ENCODING);
    inspection.collects = true;
    inspection.batch_denials = denials;
    let mut reader = ResponseReader::new(body, ResponseStage::Reading(inspection));
    let whole = reader
        .next()
        .await?
        .and_then(|frame| frame.into_data().ok());
    Ok(Response::from_parts(
        head,
        Either::Left(whole.unwrap_or_default().into()),
    ))
}

/// In place of a response that must be inspected, and cannot be.
async fn unreadable(exchange: &Exchange) -> Result<ClientResponse, BoxError> {
    let refusal = Refusal {
        rule: RefusalRule::Encoding,
        detail: "the server answered in an encoding that cannot be inspected".into(),
        enforced: true,
    };
    exchange
        .session
        .state
        .lock()
        .await
        .parts()?
        .1
        .refused(&refusal);
    let reply = Response::builder().status(StatusCode::BAD_GATEWAY);
    let why = format!("mcpfence: {}\n", refusal.detail);
    Ok(reply.body(Either::Left(why.into()))?)
}

/// Our own answer to a request of which nothing is forwarded.
pub async fn answer(
    session: &HttpSession,
    request: &request::Parts,
    answer: &[u8],
) -> Result<ClientResponse, BoxError> {
    let id = Json::parse_lenient(answer)
        .ok()
        .and_then(|answer| answer.get("id"));
    // Any other status than 200 makes a client drop its session, but it beats one that waits for ever.
    let (status, body) = match &session.stream {
        _ if id.is_some_and(|id| id.raw() == "null") => (StatusCode::BAD_REQUEST, answer),
        Some(stream) => {
            stream.send(answer.to_vec()).await?;
            (StatusCode::ACCEPTED, &b""[..])
        }
        None if is_of_old_transport(request) => (StatusCode::FORBIDDEN, answer),
        None => (StatusCode::OK, answer),
    };
    let mut reply = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "application/json");
    if let Some(id) = request.headers.get(SESSION_HEADER) {
        reply = reply.header(SESSION_HEADER, id);
    }
    Ok(reply.body(Either::Left(Bytes::copy_from_slice(body).into()))?)
}

pub fn misdirected() -> Result<ClientResponse, BoxError> {
    let why = "mcpfence: the request names another host than its TLS connection does\n";
    let reply = Response::builder().status(StatusCode::MISDIRECTED_REQUEST);
    Ok(reply.body(Either::Left(why.into()))?)
}

fn relayed(
    body: Incoming,
    stage: ResponseStage,
    responding: Responding,
) -> Either<Full<Bytes>, Relayed> {
    if body.is_end_stream() {
        Either::Left(Full::default())
    } else {
        Either::Right(Relayed::new(body, stage, responding))
    }
}

/// The body will come decoded, and perhaps shorter.
fn announce_rewriting(head: &mut response::Parts) {
    head.headers.remove(CONTENT_LENGTH);
    head.headers.remove(CONTENT_ENCODING);
}
