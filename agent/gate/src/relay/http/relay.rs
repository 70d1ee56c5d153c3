//! Serves the connections that the monitor has accepted, or has taken from their servers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::Duration;

use mcpfence_core::judge::Judges;
use mcpfence_core::wire::Limits;
use mcpfence_link::hold::TakenHello;
use mcpfence_link::http::ConnectionFacts;
use mcpfence_link::message::Ask;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use super::connection::{HttpConnection, HttpShared};
use super::hosted::HostedFacts;
use super::limits::{Activity, ConnectionLimits, HttpPeer};
use super::listener::ListenerTable;
use super::serve::{Start, serve};
use super::settings::HttpSettings;
use super::stream::ObservedStream;
use super::upstream::{OfferedConnection, Upstream, UpstreamSource};
use super::wire::Wire;
use crate::hosted::tls::Decrypted;
use crate::identify::Identifier;
use crate::relay::BoxError;

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// How long calls under way may take to end when the daemon stops.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

pub struct HttpRelay {
    shared: Arc<HttpShared>,
    connections: Arc<ConnectionLimits>,
    runtime: Handle,
    /// A host with no HTTP server is spared the sweeps.
    sweeping: Once,
}

impl HttpRelay {
    /// Call this inside a runtime.
    pub fn new(
        identifier: Arc<Identifier>,
        judges: Arc<dyn Judges>,
        settings: &HttpSettings,
        limits: Limits,
        saved_at: PathBuf,
    ) -> Arc<Self> {
        let shared = HttpShared {
            listeners: ListenerTable::new(identifier.clone(), judges.clone(), saved_at),
            identifier,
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
            sweeping: Once::new(),
        })
    }

    pub fn listeners(&self) -> &ListenerTable {
        &self.shared.listeners
    }

    /// Governs again the listeners and sessions that the last daemon left.
    pub fn restore(self: &Arc<Self>) {
        if self.listeners().restore(self.shared.limits) {
            self.start_sweeping();
        }
    }

    /// `client` must not block. It is `None` if we had no descriptor to spare for it.
    pub fn adopt(self: &Arc<Self>, facts: ConnectionFacts, client: Option<OwnedFd>, start: Start) {
        let offered = OfferedConnection::new(self.shared.identifier.monitor.clone(), facts.id);
        let _context = self.runtime.enter();
        self.start_sweeping();
        let started = client
            .ok_or(io::Error::other("the gate is out of descriptors"))
            .and_then(|client| TcpStream::from_std(client.into()))
            .and_then(|client| self.start_serving(facts, offered, client, start));
        if let Err(error) = started {
            tracing::warn!(%error, "dropped an HTTP connection");
        }
    }

    /// `handshakes` counts as the connection, and gives its two sides unless it has failed.
    pub fn adopt_hosted(
        self: &Arc<Self>,
        facts: HostedFacts,
        handshakes: impl Future<Output = Option<Decrypted>> + Send + 'static,
    ) {
        let Some(permit) = self.connections.admit(HttpPeer::User(facts.dialer.uid)) else {
            return tracing::warn!(
                "closed a connection to {}: its user has too many",
                facts.host.name
            );
        };
        self.start_sweeping();
        let shared = self.shared.clone();
        let TakenHello { client, server } = facts.addresses;
        self.run_until_dismissed(permit.activity.clone(), client, async move {
            let Some(decrypted) = handshakes.await else {
                return Ok(());
            };
            let host = facts.host;
            let upstream = UpstreamSource::Hosted(Some(Wire::Tls(decrypted.server.into())).into());
            let connection = HttpConnection {
                listener: shared
                    .listeners
                    .known_or_new(host.listener_id(), server, host.server()),
                upstream: Upstream::new(upstream, permit.activity.clone()),
                hosted: Some(host),
                shared,
                local: server,
                peer: client,
                dialer: Some(facts.dialer),
                permit,
                caused_hold: false.into(),
                upgrade: Mutex::default(),
            };
            connection.upstream.begin().await?;
            let client = ObservedStream::new(Wire::Tls(decrypted.client.into()), ());
            serve(Arc::new(connection), client, Start::Steered).await
        });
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

    fn start_sweeping(self: &Arc<Self>) {
        self.sweeping
            .call_once(|| drop(self.runtime.spawn(self.clone().keep_sweeping())));
    }

    fn start_serving(
        &self,
        facts: ConnectionFacts,
        offered: OfferedConnection,
        client: TcpStream,
        start: Start,
    ) -> io::Result<()> {
        let ConnectionFacts {
            local,
            peer,
            mut dialer,
            ..
        } = facts;
        let shared = self.shared.clone();
        let limited = dialer.map_or(HttpPeer::Address(peer.ip()), |dialer| {
            HttpPeer::User(dialer.uid)
        });
        let Some(permit) = self.connections.admit(limited) else {
            // A reset is the nearest thing to a refusal.
            return socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        };
        let activity = permit.activity.clone();
        let serving = async move {
            if let Some(older) = dialer
                .as_mut()
                .filter(|dialer| dialer.process.is_none() && !matches!(start, Start::Steered))
            {
                let monitor = shared.identifier.monitor.clone();
                older.process =
                    spawn_blocking(move || monitor.ask(&Ask::FindDialer(facts.id))).await?;
            }
            let connection = HttpConnection {
                listener: shared
                    .listeners
                    .find(facts.listener, local)
                    .await
                    .ok_or("the listener is not one to relay to")?,
                upstream: Upstream::new(UpstreamSource::Local(offered), permit.activity.clone()),
                hosted: None,
                shared,
                local,
                peer,
                dialer,
                permit,
                caused_hold: matches!(start, Start::Held(_)).into(),
                upgrade: Mutex::default(),
            };
            serve(
                Arc::new(connection),
                ObservedStream::new(Wire::Plain(client), ()),
                start,
            )
            .await
        };
        self.run_until_dismissed(activity, peer, serving);
        Ok(())
    }

    fn run_until_dismissed(
        &self,
        activity: Arc<Activity>,
        peer: SocketAddr,
        serving: impl Future<Output = Result<(), BoxError>> + Send + 'static,
    ) {
        self.runtime.spawn(async move {
            tokio::select! {
                biased;
                served = serving => if let Err(error) = served {
                    tracing::debug!(%error, %peer, "an HTTP connection failed");
                },
                () = activity.dismissed.notified() => {}
            }
        });
    }

    /// Ends what has outlived its listener or its client, or has waited too long.
    async fn keep_sweeping(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.connections.close_stalled();
            self.connections.forget_idle_peers();
            let relay = self.clone();
            let _ = spawn_blocking(move || relay.listeners().sweep()).await;
        }
    }
}
