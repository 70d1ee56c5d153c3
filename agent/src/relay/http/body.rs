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

use super::limits::{Activity, Allowance, ConnectionPermit};

/// Parsing more than this on the event loop would keep every other connection waiting.
pub const INLINE_BYTES: usize = 128 << 10;

pub struct RequestBody {
    /// What has been read of it.
    pub bytes: Vec<u8>,
    trailers: Option<HeaderMap>,
    rest: Option<Incoming>,
    allowance: Allowance,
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
            allowance: permit.allowance(),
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
            if !self.allowance.grow_to(self.bytes.len()) {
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

    /// Takes what has been read, which then no longer counts against its sender.
    pub fn discard(&mut self) -> Vec<u8> {
        drop(self.allowance.split_off());
        std::mem::take(&mut self.bytes)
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

/// hyper keeps these bytes for as long as the server does not read, so they still count.
struct QueuedBody {
    bytes: Vec<u8>,
    _allowance: Allowance,
}

impl AsRef<[u8]> for QueuedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        if !self.bytes.is_empty() {
            let queued = QueuedBody {
                bytes: std::mem::take(&mut self.bytes),
                _allowance: self.allowance.split_off(),
            };
            return Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(queued)))));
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
