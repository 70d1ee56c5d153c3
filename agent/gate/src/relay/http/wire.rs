//! A TCP connection, with or without TLS on it.

use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use mcpfence_link::ipc;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::SockRef;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

pub enum Wire {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Wire {
    /// Ready with whether there is something to read, as opposed to the end.
    pub fn poll_peek(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        Poll::Ready(match self {
            Self::Plain(socket) => {
                let peeked = ready!(socket.poll_peek(context, &mut ReadBuf::new(&mut [0])));
                matches!(peeked, Ok(1..))
            }
            Self::Tls(stream) => {
                let buffered = ready!(Pin::new(&mut **stream).poll_fill_buf(context));
                matches!(buffered, Ok([_, ..]))
            }
        })
    }

    /// Whether the peer has closed or reset the connection, as the kernel knows it now.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Plain(socket) => {
                let peeked = recv(socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT);
                !matches!(peeked, Ok((_, 1..)) | Err(Errno::AGAIN))
            }
            // Its last bytes are TLS's own.
            Self::Tls(stream) => {
                let socket = stream.get_ref().0.as_fd();
                !ipc::wait_for(socket, PollFlags::RDHUP, Duration::ZERO).is_empty()
            }
        }
    }

    /// Call this when all that was written has been flushed.
    pub fn end_writing(&mut self) {
        // Either fails only if the connection has ended already.
        match self {
            Self::Plain(socket) => _ = SockRef::from(&*socket).shutdown(Shutdown::Write),
            Self::Tls(_) => _ = self.poll_shutdown(&mut Context::from_waker(Waker::noop())),
        }
    }

    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(socket) => Pin::new(socket).poll_read(context, buffer),
            Self::Tls(stream) => match ready!(Pin::new(&mut **stream).poll_read(context, buffer)) {
                // Many peers close with no alert, and HTTP's own framing shows what was cut short.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
                result => Poll::Ready(result),
            },
        }
    }

    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(context, pieces)
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.writer().poll_flush(context)
    }

    /// A peer that has gone is no error here.
    pub fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.writer().poll_shutdown(context).map(drop)
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        Pin::new(match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream,
        })
    }
}
