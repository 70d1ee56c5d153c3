//! Reads a response's body as it streams past, for outcomes and lists of tools.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use mcpfence_core::identity::Miss;
use mcpfence_core::session::{EventReader, FirstEvent, Outlet, ReplyReader, first_event};
use mcpfence_core::wire::{Witness, line_pieces};
use tokio::sync::{mpsc, watch};

use super::classify::name_in_address;
use super::coding::{Coding, DecodedStep};
use super::connection::{HttpConnection, HttpShared};
use super::session::{Exchange, SessionKey};
use crate::relay::BoxError;

/// A stream that has not named an endpoint within this is not going to.
const MAX_PROBE_BYTES: usize = 8 << 10;
/// A response that shows no answer within this has none.
const MAX_DOUBT_BYTES: usize = 8 << 10;
/// Past these, a client that does not read its stream waits for its denials.
const MAX_WAITING_DENIALS: usize = 16;
const MAX_QUEUED_BYTES: usize = 64 << 10;

pub enum ResponseStage {
    Unread,
    /// Waiting for the first event of a stream that belongs to no session.
    Probing {
        connection: Arc<HttpConnection>,
        route: u64,
        seen: Vec<u8>,
    },
    Doubting(Box<LateAnswerWatch>),
    Reading(Box<Inspection>),
}

enum BodyFormat {
    Json(ReplyReader),
    Events(EventReader),
}

pub struct Inspection {
    exchange: Exchange,
    reader: BodyFormat,
    coding: Coding,
    /// The client gets what the reader puts out, and not the original bytes.
    pub rewrites: bool,
    /// The route that a result would show to be an MCP endpoint.
    pub confirms: Option<(Arc<HttpConnection>, u64)>,
    denials: Option<Denials>,
    list_reviews: Option<(watch::Receiver<()>, Outlet)>,
    out: Vec<u8>,
}

/// The far end of a 2024-11-05 session's way onto its stream. The session ends with it.
struct Denials {
    waiting: mpsc::Receiver<Vec<u8>>,
    connection: Arc<HttpConnection>,
    key: SessionKey,
}

impl Drop for Denials {
    fn drop(&mut self) {
        self.connection.listener.sessions.remove(self.key);
    }
}

/// A reason to put events of our own on a stream.
enum Prompt {
    Denial(Vec<u8>),
    ListReview(Outlet),
}

impl Inspection {
    pub fn new(
        exchange: Exchange,
        replies: ReplyReader,
        is_stream: bool,
        coding: Coding,
    ) -> Box<Self> {
        let reader = if is_stream {
            BodyFormat::Events(EventReader::new(replies))
        } else {
            BodyFormat::Json(replies)
        };
        Box::new(Self {
            exchange,
            reader,
            coding,
            rewrites: false,
            confirms: None,
            denials: None,
            list_reviews: None,
            out: Vec::new(),
        })
    }

    pub fn inject(&mut self, message: &[u8]) {
        if let BodyFormat::Events(events) = &mut self.reader {
            events.inject(message, &mut self.out);
        }
    }

    /// Has a stream tell its client when the tools that it may see have changed, also before now.
    pub fn carry_list_changes(&mut self, shared: &HttpShared, outlet: Outlet) {
        let mut reviews = shared.list_reviews.subscribe();
        reviews.mark_changed();
        self.list_reviews = Some((reviews, outlet));
    }

    /// Reads one step of a piece, and returns [`DecodedStep::resume_at`].
    async fn feed(&mut self, piece: &[u8], is_last: bool) -> Result<Option<usize>, BoxError> {
        let DecodedStep { text, resume_at } = match self.coding.step(piece) {
            Ok(step) => step,
            Err(error) if self.rewrites => return Err(error.into()),
            Err(_) => DecodedStep::default(),
        };
        let is_last = is_last && resume_at.is_none();
        let session = self.exchange.session.clone();
        let mut state = session.state.lock().await;
        let (conversation, judge) = state.parts()?;
        let replies = match &mut self.reader {
            BodyFormat::Json(replies) => {
                replies.feed(&text, conversation, judge, &mut self.out);
                if is_last {
                    replies.end(judge, &mut self.out);
                }
                &*replies
            }
            BodyFormat::Events(events) => {
                events.feed(&text, conversation, judge, &mut self.out);
                if is_last {
                    events.finish(judge, &mut self.out);
                }
                if events.is_resumable() {
                    self.exchange.note_resumable();
                }
                events.replies()
            }
        };
        if let Some((connection, route)) = self.confirms.take_if(|_| replies.saw_result()) {
            connection
                .shared
                .listeners
                .confirm(&connection.listener, route, &session.info);
        }
        if !self.rewrites {
            self.out.clear();
        }
        Ok(resume_at)
    }

    async fn next_prompt(&mut self) -> Option<Prompt> {
        if !matches!(&self.reader, BodyFormat::Events(events) if events.queued() < MAX_QUEUED_BYTES)
        {
            return None;
        }
        let denial = async { self.denials.as_mut()?.waiting.recv().await };
        let review = async {
            let (reviews, outlet) = self.list_reviews.as_mut()?;
            reviews.changed().await.ok()?;
            Some(*outlet)
        };
        tokio::select! {
            Some(denial) = denial => Some(Prompt::Denial(denial)),
            Some(outlet) = review => Some(Prompt::ListReview(outlet)),
            else => None,
        }
    }

    async fn act_on(&mut self, prompt: Prompt) -> Result<(), BoxError> {
        let messages = match prompt {
            Prompt::Denial(denial) => vec![denial],
            Prompt::ListReview(outlet) => {
                let mut state = self.exchange.session.state.lock().await;
                let (conversation, judge) = state.parts()?;
                conversation.list_changes(outlet, judge)
            }
        };
        for message in messages {
            self.inject(&message);
        }
        Ok(())
    }
}

pub struct ResponseReader {
    body: Incoming,
    stage: ResponseStage,
    /// Taken from the body and not yet passed on.
    backlog: Bytes,
    /// How much of that has been read.
    read: usize,
    trailers: Option<Frame<Bytes>>,
    ended: bool,
}

impl ResponseReader {
    pub fn new(body: Incoming, stage: ResponseStage) -> Self {
        Self {
            body,
            stage,
            backlog: Bytes::new(),
            read: 0,
            trailers: None,
            ended: false,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        loop {
            if let ResponseStage::Reading(inspection) = &mut self.stage
                && !inspection.out.is_empty()
            {
                return Ok(Some(Frame::data(
                    std::mem::take(&mut inspection.out).into(),
                )));
            }
            if self.backlog.is_empty() {
                if self.ended {
                    return Ok(self.trailers.take());
                }
                self.receive().await?;
                self.probe().await?;
                if let ResponseStage::Doubting(doubt) = &mut self.stage
                    && !doubt.watch(&self.backlog).await?
                {
                    self.stage = ResponseStage::Unread;
                }
            }
            let ResponseStage::Reading(inspection) = &mut self.stage else {
                if self.backlog.is_empty() {
                    continue;
                }
                return Ok(Some(Frame::data(std::mem::take(&mut self.backlog))));
            };
            // zstd fails if it is called again and again with nothing to read.
            if self.backlog.is_empty() && !self.ended {
                continue;
            }
            let unread = self.backlog.get(self.read..).unwrap_or_default();
            // Once a body has the length that it announced, nobody asks it for more.
            if let Some(count) = inspection.feed(unread, self.ended).await? {
                self.read += count;
                tokio::task::yield_now().await;
                continue;
            }
            self.read = 0;
            let piece = std::mem::take(&mut self.backlog);
            if !inspection.rewrites && !piece.is_empty() {
                return Ok(Some(Frame::data(piece)));
            }
        }
    }

    async fn receive(&mut self) -> Result<(), BoxError> {
        let frame = match &mut self.stage {
            ResponseStage::Reading(inspection) => tokio::select! {
                biased;
                Some(prompt) = inspection.next_prompt() => return inspection.act_on(prompt).await,
                frame = self.body.frame() => frame,
            },
            _ => self.body.frame().await,
        };
        match frame.transpose()?.map(Frame::into_data) {
            Some(Ok(piece)) => (self.backlog, self.ended) = (piece, self.body.is_end_stream()),
            other => (self.trailers, self.ended) = (other.and_then(Result::err), true),
        }
        Ok(())
    }

    /// Opens a session if the stream's first event names an endpoint, before the client sees it.
    async fn probe(&mut self) -> Result<(), BoxError> {
        let ResponseStage::Probing {
            connection,
            route,
            seen,
        } = &mut self.stage
        else {
            return Ok(());
        };
        let delivered = seen.len();
        seen.extend(self.backlog.iter().take(MAX_PROBE_BYTES - delivered));
        let address = match first_event(seen) {
            FirstEvent::Endpoint(address) => address,
            FirstEvent::NeedMore if seen.len() < MAX_PROBE_BYTES => return Ok(()),
            FirstEvent::NeedMore | FirstEvent::Other => {
                connection
                    .shared
                    .host
                    .ignore(connection.listener.id, *route);
                self.stage = ResponseStage::Unread;
                return Ok(());
            }
        };
        let (sender, waiting) = mpsc::channel(MAX_WAITING_DENIALS);
        let mut session = connection.new_session().await?;
        session.stream = Some(sender);
        let (session, key) = (
            Arc::new(session),
            SessionKey::issued(name_in_address(address), connection.permit.peer),
        );
        connection.listener.sessions.insert(key, session.clone());
        connection
            .shared
            .listeners
            .confirm(&connection.listener, *route, &session.info);

        let mut inspection = Inspection::new(
            Exchange::new(session),
            ReplyReader::replaying(),
            true,
            Coding::identity(),
        );
        inspection.denials = Some(Denials {
            waiting,
            connection: connection.clone(),
            key,
        });
        inspection
            .feed(seen.get(..delivered).unwrap_or_default(), false)
            .await?;
        inspection.rewrites = true;
        inspection.carry_list_changes(&connection.shared, Outlet::Session);
        self.stage = ResponseStage::Reading(inspection);
        Ok(())
    }
}

/// Watches the response to a body that passed unjudged. An answer in MCP shows that it was a call.
pub struct LateAnswerWatch {
    pub connection: Arc<HttpConnection>,
    /// `None` if we could not read all of the body, so that the answer may be a mere echo.
    pub route: Option<u64>,
    pub witness: Witness,
    pub coding: Coding,
    pub seen: Vec<u8>,
}

impl LateAnswerWatch {
    /// Takes the next piece of the response, before the client has it. Returns whether to go on.
    pub async fn watch(&mut self, piece: &[u8]) -> Result<bool, BoxError> {
        if self
            .coding
            .unpack(piece, &mut self.seen, MAX_DOUBT_BYTES)
            .is_err()
        {
            return Ok(false);
        }
        self.seen.truncate(MAX_DOUBT_BYTES);
        let mut messages = Vec::new();
        for (line, _) in line_pieces(&self.seen) {
            messages.extend(line.strip_prefix(b"data:").unwrap_or(line));
        }
        if !self.witness.write_began(&messages) {
            return Ok(self.seen.len() < MAX_DOUBT_BYTES);
        }
        let info = self.connection.describe_session().await?;
        let shared = &self.connection.shared;
        if let Some(route) = self.route {
            shared
                .listeners
                .confirm(&self.connection.listener, route, &info);
        }
        shared.judges.missed(Miss::of_late_answer(&info));
        Ok(false)
    }
}
