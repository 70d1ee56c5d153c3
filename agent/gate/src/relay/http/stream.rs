//! A connection that hyper reads and writes while we keep a hand on it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::wire::Wire;

/// Told of a stream's traffic.
pub trait TrafficObserver: Unpin {
    fn heard(&mut self) {}
    fn wrote(&mut self) {}
    fn flushed(&mut self) {}
}

impl TrafficObserver for () {}

pub struct ObservedStream<W = ()> {
    /// First, so that it is dropped while the socket is still open.
    observer: W,
    pub socket: SharedSocket,
    /// Bytes that were already taken from the socket.
    pub unread: Bytes,
}

#[derive(Clone)]
pub struct SharedSocket(Arc<Mutex<Wire>>);

impl SharedSocket {
    /// Ready once the peer has sent all that it will, and that has been read. It must be polled
    /// by the task that reads.
    pub fn poll_ended(&self, context: &mut Context<'_>) -> Poll<()> {
        if ready!(self.0.lock().poll_peek(context)) {
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    pub fn has_ended(&self) -> bool {
        self.0.lock().has_ended()
    }

    pub fn end_writing(&self) {
        self.0.lock().end_writing();
    }
}

impl<W> ObservedStream<W> {
    pub fn new(socket: Wire, observer: W) -> Self {
        Self {
            observer,
            socket: SharedSocket(Arc::new(socket.into())),
            unread: Bytes::new(),
        }
    }
}

impl<W: TrafficObserver> AsyncRead for ObservedStream<W> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
            return Poll::Ready(Ok(()));
        }
        ready!(self.socket.0.lock().poll_read(context, buffer))?;
        self.observer.heard();
        Poll::Ready(Ok(()))
    }
}

impl<W: TrafficObserver> AsyncWrite for ObservedStream<W> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.observer.wrote();
        self.socket.0.lock().poll_write(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.socket.0.lock().poll_flush(context))?;
        self.observer.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.0.lock().poll_shutdown(context).map(Ok)
    }
}
