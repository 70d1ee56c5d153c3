//! One client connection, from its first byte to its end.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::listener::Listener;
use super::roster::Place;
use super::session::Peer;
use super::stream::{Socket, Stream};
use super::upstream::Upstream;
use super::{BoxError, Dialer, Relay, exchange, tunnel};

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

pub struct Connection {
    pub relay: Arc<Relay>,
    pub listener: Arc<Listener>,
    /// The address that the client asked for.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub dialer: Option<Dialer>,
    pub place: Place,
    pub upstream: Upstream,
    /// The next request is the one for which the server was held.
    pub caused_hold: AtomicBool,
    /// Both sides, once they have agreed on another protocol.
    pub upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

pub fn open(
    relay: &Arc<Relay>,
    client: TcpStream,
    peer: SocketAddr,
    start: Start,
) -> io::Result<()> {
    let (local, peer) = (canonical(client.local_addr()?), canonical(peer));
    let mut dialer = relay.host.dialer(peer, local);
    let admitted = relay.host.listener_at(local).and_then(|id| {
        let peer = dialer.map_or(Peer::Address(peer.ip()), |dialer| Peer::User(dialer.uid));
        Some((id, relay.roster.admit(peer)?))
    });
    let Some((id, place)) = admitted else {
        // A reset is the nearest thing to a refusal.
        return socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
    };
    let (relay, activity) = (relay.clone(), place.activity.clone());
    let serve = async move {
        if let Some(older) = dialer
            .as_mut()
            .filter(|dialer| dialer.process.is_none() && !matches!(start, Start::Steered))
        {
            let host = relay.host.clone();
            older.process =
                tokio::task::spawn_blocking(move || host.find_process(peer, local)).await?;
        }
        let connection = Connection {
            listener: relay
                .listener(id, local)
                .await
                .ok_or("the listener is not one to relay to")?,
            relay,
            local,
            peer,
            dialer,
            place,
            upstream: Upstream::default(),
            caused_hold: matches!(start, Start::Held(_)).into(),
            upgrade: Mutex::default(),
        };
        Arc::new(connection)
            .serve(Stream::new(client, ()), start)
            .await
    };
    tokio::spawn(async move {
        tokio::select! {
            biased;
            served = serve => if let Err(error) = served {
                tracing::debug!(%error, %peer, "an HTTP connection failed");
            },
            () = activity.dismissed.notified() => {}
        }
    });
    Ok(())
}

impl Connection {
    async fn serve(self: Arc<Self>, mut client: Stream, start: Start) -> Result<(), BoxError> {
        let mut stopping = self.relay.stopping.subscribe();
        client.unread = match start {
            Start::Held(bytes) => bytes.into(),
            Start::Busy(server) => tunnel::finish_exchange(&mut client, server).await?,
            Start::Steered => first_bytes(&mut client).await?,
        };
        if client.unread.is_empty() {
            return Ok(());
        }
        if let Some(protocol) = tunnel::foreign_protocol(&client.unread) {
            return self.tunnel(client, protocol).await;
        }

        let socket = client.socket.clone();
        let service = service_fn(|request| exchange::handle(self.clone(), socket.clone(), request));
        let mut http = Builder::new();
        http.preserve_header_case(true)
            .auto_date_header(false)
            .half_close(true);
        http.max_buf_size(MAX_HEAD_BYTES).header_read_timeout(None);
        let mut serving = pin!(
            http.serve_connection(TokioIo::new(client), service)
                .with_upgrades()
        );
        let mut passing_end = pin!(self.pass_on_end(&socket));
        tokio::select! {
            biased;
            served = serving.as_mut() => {
                served?;
                return self.carry_upgrade().await;
            }
            () = self.upstream.line.closed.notified() => {}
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

    /// A client may have left or only half-closed. The server gets to decide which, as it would
    /// without us. Never ends.
    async fn pass_on_end(&self, client: &Socket) {
        poll_fn(|context| client.poll_ended(context)).await;
        loop {
            tokio::time::sleep(ENDING_INTERVAL).await;
            if self.place.activity.request_sent.load(Relaxed)
                && self.upstream.line.try_end_writing()
            {
                return std::future::pending().await;
            }
        }
    }
}

async fn first_bytes(client: &mut Stream) -> io::Result<Bytes> {
    let mut bytes = Vec::with_capacity(FIRST_READ_BYTES);
    client.read_buf(&mut bytes).await?;
    Ok(bytes.into())
}

/// A dual-stack socket writes an IPv4 address as IPv6.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    if address.ip().to_canonical() != address.ip() {
        address.set_ip(address.ip().to_canonical());
    }
    address
}
