//! One request: whose session it is in, and what the judge makes of it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use hyper::body::{Body, Incoming};
use hyper::header::{
    ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, HeaderValue, ORIGIN, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::{Method, Request, StatusCode};
use mcpfence_core::judge::Outcome;
use mcpfence_core::session::{Admission, Forward, Origin, RefusedPayload};
use mcpfence_core::wire::{Flaw, Framing};
use mcpfence_ebpf::http::route;

use super::BoxError;
use super::body::Outgoing;
use super::classify::{self, EVENT_STREAM, SESSION_HEADER, has_token};
use super::connection::Connection;
use super::reply::{self, Reply, Responding};
use super::session::{Key, Session};
use super::sort::{INLINE_BYTES, Sorted};
use super::stream::Socket;

/// With these a server sends a request back unrun, for the client to repeat elsewhere, with
/// credentials, in a new session or later.
const TURNED_BACK: [u16; 6] = [307, 308, 401, 403, 404, 429];

/// An MCP request whose replies may still come. Dropping it ends the calls that got none.
pub struct Exchange {
    pub session: Arc<Session>,
    pub origin: Origin,
    /// `None` if the replies may come on another stream.
    pub otherwise: Option<Outcome>,
    /// The client's connection, if closing that cancels the request.
    cancelled_by: Option<Socket>,
}

impl Exchange {
    pub fn new(session: Arc<Session>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            session,
            origin: Origin(NEXT.fetch_add(1, Relaxed)),
            otherwise: Some(Outcome::Unanswered),
            cancelled_by: None,
        }
    }

    /// Notes that an event had an id, by which a client may ask for the rest on another stream.
    pub fn note_resumable(&mut self) {
        if self.cancelled_by.is_none() {
            self.otherwise = None;
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(mut outcome) = self.otherwise else {
            return;
        };
        if outcome == Outcome::Unanswered
            && self.cancelled_by.as_ref().is_some_and(Socket::has_ended)
        {
            outcome = Outcome::Cancelled;
        }
        let origin = self.origin;
        let abandon = move |state: &mut super::session::State| {
            if let Ok((conversation, judge)) = state.parts() {
                conversation.abandon(origin, outcome, judge);
            }
        };
        match self.session.state.try_lock() {
            Ok(mut state) => abandon(&mut state),
            Err(_) => {
                let state = self.session.state.clone();
                tokio::spawn(async move { abandon(&mut *state.lock().await) });
            }
        }
    }
}

pub async fn handle(
    connection: Arc<Connection>,
    client: Socket,
    request: Request<Incoming>,
) -> Result<Reply, BoxError> {
    let activity = &connection.place.activity;
    activity.request_sent.store(false, Relaxed);
    activity.server_knows.store(false, Relaxed);
    *activity.since.lock() = Instant::now();
    let responding = Responding::new(activity.clone());

    let (mut head, body) = request.into_parts();
    settle_framing(&mut head, !body.is_end_stream());
    let mut body = Outgoing::new(body, &connection.place);
    let is_endpoint = connection.listener.is_endpoint(head.uri.path());
    let mut is_doubted = false;
    if is_endpoint || head.method == Method::POST {
        match connection.sort(&head, &mut body, is_endpoint).await? {
            Sorted::Mcp(too_large) => {
                return connection
                    .post(client, head, body, too_large, responding)
                    .await;
            }
            Sorted::Doubted => is_doubted = true,
            Sorted::Other => {}
        }
    }
    if head.method == Method::GET && has_token(&head.headers, ACCEPT, EVENT_STREAM) {
        return connection.listen(head, body, is_endpoint, responding).await;
    }
    connection.pass(head, body, is_doubted, responding).await
}

/// Leaves the server one reading of where the request ends, and of which protocol follows.
///
/// Some servers skip the body of an upgrade that they decline, and run it as the next request.
/// Some clients offer HTTP/2 on every connection, and carry on in HTTP/1 if it is not taken up.
fn settle_framing(head: &mut Parts, has_body: bool) {
    if head.headers.contains_key(TRANSFER_ENCODING) {
        head.headers.remove(CONTENT_LENGTH);
    }
    if has_body || has_token(&head.headers, UPGRADE, b"h2c") {
        head.headers.remove(UPGRADE);
    }
}

impl Connection {
    async fn post(
        self: Arc<Self>,
        client: Socket,
        mut head: Parts,
        mut body: Outgoing,
        too_large: Option<Flaw>,
        responding: Responding,
    ) -> Result<Reply, BoxError> {
        self.caused_hold.store(false, Relaxed);
        let (key, known) = self.issued_session(&head).unzip();
        let is_opening = known.is_none() && classify::is_initialize(&body.bytes);
        let mut exchange = Exchange::new(match known {
            Some(session) => session,
            None if is_opening => Arc::new(self.new_session().await?),
            None => self.session_of_caller().await?,
        });
        if classify::closing_cancels(&head.headers) {
            exchange.cancelled_by = Some(client);
        }

        if too_large.is_none()
            && let Some(refusal) = self
                .check_origin(&head, &body.bytes, &exchange.session)
                .await?
        {
            return Ok(reply::unread(refusal, responding));
        }
        let route = route(b"POST", head.uri.path().as_bytes());
        let origin = head.headers.get(ORIGIN).cloned();
        let admission = match too_large.or_else(|| classify::encoding_flaw(&head.headers)) {
            Some(flaw) => refuse(&exchange, flaw, &mut body).await?,
            None => admit(&exchange, &mut body.bytes).await?,
        };
        match (admission.forward, &admission.answer) {
            (Forward::Nothing, Some(answer)) => {
                let mut reply = reply::answer(&exchange.session, &head, answer).await?;
                if let Some(cors) = origin.and_then(|it| self.listener.origins.cors(route, &it)) {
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

        let may_change = admission.answer.is_some() || {
            let mut state = exchange.session.state.lock().await;
            let (conversation, judge) = state.parts()?;
            conversation.is_subscription(exchange.origin)
                || conversation.awaits_list_for(exchange.origin) && judge.wants_lists_whole()
        };
        if may_change {
            ask_for_plain(&mut head);
        }
        let is_of_old_transport = classify::is_of_old_transport(&head);
        let response = self.send(Request::from_parts(head, body)).await?;

        let (status, sessions) = (response.status(), &self.listener.sessions);
        if let Some(origin) = origin.filter(|_| status.is_success()) {
            self.listener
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
            let key = id.map_or(self.key_of_caller(), |id| {
                Key::issued(id.as_bytes(), self.place.peer)
            });
            sessions.insert(key, exchange.session.clone());
        }
        // From the endpoint, this status says that the session is over.
        if let Some(key) =
            key.filter(|_| status == StatusCode::NOT_FOUND && self.listener.has_endpoint(route))
        {
            sessions.remove(key);
        }
        let has_stream = exchange.session.stream.is_some();
        let has_other_stream = is_of_old_transport && !has_stream && status == StatusCode::ACCEPTED;
        if has_other_stream {
            self.relay.report_unreadable(
                &self.listener,
                "an event stream that was open before we came",
            );
        }
        let is_session =
            response.headers().contains_key(SESSION_HEADER) || has_stream || has_other_stream;
        if status.is_success() && is_session {
            self.relay
                .confirm(&self.listener, route, &exchange.session.info);
        }
        let post = reply::Post {
            exchange,
            route,
            may_change,
            denials: admission.answer,
        };
        reply::to_post(self, post, response, responding).await
    }
}

async fn admit(exchange: &Exchange, bytes: &mut Vec<u8>) -> Result<Admission, BoxError> {
    let (origin, mut state) = (
        exchange.origin,
        exchange.session.state.clone().lock_owned().await,
    );
    let may_block = state.parts()?.1.may_block();
    let payload = std::mem::take(bytes);
    let is_slow = may_block || payload.len() > INLINE_BYTES;
    let judge = move || {
        let (conversation, judge) = state.parts()?;
        Ok::<_, BoxError>((
            conversation.admit(&payload, Framing::Body, origin, judge),
            payload,
        ))
    };
    let admission;
    (admission, *bytes) = if is_slow {
        tokio::task::spawn_blocking(judge).await?
    } else {
        judge()
    }?;
    Ok(admission)
}

/// The body is read to its end, for its ids and so that the client can finish sending it.
async fn refuse(
    exchange: &Exchange,
    flaw: Flaw,
    body: &mut Outgoing,
) -> Result<Admission, BoxError> {
    let refused = RefusedPayload::record(flaw, exchange.session.state.lock().await.parts()?.1);
    let Some(mut refused) = refused else {
        return Ok(Admission {
            forward: Forward::Unchanged,
            answer: None,
        });
    };
    refused.feed(&body.discard());
    while let Some(piece) = body.next_piece().await? {
        refused.feed(&piece);
    }
    Ok(Admission {
        forward: Forward::Nothing,
        answer: Some(refused.answer()),
    })
}

/// For a response that we may have to filter.
pub fn ask_for_plain(head: &mut Parts) {
    if let Some(offered) = head.headers.get_mut(ACCEPT_ENCODING) {
        *offered = HeaderValue::from_static("identity");
    }
}
