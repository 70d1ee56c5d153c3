//! Serves one client connection from its first byte to its end: HTTP/1 request by request, and
//! any other protocol as plain bytes.

use std::future::poll_fn;
use std::io;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::ALT_SVC;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::session::RefusedPayload;
use mcpfence_core::wire::Flaw;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::connection::HttpConnection;
use super::reply::ClientResponse;
use super::request;
use super::stream::{ObservedStream, SharedSocket};
use crate::relay::BoxError;

/// Above the limits of the common servers, which thus answer for themselves.
const MAX_HEAD_BYTES: usize = 128 << 10;
const FIRST_READ_BYTES: usize = 2048;
/// How often we look whether a client's end of stream can be passed on.
const ENDING_INTERVAL: Duration = Duration::from_millis(20);

/// How a connection came to us.
pub enum Start {
    Steered,
    /// Taken from its server, which read these bytes and did not act on them.
    Held(Vec<u8>),
    /// Taken from a server that is busy with a request, and has this socket in its place.
    Busy(UnixStream),
}

pub async fn serve(
    connection: Arc<HttpConnection>,
    mut client: ObservedStream,
    start: Start,
) -> Result<(), BoxError> {
    let mut stopping = connection.shared.stopping.subscribe();
    client.unread = match start {
        Start::Held(bytes) => bytes.into(),
        Start::Busy(server) => finish_exchange(&mut client, server).await?,
        Start::Steered => tokio::select! {
            biased;
            bytes = first_bytes(&mut client) => bytes?,
            // A hosted server's connection is open already.
            () = connection.upstream.state.closed.notified() => return Ok(()),
        },
    };
    if client.unread.is_empty() {
        return Ok(());
    }
    if let Some(protocol) = foreign_protocol(&client.unread) {
        return tunnel(&connection, client, protocol).await;
    }

    let socket = client.socket.clone();
    let service = service_fn(|request| respond(connection.clone(), socket.clone(), request));
    let mut http = Builder::new();
    http.preserve_header_case(true)
        .auto_date_header(false)
        .half_close(true);
    http.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
    let mut serving = pin!(
        http.serve_connection(TokioIo::new(client), service)
            .with_upgrades()
    );
    let mut passing_end = pin!(pass_on_end(&connection, &socket));
    tokio::select! {
        biased;
        served = serving.as_mut() => {
            served?;
            return carry_upgrade(&connection).await;
        }
        () = connection.upstream.state.closed.notified() => {}
        () = async { drop(stopping.wait_for(|stopping| *stopping).await) } => {}
        () = passing_end.as_mut() => {}
    }
    serving.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        served = serving => Ok(served?),
        () = passing_end => Ok(()),
    }
}

async fn respond(
    connection: Arc<HttpConnection>,
    client: SharedSocket,
    request: Request<Incoming>,
) -> Result<ClientResponse, BoxError> {
    let is_hosted = connection.hosted.is_some();
    let mut response = request::handle(connection, client, request).await?;
    // It would lead the client to HTTP/3 or another host, where we do not see it.
    if is_hosted {
        response.headers_mut().remove(ALT_SVC);
    }
    Ok(response)
}

/// A client may have left or only half-closed. The server gets to decide which, as it would
/// without us. Never ends.
async fn pass_on_end(connection: &HttpConnection, client: &SharedSocket) {
    poll_fn(|context| client.poll_ended(context)).await;
    loop {
        tokio::time::sleep(ENDING_INTERVAL).await;
        if connection.permit.activity.request_sent.load(Relaxed)
            && connection.upstream.state.try_end_writing()
        {
            return std::future::pending().await;
        }
    }
}

async fn first_bytes(client: &mut ObservedStream) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
    client.read_buf(&mut bytes).await?;
    Ok(bytes.into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Tls,
    Http2,
}

fn foreign_protocol(first_bytes: &[u8]) -> Option<Protocol> {
    const TLS_HANDSHAKE: u8 = 0x16;
    if first_bytes.starts_with(&[TLS_HANDSHAKE]) {
        Some(Protocol::Tls)
    } else if first_bytes.starts_with(b"PRI * HTTP/2.0\r\n") {
        Some(Protocol::Http2)
    } else {
        None
    }
}

/// HTTP/2 in the clear reaches the same endpoint as HTTP/1 does, so it would be a way round.
async fn tunnel(
    connection: &HttpConnection,
    client: ObservedStream,
    protocol: Protocol,
) -> Result<(), BoxError> {
    if protocol == Protocol::Http2 {
        let session = connection.session_of_caller().await?;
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
    connection
        .shared
        .listeners
        .report_unreadable(&connection.listener, name);
    copy(connection, client, connection.upstream.dial().await?).await
}

async fn carry_upgrade(connection: &HttpConnection) -> Result<(), BoxError> {
    let Some((client, server)) = connection.upgrade.lock().take() else {
        return Ok(());
    };
    copy(
        connection,
        TokioIo::new(client.await?),
        TokioIo::new(server.await?),
    )
    .await
}

async fn copy(
    connection: &HttpConnection,
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<(), BoxError> {
    let activity = &connection.permit.activity;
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

/// Lets an exchange that we joined midway run to its end, and returns the first bytes of the next
/// request, if one comes. A client sends that only once it has the whole response.
async fn finish_exchange(client: &mut ObservedStream, server: UnixStream) -> io::Result<Bytes> {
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
