//! Accepts connections, and serves one request on each.

use std::convert::Infallible;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::access::{Peer, Seats};
use super::api::Api;
use super::reply::{Failure, Reply};
use super::{Listeners, Parts};

/// For a request's head to arrive, and again for its body.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

const BUFFER_BYTES: usize = 32 << 10;
const MAX_SCRAPERS: usize = 32;

/// Out of descriptors, `accept` fails again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const TOO_MANY: &str = concat!(
    "HTTP/1.1 429 Too Many Requests\r\nContent-Type: application/json\r\nContent-Length: 55\r\n\r\n",
    "{\"error\":\"too many connections to the control socket\"}\n",
);

/// Runs until it is dropped. It fails only if a listener cannot join the event loop.
pub async fn serve(listeners: Listeners, parts: Parts) -> io::Result<()> {
    let _name = listeners.name;
    let control = UnixListener::from_std(listeners.control)?;
    let metrics = listeners.metrics.map(TcpListener::from_std).transpose()?;
    let api = Arc::new(Api::new(parts, listeners.group));
    tokio::join!(serve_control(control, &api), serve_metrics(metrics, &api));
    Ok(())
}

async fn serve_control(listener: UnixListener, api: &Arc<Api>) {
    let seats = Seats::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let Ok(peer) = Peer::of(&stream) else {
            continue;
        };
        let Some(seat) = seats.take(peer.uid) else {
            turn_away(stream);
            continue;
        };
        let (api, peer) = (Arc::clone(api), Arc::new(peer));
        tokio::spawn(async move {
            converse(stream, |request| api.answer(Arc::clone(&peer), request)).await;
            drop(seat);
        });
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
            let _ = timeout(REQUEST_DEADLINE, converse(stream, answer)).await;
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
        .header_read_timeout(REQUEST_DEADLINE)
        .max_buf_size(BUFFER_BYTES)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
