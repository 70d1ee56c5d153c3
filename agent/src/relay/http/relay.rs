//! Accepts the connections that are steered to us, and adopts those taken from their servers.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mcpfence_core::judge::Judges;
use mcpfence_core::wire::Limits;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::connection::{HttpConnection, HttpShared};
use super::host::HttpHost;
use super::limits::{ConnectionLimits, HttpPeer};
use super::listener::ListenerTable;
use super::serve::{Start, serve};
use super::settings::HttpSettings;
use super::stream::ObservedStream;
use super::upstream::Upstream;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How long calls under way may take to end when the daemon stops.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct HttpRelay {
    shared: Arc<HttpShared>,
    connections: Arc<ConnectionLimits>,
    runtime: Handle,
    opened: OnceLock<Result<(), String>>,
}

impl HttpRelay {
    /// Call this inside a runtime.
    pub fn new(
        host: Arc<dyn HttpHost>,
        judges: Arc<dyn Judges>,
        settings: &HttpSettings,
        limits: Limits,
        saved_at: PathBuf,
    ) -> Arc<Self> {
        let shared = HttpShared {
            listeners: ListenerTable::new(host.clone(), judges.clone(), saved_at),
            host,
            judges,
            limits,
            ports: settings.ports.clone(),
            stopping: watch::Sender::new(false),
            list_reviews: watch::Sender::new(()),
        };
        Arc::new(Self {
            shared: Arc::new(shared),
            connections: Arc::new(ConnectionLimits::new(settings, limits)),
            runtime: Handle::current(),
            opened: OnceLock::new(),
        })
    }

    pub fn listeners(&self) -> &ListenerTable {
        &self.shared.listeners
    }

    /// Governs again the listeners and sessions that the last daemon left.
    pub fn restore(self: &Arc<Self>) {
        self.listeners()
            .restore(self.shared.limits, || self.open().is_ok());
    }

    /// Gets ready to relay, the first time that it is called. A host with no HTTP server is spared it.
    pub fn open(self: &Arc<Self>) -> anyhow::Result<()> {
        let opened = self
            .opened
            .get_or_init(|| self.start_accepting().map_err(|error| format!("{error:#}")));
        opened.clone().map_err(anyhow::Error::msg)
    }

    /// Serves a connection that was taken from its server. `client` must not block.
    pub fn adopt(self: &Arc<Self>, client: std::net::TcpStream, peer: SocketAddr, start: Start) {
        let _context = self.runtime.enter();
        let opened =
            TcpStream::from_std(client).and_then(|client| self.start_serving(client, peer, start));
        if let Err(error) = opened {
            tracing::debug!(%error, "dropped a connection that was taken from its server");
        }
    }

    /// Lets calls under way end, closes every connection, and saves the sessions.
    pub async fn stop(&self) {
        self.shared.stopping.send_replace(true);
        self.connections.drain(DRAIN_PATIENCE).await;
        self.listeners().save_with_sessions().await;
    }

    /// Tells each client whose list of tools is out of date.
    pub fn review_lists(&self) {
        self.shared.list_reviews.send_replace(());
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    fn start_accepting(self: &Arc<Self>) -> anyhow::Result<()> {
        let _context = self.runtime.enter();
        for socket in self.shared.host.start_steering()? {
            socket.set_nonblocking(true)?;
            tokio::spawn(self.clone().accept(TcpListener::from_std(socket)?));
        }
        tokio::spawn(self.clone().keep_sweeping());
        Ok(())
    }

    async fn accept(self: Arc<Self>, socket: TcpListener) {
        loop {
            match socket.accept().await {
                Ok((client, peer)) => drop(self.start_serving(client, peer, Start::Steered)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept an HTTP connection");
                    // Out of descriptors, most likely, which trying again at once will not cure.
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn start_serving(&self, client: TcpStream, peer: SocketAddr, start: Start) -> io::Result<()> {
        let local = canonical(client.local_addr()?);
        let peer = canonical(peer);
        let shared = self.shared.clone();
        let mut dialer = shared.host.dialer(peer, local);
        let admitted = shared.host.listener_at(local).and_then(|id| {
            let peer = dialer.map_or(HttpPeer::Address(peer.ip()), |dialer| {
                HttpPeer::User(dialer.uid)
            });
            Some((id, self.connections.admit(peer)?))
        });
        let Some((id, permit)) = admitted else {
            // A reset is the nearest thing to a refusal.
            return socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        };
        let activity = permit.activity.clone();
        let serving = async move {
            if let Some(older) = dialer
                .as_mut()
                .filter(|dialer| dialer.process.is_none() && !matches!(start, Start::Steered))
            {
                let host = shared.host.clone();
                older.process =
                    tokio::task::spawn_blocking(move || host.find_process(peer, local)).await?;
            }
            let connection = HttpConnection {
                listener: shared
                    .listeners
                    .find(id, local)
                    .await
                    .ok_or("the listener is not one to relay to")?,
                upstream: Upstream::new(
                    shared.host.clone(),
                    id,
                    local,
                    peer,
                    permit.activity.clone(),
                ),
                shared,
                local,
                peer,
                dialer,
                permit,
                caused_hold: matches!(start, Start::Held(_)).into(),
                upgrade: Mutex::default(),
            };
            serve(Arc::new(connection), ObservedStream::new(client, ()), start).await
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                served = serving => if let Err(error) = served {
                    tracing::debug!(%error, %peer, "an HTTP connection failed");
                },
                () = activity.dismissed.notified() => {}
            }
        });
        Ok(())
    }

    /// Ends what has outlived its listener or its client, or has waited too long.
    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.connections.close_stalled();
            self.connections.forget_idle_peers();
            self.listeners().sweep();
        }
    }
}

/// A dual-stack socket writes an IPv4 address as IPv6.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    if address.ip().to_canonical() != address.ip() {
        address.set_ip(address.ip().to_canonical());
    }
    address
}
