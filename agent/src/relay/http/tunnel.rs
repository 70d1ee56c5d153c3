//! Copies bytes that are not HTTP/1 requests for us to read.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use hyper_util::rt::TokioIo;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::session::RefusedPayload;
use mcpfence_core::wire::Flaw;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::BoxError;
use super::connection::Connection;
use super::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http2,
}

pub fn foreign_protocol(first_bytes: &[u8]) -> Option<Protocol> {
    const TLS_HANDSHAKE: u8 = 0x16;
    match first_bytes {
        [TLS_HANDSHAKE, ..] => Some(Protocol::Tls),
        _ => first_bytes
            .starts_with(b"PRI * HTTP/2.0\r\n")
            .then_some(Protocol::Http2),
    }
}

impl Connection {
    /// HTTP/2 in the clear reaches the same endpoint as HTTP/1 does, so it would be a way round.
    pub async fn tunnel(&self, client: Stream, protocol: Protocol) -> Result<(), BoxError> {
        if protocol == Protocol::Http2 {
            let session = self.session_of_caller().await?;
            let flaw = Flaw::new(RefusalRule::Encoding, "HTTP/2");
            if RefusedPayload::record(flaw, session.state.lock().await.parts()?.1).is_some() {
                return Ok(());
            }
        }
        let name = if protocol == Protocol::Tls {
            "TLS"
        } else {
            "HTTP/2"
        };
        self.relay.report_unreadable(&self.listener, name);
        self.copy(client, self.dial()?).await
    }

    pub async fn carry_upgrade(&self) -> Result<(), BoxError> {
        let Some((client, server)) = self.upgrade.lock().take() else {
            return Ok(());
        };
        self.copy(TokioIo::new(client.await?), TokioIo::new(server.await?))
            .await
    }

    async fn copy(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        mut server: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<(), BoxError> {
        let activity = &self.place.activity;
        for flag in [
            &activity.request_sent,
            &activity.responding,
            &activity.listening,
        ] {
            flag.store(true, Relaxed);
        }
        tokio::io::copy_bidirectional(&mut client, &mut server).await?;
        Ok(())
    }
}

/// Lets an exchange that we joined midway run to its end, and returns the first bytes of the next
/// request, if one comes. A client sends that only once it has the whole response.
pub async fn finish_exchange(client: &mut Stream, server: UnixStream) -> io::Result<Bytes> {
    server.set_nonblocking(true)?;
    let (mut from_server, mut to_server) = tokio::net::UnixStream::from_std(server)?.into_split();
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let next_request = async {
        let mut bytes = Vec::with_capacity(16 << 10);
        while from_client.read_buf(&mut bytes).await? > 0 {
            if starts_request(&bytes) {
                return Ok(bytes.into());
            }
            to_server.write_all(&bytes).await?;
            bytes.clear();
        }
        to_server.shutdown().await?;
        std::future::pending().await
    };
    tokio::select! {
        biased;
        copied = tokio::io::copy(&mut from_server, &mut to_client) => copied.map(|_| Bytes::new()),
        next = next_request => next,
    }
}

fn starts_request(bytes: &[u8]) -> bool {
    let mut request = httparse::Request::new(&mut []);
    // With no room for headers, it stops just after the request line.
    let _ = request.parse(bytes);
    request.version.is_some()
}
