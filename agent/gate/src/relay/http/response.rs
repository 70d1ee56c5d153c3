//! Streams a response's body to the client, past whatever must look at it.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use mcpfence_core::identity::Miss;
use mcpfence_core::session::{FirstEvent, Outlet, ReplyReader, first_event};
use mcpfence_core::wire::{Witness, line_pieces};
use tokio::sync::mpsc;

use super::classify::name_in_address;
use super::coding::Coding;
use super::connection::HttpConnection;
use super::inspection::{Denials, Inspection};
use super::session::{Exchange, SessionKey};
use crate::relay::budget::{MemoryUse, REPLY_PATIENCE};
use crate::relay::{BoxError, offload};

/// A stream that has not named an endpoint within this is not going to.
const MAX_PROBE_BYTES: usize = 8 << 10;
/// A response that shows no answer within this has none.
const MAX_DOUBT_BYTES: usize = 8 << 10;
/// Past these, a client that does not read its stream waits for its denials.
const MAX_WAITING_DENIALS: usize = 16;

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
    /// The inspection failed, so nothing more may pass.
    Failed,
}

pub struct ResponseReader {
    body: Incoming,
    stage: ResponseStage,
    /// Taken from the body and not yet passed on.
    backlog: Bytes,
    /// How much of that has been read, while there is more to read in it.
    read: Option<usize>,
    trailers: Option<Frame<Bytes>>,
    ended: bool,
}

impl ResponseReader {
    pub fn new(body: Incoming, stage: ResponseStage) -> Self {
        Self {
            body,
            stage,
            backlog: Bytes::new(),
            read: None,
            trailers: None,
            ended: false,
        }
    }

    pub async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        loop {
            if let ResponseStage::Reading(inspection) = &mut self.stage
                && let Some(output) = inspection.take_output()
            {
                return Ok(Some(Frame::data(output)));
            }
            if self.backlog.is_empty() && self.read.is_none() {
                if self.ended {
                    return Ok(self.trailers.take());
                }
                self.receive().await?;
                self.probe().await?;
            }
            match std::mem::replace(&mut self.stage, ResponseStage::Failed) {
                // zstd fails if it is called again and again with nothing to read.
                ResponseStage::Reading(inspection) if self.ended || !self.backlog.is_empty() => {
                    self.inspect(inspection).await?;
                    // The piece has not been read to its end, and must not pass yet.
                    if self.read.is_some() {
                        continue;
                    }
                }
                ResponseStage::Doubting(watch) => {
                    self.stage = watch.feed(self.backlog.clone()).await?;
                }
                ResponseStage::Failed => return Err("the response has failed".into()),
                other => self.stage = other,
            }
            if !self.backlog.is_empty() {
                return Ok(Some(Frame::data(std::mem::take(&mut self.backlog))));
            }
        }
    }

    /// Reads one step of the backlog, and drops that once it is used up if it is being rewritten.
    async fn inspect(&mut self, inspection: Box<Inspection>) -> Result<(), BoxError> {
        let start = self.read.unwrap_or(0).min(self.backlog.len());
        // Once a body has the length that it announced, nobody asks it for more.
        let (inspection, count) = inspection
            .feed(self.backlog.slice(start..), self.ended)
            .await?;
        self.read = count.map(|count| start + count);
        if self.read.is_none() && inspection.rewrites {
            self.backlog = Bytes::new();
        }
        self.stage = ResponseStage::Reading(inspection);
        Ok(())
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
            Some(Ok(piece)) => {
                self.backlog = piece;
                self.ended = self.body.is_end_stream();
            }
            other => {
                self.trailers = other.and_then(Result::err);
                self.ended = true;
            }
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
                    .listeners
                    .ignore(connection.listener.id, *route);
                self.stage = ResponseStage::Unread;
                return Ok(());
            }
        };
        let (sender, waiting) = mpsc::channel(MAX_WAITING_DENIALS);
        let mut session = connection.new_session().await?;
        session.stream = Some(sender);
        let session = Arc::new(session);
        let key = SessionKey::issued(name_in_address(address), connection.permit.peer);
        connection.listener.sessions.insert(key, session.clone());
        connection
            .shared
            .listeners
            .confirm(&connection.listener, *route, &session.info);

        let mut inspection = Inspection::new(
            connection,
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
        let delivered = Bytes::copy_from_slice(seen.get(..delivered).unwrap_or_default());
        (inspection, _) = inspection.feed(delivered, false).await?;
        inspection.rewrites = true;
        inspection.carry_list_changes(Outlet::Session);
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
    /// Takes the next piece of the response, before the client has it. Returns the next stage.
    async fn feed(mut self: Box<Self>, piece: Bytes) -> Result<ResponseStage, BoxError> {
        // Until the watch is over, the decoder has yielded little and so holds little.
        let mut memory = self.connection.permit.new_charge(REPLY_PATIENCE);
        if !memory
            .wait_for(MemoryUse::of_buffers(self.coding.window_bytes()))
            .await
        {
            return Ok(ResponseStage::Unread);
        }
        let unpacking = offload::run(!self.coding.is_identity(), move || {
            let unpacked = self.coding.unpack(&piece, &mut self.seen, MAX_DOUBT_BYTES);
            unpacked.map(|()| (self, memory))
        });
        match unpacking.await? {
            Ok((watch, _memory)) => watch.look_for_answer().await,
            Err(_) => Ok(ResponseStage::Unread),
        }
    }

    async fn look_for_answer(mut self: Box<Self>) -> Result<ResponseStage, BoxError> {
        self.seen.truncate(MAX_DOUBT_BYTES);
        let mut messages = Vec::new();
        for (line, _) in line_pieces(&self.seen) {
            messages.extend(line.strip_prefix(b"data:").unwrap_or(line));
        }
        if !self.witness.write_began(&messages) {
            return Ok(if self.seen.len() < MAX_DOUBT_BYTES {
                ResponseStage::Doubting(self)
            } else {
                ResponseStage::Unread
            });
        }
        let info = self.connection.describe_session().await?;
        let shared = &self.connection.shared;
        if let Some(route) = self.route {
            shared
                .listeners
                .confirm(&self.connection.listener, route, &info);
        }
        shared.judges.missed(Miss::of_late_answer(&info));
        Ok(ResponseStage::Unread)
    }
}
