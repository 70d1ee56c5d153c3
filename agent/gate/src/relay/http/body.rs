//! A request's body: read as far as it must be to judge it, and then sent on.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use mcpfence_core::wire::Flaw;
use tokio::task::JoinError;

use super::limits::{Activity, ConnectionPermit};
use crate::relay::budget::{FREE_BUFFER_BYTES, MemoryCharge, MemoryUse, REQUEST_PATIENCE};
use crate::relay::offload;

pub struct RequestBody {
    /// What has been read of it.
    pub bytes: Vec<u8>,
    trailers: Option<HeaderMap>,
    rest: Option<Incoming>,
    memory: MemoryCharge,
    activity: Arc<Activity>,
}

impl RequestBody {
    pub fn new(body: Incoming, permit: &ConnectionPermit) -> Self {
        let mut outgoing = Self::of(Vec::new(), permit);
        outgoing.rest = Some(body).filter(|body| !body.is_end_stream());
        outgoing
    }

    /// A body of our own.
    pub fn of(bytes: Vec<u8>, permit: &ConnectionPermit) -> Self {
        Self {
            bytes,
            trailers: None,
            rest: None,
            memory: permit.new_charge(REQUEST_PATIENCE),
            activity: permit.activity.clone(),
        }
    }

    /// Reads on until `is_enough` holds of a new piece, or the body ends, or it proves too large.
    pub async fn read_until(
        &mut self,
        max_bytes: usize,
        mut is_enough: impl FnMut(&[u8]) -> bool,
    ) -> hyper::Result<Option<Flaw>> {
        while let Some(piece) = self.next_piece().await? {
            self.bytes.extend_from_slice(&piece);
            if self.bytes.len() > max_bytes {
                return Ok(Some(Flaw::too_long(max_bytes)));
            }
            if !self.make_room(MemoryUse::default()).await {
                return Ok(Some(Flaw::out_of_memory()));
            }
            if is_enough(&piece) {
                break;
            }
        }
        Ok(None)
    }

    /// Whether all of it has been read.
    pub fn is_whole(&self) -> bool {
        self.rest.is_none()
    }

    /// Waits for memory for what has been read and for `more`. Returns false if there is none.
    pub async fn make_room(&mut self, mut more: MemoryUse) -> bool {
        more.message += self.bytes.len();
        self.memory.wait_for(more).await
    }

    /// Runs `job` on what has been read, on a worker if that is large or if `is_slow`.
    pub async fn parse<T: Send + 'static>(
        &mut self,
        is_slow: bool,
        job: impl FnOnce(&[u8]) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let is_heavy = is_slow || self.bytes.len() > offload::MAX_INLINE_BYTES;
        // The charge goes along, since the worker keeps the bytes even if the client leaves.
        let empty = self.memory.split_off(0);
        let mut lent = ChargedBytes {
            bytes: std::mem::take(&mut self.bytes),
            memory: std::mem::replace(&mut self.memory, empty),
        };
        lent.memory.mark_busy();
        let (result, returned) = offload::run(is_heavy, move || (job(&lent.bytes), lent)).await?;
        self.bytes = returned.bytes;
        self.memory = returned.memory;
        self.memory.mark_done();
        Ok(result)
    }

    /// Frees what has been read.
    pub fn discard(&mut self) {
        self.bytes = Vec::new();
        self.memory.update(MemoryUse::default());
    }

    /// Takes the next piece that has not been read yet.
    pub async fn next_piece(&mut self) -> hyper::Result<Option<Bytes>> {
        while let Some(rest) = &mut self.rest {
            let frame = rest.frame().await.transpose()?;
            if frame.is_none() || rest.is_end_stream() {
                self.rest = None;
            }
            match frame.map(Frame::into_data) {
                Some(Ok(piece)) => return Ok(Some(piece)),
                Some(Err(other)) => self.trailers = other.into_trailers().ok(),
                None => {}
            }
        }
        Ok(None)
    }
}

struct ChargedBytes {
    bytes: Vec<u8>,
    memory: MemoryCharge,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// hyper keeps bytes for as long as their receiver does not read, so they take their part of
/// `memory` with them.
pub fn into_counted(mut bytes: Vec<u8>, memory: &mut MemoryCharge) -> Bytes {
    if bytes.capacity() <= FREE_BUFFER_BYTES {
        return bytes.into();
    }
    bytes.shrink_to_fit();
    let memory = memory.split_off(bytes.capacity());
    Bytes::from_owner(ChargedBytes { bytes, memory })
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.bytes.is_empty() {
            let bytes = into_counted(std::mem::take(&mut self.bytes), &mut self.memory);
            self.discard();
            return Poll::Ready(Some(Ok(Frame::data(bytes))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(self.trailers.take().map(|all| Ok(Frame::trailers(all)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_empty() && self.rest.is_none() && self.trailers.is_none()
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.activity.request_sent.store(true, Relaxed);
    }
}
