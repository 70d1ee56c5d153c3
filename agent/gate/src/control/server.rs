//! Serves one request on each connection.

use std::convert::Infallible;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use nix::unistd::Group;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};

use super::Parts;
use super::access::{Peer, Seat, Seats};
use super::api::{Api, DEADLINE};
use super::reply::{self, Failure, Reply};

const BUFFER_BYTES: usize = 32 << 10;
const MAX_SCRAPERS: usize = 32;

/// Out of descriptors, `accept` fails again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const TOO_MANY: &str = concat!(
    "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nContent-Length: 55\r\n\r\n",
    "{\"error\":\"too many connections to the control socket\"}\n",
);

/// Serves the connections that the monitor passes on, until it is dropped. It fails only if the
/// metrics listener cannot join the event loop.
pub async fn serve(
    connections: mpsc::UnboundedReceiver<(Peer, OwnedFd)>,
    metrics: Option<OwnedFd>,
    group: String,
    parts: Parts,
) -> io::Result<()> {
    let metrics = metrics
        .map(|fd| TcpListener::from_std(fd.into()))
        .transpose()?;
    let operators = Group::from_name(&group).ok().flatten();
    let api = Arc::new(Api::new(parts, group));
    tokio::join!(
        serve_control(connections, operators.map(|group| group.gid.as_raw()), &api),
        serve_metrics(metrics, &api)
    );
    Ok(())
}

async fn serve_control(
    mut connections: mpsc::UnboundedReceiver<(Peer, OwnedFd)>,
    operators_gid: Option<u32>,
    api: &Arc<Api>,
) {
    let mut seats = Seats::default();
    while let Some((peer, socket)) = connections.recv().await {
        let Ok(stream) = UnixStream::from_std(socket.into()) else {
            continue;
        };
        match seats.take(peer.rank(operators_gid), peer.uid) {
            Some(seat) => drop(tokio::spawn(attend(
                stream,
                Arc::new(peer),
                seat,
                Arc::clone(api),
            ))),
            None => turn_away(stream),
        }
    }
}

/// A stream may last for ever, since it holds little. Any other answer must be read in time.
async fn attend(stream: UnixStream, peer: Arc<Peer>, seat: Seat, api: Arc<Api>) {
    let (answered, mut unread) = mpsc::channel(1);
    let answer = |request| async {
        let turn = seat.turn().await;
        let reply = api.answer(Arc::clone(&peer), request).await;
        if !reply.as_ref().is_ok_and(reply::is_stream) {
            let _ = answered.try_send(turn);
        }
        reply
    };
    let overdue = async {
        let _turn = unread.recv().await;
        sleep(DEADLINE).await;
    };
    tokio::select! {
        () = converse(stream, answer) => {}
        () = overdue => {}
    }
}

fn turn_away(stream: UnixStream) {
    if let Ok(mut stream) = stream.into_std() {
        let _ = stream.write(TOO_MANY.as_bytes());
    }
}

async fn serve_metrics(listener: Option<TcpListener>, api: &Arc<Api>) {
    let Some(listener) = listener else { return };
    let scrapers = Arc::new(Semaphore::new(MAX_SCRAPERS));
    loop {
        let seat = Arc::clone(&scrapers).acquire_owned().await;
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let api = Arc::clone(api);
        tokio::spawn(async move {
            let answer = |request: Request<Incoming>| {
                std::future::ready(match (request.method(), request.uri().path()) {
                    (&Method::GET, "/metrics") => Ok(api.metrics()),
                    _ => Err(Failure::new(StatusCode::NOT_FOUND, "only /metrics is here")),
                })
            };
            let _ = timeout(DEADLINE, converse(stream, answer)).await;
            drop(seat);
        });
    }
}

async fn converse<F: Future<Output = Reply>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let reply = answer(request);
        async { Ok::<_, Infallible>(reply.await.unwrap_or_else(Failure::into_response)) }
    });
    // A client that misbehaves or leaves is no concern of the log's.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(DEADLINE)
        .max_buf_size(BUFFER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
