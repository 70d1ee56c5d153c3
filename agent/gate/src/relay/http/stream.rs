//! A TCP connection that hyper reads and writes while we keep a hand on it.

use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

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
pub struct SharedSocket(Arc<Mutex<TcpStream>>);

impl SharedSocket {
    /// Ready once the peer has sent all that it will, and that has been read. It must be polled
    /// by the task that reads.
    pub fn poll_ended(&self, context: &mut Context<'_>) -> Poll<()> {
        match ready!(
            self.0
                .lock()
                .poll_peek(context, &mut ReadBuf::new(&mut [0]))
        ) {
            Ok(1..) => Poll::Pending,
            Ok(0) | Err(_) => Poll::Ready(()),
        }
    }

    /// Whether the peer has closed or reset the connection, as the kernel knows it now.
    pub fn has_ended(&self) -> bool {
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        let peeked = recv(&*self.0.lock(), &mut [0; 1], flags);
        !matches!(peeked, Ok((_, 1..)) | Err(Errno::AGAIN))
    }

    pub fn end_writing(&self) {
        let _ = SockRef::from(&*self.0.lock()).shutdown(Shutdown::Write);
    }
}

impl<W> ObservedStream<W> {
    pub fn new(socket: TcpStream, observer: W) -> Self {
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
        ready!(Pin::new(&mut *self.socket.0.lock()).poll_read(context, buffer))?;
        self.observer.heard();
        Poll::Ready(Ok(()))
    }
}

impl<W: TrafficObserver> AsyncWrite for ObservedStream<W> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.observer.wrote();
        Pin::new(&mut *self.socket.0.lock()).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.observer.wrote();
        Pin::new(&mut *self.socket.0.lock()).poll_write_vectored(context, pieces)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.observer.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket.end_writing();
        Poll::Ready(Ok(()))
    }
}
