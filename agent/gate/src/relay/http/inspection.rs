//! Reads the replies in a response, for outcomes and lists of tools, and filters them.

use std::sync::Arc;

use bytes::Bytes;
use mcpfence_core::json::{Json, Kind};
use mcpfence_core::session::{EventReader, Outlet, ReplyReader};
use mcpfence_core::wire;
use tokio::sync::{mpsc, watch};

use super::body::into_counted;
use super::coding::{Coding, DecodedStep};
use super::connection::HttpConnection;
use super::session::{Exchange, SessionKey, SessionState};
use crate::relay::budget::{FREE_BUFFER_BYTES, MemoryCharge, MemoryUse, REPLY_PATIENCE};
use crate::relay::{BoxError, offload};

/// Past this, a client that does not read its stream waits for its denials.
const MAX_QUEUED_BYTES: usize = 64 << 10;

enum BodyFormat {
    Json(ReplyReader),
    Events(EventReader),
}

impl BodyFormat {
    fn replies(&mut self) -> &mut ReplyReader {
        match self {
            Self::Json(replies) => replies,
            Self::Events(events) => events.replies_mut(),
        }
    }
}

/// Reads the replies in one response, and filters them if it `rewrites`.
pub struct Inspection {
    connection: Arc<HttpConnection>,
    exchange: Exchange,
    format: BodyFormat,
    coding: Coding,
    /// How much the decoder has yielded.
    decoded: usize,
    /// The client gets what the reader puts out, and not the original bytes.
    pub rewrites: bool,
    /// The client gets nothing until the body has ended, and then all of it in one frame.
    pub collects: bool,
    /// Our replies to the rest of a batch, to be added to a body that is collected.
    pub batch_denials: Option<Vec<u8>>,
    /// The route that a result would show to be an MCP endpoint.
    pub confirms: Option<u64>,
    pub denials: Option<Denials>,
    list_reviews: Option<(watch::Receiver<()>, Outlet)>,
    out: Vec<u8>,
    memory: MemoryCharge,
}

/// The far end of a 2024-11-05 session's way onto its stream. The session ends with it.
pub struct Denials {
    pub waiting: mpsc::Receiver<Vec<u8>>,
    pub connection: Arc<HttpConnection>,
    pub key: SessionKey,
}

impl Drop for Denials {
    fn drop(&mut self) {
        self.connection.listener.sessions.remove(self.key);
    }
}

/// A reason to put events of our own on a stream.
pub enum Prompt {
    Denial(Vec<u8>),
    ListReview(Outlet),
}

impl Inspection {
    pub fn new(
        connection: &Arc<HttpConnection>,
        exchange: Exchange,
        replies: ReplyReader,
        is_stream: bool,
        coding: Coding,
    ) -> Box<Self> {
        let format = if is_stream {
            BodyFormat::Events(EventReader::new(replies))
        } else {
            BodyFormat::Json(replies)
        };
        Box::new(Self {
            connection: connection.clone(),
            exchange,
            format,
            decoded: 0,
            collects: false,
            batch_denials: None,
            coding,
            rewrites: false,
            confirms: None,
            denials: None,
            list_reviews: None,
            out: Vec::new(),
            memory: connection.permit.new_charge(REPLY_PATIENCE),
        })
    }

    pub fn inject(&mut self, message: &[u8]) {
        if let BodyFormat::Events(events) = &mut self.format {
            events.inject(message, &mut self.out);
        }
    }

    /// Has a stream tell its client when the tools that it may see have changed, also before now.
    pub fn carry_list_changes(&mut self, outlet: Outlet) {
        let mut reviews = self.connection.shared.list_reviews.subscribe();
        reviews.mark_changed();
        self.list_reviews = Some((reviews, outlet));
    }

    /// Reads one step of a piece, on a worker if that may take long. Returns itself, and
    /// [`DecodedStep::resume_at`].
    pub async fn feed(
        mut self: Box<Self>,
        piece: Bytes,
        is_last: bool,
    ) -> Result<(Box<Self>, Option<usize>), BoxError> {
        // One step can fill the decoder's whole window.
        let window = self.coding.window_bytes();
        if window > 0 {
            self.make_room(window).await?;
        }
        let mut state = self.exchange.session.state.clone().lock_owned().await;
        let is_heavy = !self.coding.is_identity()
            || self.format.replies().is_slow_on(&piece)
            || self.format.replies().may_block_on(&piece, state.parts()?.1)
            || is_last && self.out.len() > offload::MAX_INLINE_BYTES;
        self.memory.mark_busy();
        let (mut this, resume_at) = offload::run(is_heavy, move || {
            let resume_at = self.read_step(&piece, is_last, &mut state);
            (self, resume_at)
        })
        .await?;
        let resume_at = resume_at?;
        if this.format.replies().saw_result()
            && let Some(route) = this.confirms.take()
        {
            let connection = &this.connection;
            connection.shared.listeners.confirm(
                &connection.listener,
                route,
                &this.exchange.session.info,
            );
        }
        // A stream that has said little, and is waiting, has touched little of its window.
        let is_window_unused = resume_at.is_none() && this.decoded <= FREE_BUFFER_BYTES;
        this.make_room(if is_window_unused {
            0
        } else {
            this.coding.window_bytes()
        })
        .await?;
        Ok((this, resume_at))
    }

    fn read_step(
        &mut self,
        piece: &[u8],
        is_last: bool,
        state: &mut SessionState,
    ) -> Result<Option<usize>, BoxError> {
        let DecodedStep { text, resume_at } = match self.coding.step(piece) {
            Ok(step) => step,
            Err(error) if self.rewrites => return Err(error.into()),
            Err(_) => DecodedStep::default(),
        };
        self.decoded = self.decoded.saturating_add(text.len());
        let is_last = is_last && resume_at.is_none();
        let (conversation, judge) = state.parts()?;
        match &mut self.format {
            BodyFormat::Json(replies) => {
                replies.feed(&text, conversation, judge, &mut self.out);
                if is_last {
                    replies.end(judge, &mut self.out);
                }
            }
            BodyFormat::Events(events) => {
                events.feed(&text, conversation, judge, &mut self.out);
                if is_last {
                    events.finish(judge, &mut self.out);
                }
                if events.is_resumable() {
                    self.exchange.note_resumable();
                }
            }
        }
        if !self.rewrites {
            self.out = Vec::new();
        }
        if self.collects && self.out.len() / 2 > self.connection.shared.limits.max_message_bytes {
            return Err("the response is too long to be collected".into());
        }
        if is_last {
            self.collects = false;
            if let Some(denials) = self.batch_denials.take() {
                self.out = merged(&self.out, &denials);
            }
        }
        Ok(resume_at)
    }

    /// Counts what is held, with a decoder's `window`, and waits until the budget has room for it.
    async fn make_room(&mut self, window: usize) -> Result<(), BoxError> {
        let held = self.memory_use(window);
        if self.memory.wait_for(held).await {
            return Ok(());
        }
        let session = &self.exchange.session.info.id;
        if self.collects || !self.format.replies().drop_copy() {
            tracing::warn!("failing a response in session {session}: its peer holds too much");
            return Err("no memory for the response".into());
        }
        tracing::warn!("a reply in session {session} passes unread: its peer holds too much");
        self.coding.drop_window();
        let held = self.memory_use(0);
        self.memory.update(held);
        Ok(())
    }

    fn memory_use(&mut self, window: usize) -> MemoryUse {
        let mut held = MemoryUse {
            message: self.format.replies().buffered(),
            buffers: window,
        };
        if let BodyFormat::Events(events) = &self.format {
            held.buffers += events.buffered();
        }
        if self.collects {
            held.message += self.out.len();
        } else {
            held.buffers += self.out.len();
        }
        held
    }

    /// What the client may have now, if anything.
    pub fn take_output(&mut self) -> Option<Bytes> {
        if self.collects || self.out.is_empty() {
            return None;
        }
        Some(into_counted(
            std::mem::take(&mut self.out),
            &mut self.memory,
        ))
    }

    pub async fn next_prompt(&mut self) -> Option<Prompt> {
        if !matches!(&self.format, BodyFormat::Events(events) if events.queued() < MAX_QUEUED_BYTES)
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

    pub async fn act_on(&mut self, prompt: Prompt) -> Result<(), BoxError> {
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

/// One batch of the messages in both payloads. One that is not JSON has none.
fn merged(replies: &[u8], denials: &[u8]) -> Vec<u8> {
    let mut parts = Vec::new();
    for payload in [replies, denials] {
        let Ok(payload) = Json::parse_lenient(payload) else {
            continue;
        };
        let mut messages = payload.raw();
        if payload.kind() == Kind::Array {
            messages = messages
                .get(1..messages.len() - 1)
                .unwrap_or_default()
                .trim_ascii();
        }
        if !messages.is_empty() {
            parts.push(messages.as_bytes());
        }
    }
    wire::reply::batch(&parts)
}
