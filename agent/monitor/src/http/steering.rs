//! Steers a listener's connections to us, passes them to the gate, and dials the server for it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_ebpf::http::{Endpoint, Flow, Owner, mode};
use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::http::{ConnectionFacts, ConnectionId, Dialer, ListenerId};
use mcpfence_link::message::{MonitorMiss, MonitorMissCause, Notice};
use mcpfence_link::process::ProcessKey;
use mcpfence_link::thread::spawn_vital;
use parking_lot::Mutex;

use super::connections::{Connections, ServerConnection};
use super::forwarded::Forwarded;
use super::landing::{Landings, find_namespace};
use super::listeners::OfferedListeners;
use crate::accept;
use crate::dirs::Dirs;
use crate::notices::Notices;
use crate::offers::{Offers, Role};
use crate::poller::Poller;
use crate::probe::{HttpProbe, OldTables};
use crate::settings::MonitorSettings;
use crate::sys::network;
use crate::sys::process::key_from_kernel;
use crate::sys::procfs::{self, Stat};
use crate::sys::sock_diag::{TcpState, tcp_sockets};

pub(crate) struct Http {
    probe: HttpProbe,
    notices: Arc<Notices>,
    offers: Arc<Offers>,
    listeners: OfferedListeners,
    connections: Mutex<Connections>,
    landings: Mutex<Landings>,
    forwarded: Mutex<Forwarded>,
    new_listeners: mpsc::SyncSender<()>,
    own_namespace: u32,
}

impl Http {
    pub fn start(
        probe: HttpProbe,
        settings: &MonitorSettings,
        dirs: &Dirs,
        notices: Arc<Notices>,
        offers: Arc<Offers>,
    ) -> Result<Arc<Self>> {
        let own_namespace = network::own()?;
        let (new_listeners, wakes) = mpsc::sync_channel(1);
        let http = Arc::new(Self {
            probe,
            notices,
            offers,
            listeners: OfferedListeners::open(dirs, own_namespace),
            connections: Mutex::default(),
            landings: Mutex::default(),
            forwarded: Mutex::default(),
            new_listeners,
            own_namespace,
        });
        for &port in &settings.http_ports {
            http.open(Endpoint::default().within(own_namespace))
                .context("cannot govern the ports in [http]")?;
            http.probe
                .declare(port)
                .context("[http] names more than 1024 ports")?;
        }
        if settings.discovers_http {
            http.probe.track()?;
            http.probe.set_mode(mode::DISCOVER);
        } else if !settings.http_ports.is_empty() {
            http.probe.track()?;
            http.probe.set_mode(mode::DECLARED);
        }
        if !settings.http_ports.is_empty() {
            http.steer_declared();
            let weak = Arc::downgrade(&http);
            spawn_vital("listeners", move || {
                while wakes.recv().is_ok()
                    && let Some(http) = weak.upgrade()
                {
                    http.steer_declared();
                }
            })?;
        }
        Ok(http)
    }

    /// Gets ready to steer in the network namespace of `endpoint`.
    pub fn open(self: &Arc<Self>, endpoint: Endpoint) -> Result<()> {
        let mut landings = self.landings.lock();
        landings.open(&self.probe, endpoint, |listener| self.accept_from(listener))
    }

    /// A socket listens on a named port in another network namespace. Entering that is slow, so a
    /// thread does it.
    pub fn note_new_listener(&self) {
        // If the channel is full, the thread has yet to look.
        let _ = self.new_listeners.try_send(());
    }

    /// If this fails for a listener, its first request is a miss.
    fn steer_declared(self: &Arc<Self>) {
        for bound in self.probe.declared_listeners() {
            if let Err(error) = self.open(bound) {
                tracing::debug!("port {} is not steered: {error:#}", bound.port);
            }
        }
    }

    /// Lets go of the network namespaces that have no listener left.
    pub fn sweep(&self) {
        let unused = self
            .landings
            .lock()
            .remove_unused(&self.probe, self.own_namespace);
        drop(unused);
    }

    fn accept_from(self: &Arc<Self>, listener: OwnedFd) -> io::Result<Poller> {
        let http = Arc::downgrade(self);
        accept::start(listener, self.notices.clone(), move |socket| {
            if let Some(http) = Weak::upgrade(&http) {
                http.pass_on(socket.into());
            }
        })
    }

    /// New connections go straight to their servers from now on.
    pub fn close(&self) {
        self.probe.set_mode(mode::OFF);
        let landings = self.landings.lock().close();
        drop(landings);
        self.listeners.save();
    }

    /// New connections wait in the backlogs of the listeners that this returns.
    pub fn pause(&self) -> io::Result<Vec<OwnedFd>> {
        self.listeners.save();
        let (listeners, acceptors) = self.landings.lock().pause();
        drop(acceptors);
        listeners
    }

    pub fn dialers_fd(&self) -> io::Result<OwnedFd> {
        self.probe.dialers_fd()
    }

    /// Passes on the connections that came while the last daemon's listeners were paused.
    pub fn take_over(self: &Arc<Self>, old: &OldTables, listeners: &[OwnedFd]) {
        self.probe.copy_dialers(old);
        for listener in listeners {
            while let Ok(socket) = accept::accept(listener) {
                let client = TcpStream::from(socket);
                if local_endpoint(&client).is_some_and(|local| self.open(local).is_ok()) {
                    self.pass_on(client);
                }
            }
        }
    }

    fn pass_on(&self, client: TcpStream) {
        let Some(facts) = client
            .peer_addr()
            .ok()
            .and_then(|peer| self.admit(&client, peer))
        else {
            // A reset is the nearest thing to a refusal.
            let _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
            return;
        };
        if !self
            .notices
            .send(Notice::Connection(facts), vec![client.into()])
        {
            self.end_connection(facts.id);
        }
    }

    /// Offers a connection, its listener and its client.
    pub fn admit(&self, client: &TcpStream, peer: SocketAddr) -> Option<ConnectionFacts> {
        let server = local_endpoint(client)?;
        let mut owner = self.probe.take_dialer(Flow {
            client: Endpoint::from(peer).within(server.namespace),
            server,
        });
        if server.namespace != self.own_namespace && self.probe.scope.cgroup().is_none() {
            owner = owner.and_then(|it| self.forwarded.lock().real_dialer(&self.probe, it));
        }
        let dialer = owner.map(|owner| Dialer {
            uid: owner.uid,
            process: process_of(owner),
        });
        let listener = self.listener_at(server)?;
        self.listeners.offer(listener, server, None);
        if let Some(process) = dialer.and_then(|dialer| dialer.process) {
            self.offers.offer(process, Role::Client);
        }
        let facts = ConnectionFacts {
            id: ConnectionId(0),
            listener,
            local: canonical(client.local_addr().ok()?),
            peer: canonical(peer),
            dialer,
        };
        self.connections.lock().add_client(facts, server.namespace)
    }

    /// The listener in the scope that a connection to `endpoint` is meant for.
    pub fn listener_at(&self, endpoint: Endpoint) -> Option<ListenerId> {
        Some(self.probe.listener_at(endpoint)?.id)
    }

    /// Offers the listener of a held server. Returns whether it may be relayed to.
    pub fn offer_listener(
        &self,
        id: ListenerId,
        endpoint: Endpoint,
        server: ProcessKey,
    ) -> io::Result<bool> {
        if self.listeners.get(id).is_none() && !self.may_relay(id, endpoint, Some(server))? {
            return Ok(false);
        }
        self.listeners.offer(id, endpoint, Some(server));
        Ok(true)
    }

    pub fn live_listeners(&self) -> Vec<ListenerId> {
        self.listeners
            .keep_live(|id, endpoint| self.listener_at(endpoint) == Some(id))
    }

    /// Offers whoever listens. The outer `None` if the listener may not be relayed to.
    pub fn server_of(&self, id: ListenerId) -> Option<Option<ProcessKey>> {
        let offered = self.listeners.get(id)?;
        let endpoint = offered.endpoint();
        let held = offered.server.process;
        let listener = self.probe.listener_at(endpoint).filter(|it| it.id == id)?;
        let mut candidates = held.into_iter().chain(process_of(listener.owner));
        let alive = candidates
            .find(|&key| key.pid != 1 && Stat::again(key).is_ok_and(|stat| !stat.is_dead()));
        let server = alive.or_else(|| self.holder_of(id));
        if let Some(server) = server {
            self.offers.offer(server, Role::Server);
        }
        match self.may_relay(id, endpoint, server) {
            Ok(true) => Some(server),
            _ => None,
        }
    }

    /// Whether the process holds an offered listener.
    pub fn is_listener_of(&self, pid: u32) -> bool {
        let descriptors = procfs::descriptors(pid).unwrap_or_default().into_iter();
        let mut channels = descriptors.filter_map(|(_, target)| target.channel());
        channels.any(|it| it.is_socket() && self.listeners.get(it.inode()).is_some())
    }

    /// In another network namespace, an address says nothing of who can reach it.
    pub fn bound_to(&self, id: ListenerId) -> Option<SocketAddr> {
        let reached_at = self.listeners.get(id)?.endpoint();
        let bound = self.probe.bound_for(reached_at)?;
        Some(bound.into()).filter(|_| reached_at.namespace == self.own_namespace)
    }

    pub fn steer(self: &Arc<Self>, id: ListenerId, is_steered: bool) {
        if let Some(listener) = self.listeners.get(id)
            && !self.probe.is_forwarder(id)
            && (!is_steered || self.open(listener.endpoint()).is_ok())
        {
            self.probe.steer(id, is_steered);
            self.listeners.save();
        }
    }

    pub fn ignore(&self, id: ListenerId, route: u64) {
        if self.listeners.get(id).is_some() {
            self.probe.ignore(id, route);
        }
    }

    pub fn dial(&self, id: ConnectionId) -> io::Result<(u64, OwnedFd)> {
        let refused = io::ErrorKind::ConnectionRefused;
        let (client, namespace) = self.connections.lock().client(id).ok_or(refused)?;
        // The next program on the port must not get what was judged for this one.
        let server = Endpoint::from(client.local).within(namespace);
        if self.listener_at(server) != Some(client.listener) {
            return Err(refused.into());
        }
        let namespace = self.landings.lock().namespace(namespace).ok_or(refused)?;
        let (stand_in, socket) = ServerConnection::connect(&self.probe, client, &namespace)?;
        Ok((self.connections.lock().add_dial(stand_in), socket))
    }

    pub fn hang_up(&self, dial: u64, is_answered: bool) {
        let stand_in = self.connections.lock().remove_dial(dial);
        if let Some(stand_in) = stand_in {
            stand_in.close(&self.probe, is_answered);
        }
    }

    pub fn end_connection(&self, id: ConnectionId) {
        self.connections.lock().remove_client(id);
    }

    /// For when the gate that had them is gone.
    pub fn forget_connections(&self) {
        let stand_ins = self.connections.lock().clear();
        for stand_in in stand_ins {
            stand_in.close(&self.probe, false);
        }
    }

    /// Offers the client of a connection that is older than we are.
    pub fn find_dialer(&self, id: ConnectionId) -> Option<ProcessKey> {
        let (client, namespace) = self.connections.lock().client(id)?;
        let namespace = self.landings.lock().namespace(namespace)?;
        let sockets = namespace
            .enter(|| tcp_sockets(TcpState::Established))
            .ok()?;
        let socket = sockets
            .iter()
            .find(|it| it.local == client.peer && it.remote == client.local)?;
        let process = self.holder_of(socket.inode)?;
        self.offers.offer(process, Role::Client);
        Some(process)
    }

    /// Whether the server would see its real clients. If not, it is reported and left alone.
    fn may_relay(
        &self,
        id: ListenerId,
        endpoint: Endpoint,
        server: Option<ProcessKey>,
    ) -> io::Result<bool> {
        if self.probe.scope.cgroup().is_none() {
            return Ok(true);
        }
        let port = endpoint.port;
        let namespace = find_namespace(&self.probe, endpoint).map_err(io::Error::other)?;
        let sockets = self.probe.listening_sockets(&namespace)?;
        if sockets.iter().any(|it| u32::from(it.local.port()) == port) {
            return Ok(true);
        }
        self.probe.never_steer(id);
        self.notices.missed(MonitorMiss {
            cause: MonitorMissCause::SpliceFailed,
            is_http: true,
            process: server,
            invocation: None,
            uid: None,
            killed: false,
            detail: format!("port {port}: its listening socket was made outside the scope"),
        });
        Ok(false)
    }

    /// A process in the scope that has this socket open. The host's init only keeps them for others.
    fn holder_of(&self, inode: u64) -> Option<ProcessKey> {
        let socket = Some(ChannelId::socket(inode));
        for pid in self.probe.scope.processes().ok()? {
            let open = procfs::descriptors(pid).unwrap_or_default();
            if pid != 1 && open.iter().any(|(_, target)| target.channel() == socket) {
                return Some(Stat::of(pid).ok()?.id);
            }
        }
        None
    }
}

fn local_endpoint(socket: &TcpStream) -> Option<Endpoint> {
    let namespace = network::of_socket(socket).ok()?;
    Some(Endpoint::from(socket.local_addr().ok()?).within(namespace))
}

fn process_of(owner: Owner) -> Option<ProcessKey> {
    if owner.pid == 0 {
        return None;
    }
    Some(key_from_kernel(owner.pid, owner.process_start))
}

/// A dual-stack socket writes an IPv4 address as IPv6.
fn canonical(mut address: SocketAddr) -> SocketAddr {
    if address.ip().to_canonical() != address.ip() {
        address.set_ip(address.ip().to_canonical());
    }
    address
}
