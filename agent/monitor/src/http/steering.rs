//! Steers a listener's connections to us, passes them to the gate, and dials the server for it.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_ebpf::http::{Owner, mode};
use mcpfence_ebpf::types::ChannelId;
use mcpfence_link::http::{ConnectionFacts, ConnectionId, Dialer, ListenerId};
use mcpfence_link::message::{MonitorMiss, MonitorMissCause, Notice};
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;

use super::connections::{Connections, ServerConnection};
use super::listeners::{OfferedListener, OfferedListeners};
use crate::accept;
use crate::dirs::Dirs;
use crate::notices::Notices;
use crate::offers::{Offers, Role};
use crate::poller::Poller;
use crate::probe::{HttpProbe, OldTables};
use crate::settings::MonitorSettings;
use crate::sys::process::key_from_kernel;
use crate::sys::procfs::{self, Stat};
use crate::sys::sock_diag::{TcpState, tcp_sockets};

pub(crate) struct Http {
    probe: HttpProbe,
    notices: Arc<Notices>,
    offers: Arc<Offers>,
    listeners: OfferedListeners,
    connections: Mutex<Connections>,
    /// `None` until there is something to steer. A host with no HTTP server is spared it.
    landing: Mutex<Option<Result<Landing, String>>>,
}

/// Our own listeners, on which steered connections land.
struct Landing {
    listeners: Vec<TcpListener>,
    acceptors: Vec<Poller>,
}

impl Http {
    pub fn start(
        probe: HttpProbe,
        settings: &MonitorSettings,
        dirs: &Dirs,
        notices: Arc<Notices>,
        offers: Arc<Offers>,
    ) -> Result<Arc<Self>> {
        let http = Arc::new(Self {
            probe,
            notices,
            offers,
            listeners: OfferedListeners::open(dirs),
            connections: Mutex::default(),
            landing: Mutex::default(),
        });
        if settings.discovers_http {
            http.probe.track()?;
            http.probe.set_mode(mode::DISCOVER);
        } else if !settings.http_ports.is_empty() {
            http.probe.track()?;
            http.probe.set_mode(mode::DECLARED);
        }
        for &port in &settings.http_ports {
            http.open().context("cannot govern the ports in [http]")?;
            http.probe
                .declare(port)
                .context("[http] names more than 1024 ports")?;
        }
        Ok(http)
    }

    /// Gets ready to steer, the first time that it is called.
    pub fn open(self: &Arc<Self>) -> Result<()> {
        let mut landing = self.landing.lock();
        let landing =
            landing.get_or_insert_with(|| self.land().map_err(|error| format!("{error:#}")));
        match landing {
            Ok(_) => Ok(()),
            Err(error) => Err(anyhow::anyhow!("{error}")),
        }
    }

    fn land(self: &Arc<Self>) -> Result<Landing> {
        let listeners = self.probe.start_steering()?;
        let mut acceptors = Vec::new();
        for listener in &listeners {
            listener.set_nonblocking(true)?;
            let http = Arc::downgrade(self);
            let listener = listener.try_clone()?.into();
            acceptors.push(accept::start(
                listener,
                self.notices.clone(),
                move |socket| {
                    if let Some(http) = Weak::upgrade(&http) {
                        http.pass_on(socket.into());
                    }
                },
            )?);
        }
        Ok(Landing {
            listeners,
            acceptors,
        })
    }

    /// New connections go straight to their servers from now on.
    pub fn close(&self) {
        self.probe.set_mode(mode::OFF);
        self.probe.stop_steering();
        self.listeners.save();
        *self.landing.lock() = Some(Err("the daemon is stopping".to_owned()));
    }

    /// New connections wait in the backlogs of the listeners that this returns.
    pub fn pause(&self) -> io::Result<Vec<OwnedFd>> {
        self.listeners.save();
        let mut landing = self.landing.lock();
        let Some(Ok(landing)) = &mut *landing else {
            return Ok(Vec::new());
        };
        landing.acceptors.clear();
        let copies = landing
            .listeners
            .iter()
            .map(|it| Ok(it.try_clone()?.into()));
        copies.collect()
    }

    pub fn dialers_fd(&self) -> io::Result<OwnedFd> {
        self.probe.dialers_fd()
    }

    /// Passes on the connections that came while the last daemon's listeners were paused.
    pub fn take_over(self: &Arc<Self>, old: &OldTables, listeners: &[OwnedFd]) {
        self.probe.copy_dialers(old);
        for listener in listeners {
            while let Ok(socket) = accept::accept(listener) {
                if self.open().is_ok() {
                    self.pass_on(socket.into());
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
        let local = canonical(client.local_addr().ok()?);
        let peer = canonical(peer);
        let dialer = self.probe.take_dialer(peer, local).map(|owner| Dialer {
            uid: owner.uid,
            process: process_of(owner),
        });
        let listener = self.listener_at(local)?;
        self.listeners.offer(listener, local, None);
        if let Some(process) = dialer.and_then(|dialer| dialer.process) {
            self.offers.offer(process, Role::Client);
        }
        self.connections.lock().add_client(ConnectionFacts {
            id: ConnectionId(0),
            listener,
            local,
            peer,
            dialer,
        })
    }

    /// The listener in the scope that a connection to `address` is meant for.
    pub fn listener_at(&self, address: SocketAddr) -> Option<ListenerId> {
        Some(self.probe.listener_at(address)?.id)
    }

    /// Offers the listener of a held server. Returns whether it may be relayed to.
    pub fn offer_listener(
        &self,
        id: ListenerId,
        address: SocketAddr,
        server: ProcessKey,
    ) -> io::Result<bool> {
        if self.listeners.get(id).is_none() && !self.may_relay(id, address, Some(server))? {
            return Ok(false);
        }
        self.listeners.offer(id, address, Some(server));
        Ok(true)
    }

    pub fn live_listeners(&self) -> Vec<ListenerId> {
        self.listeners
            .keep_live(|id, address| self.listener_at(address) == Some(id))
    }

    /// Offers whoever listens. The outer `None` if the listener may not be relayed to.
    pub fn server_of(&self, id: ListenerId) -> Option<Option<ProcessKey>> {
        let OfferedListener {
            address, server, ..
        } = self.listeners.get(id)?;
        let held = server.process;
        let listener = self.probe.listener_at(address).filter(|it| it.id == id)?;
        let mut candidates = held.into_iter().chain(process_of(listener.owner));
        let alive = candidates
            .find(|&key| key.pid != 1 && Stat::again(key).is_ok_and(|stat| !stat.is_dead()));
        let server = alive.or_else(|| self.holder_of(id));
        if let Some(server) = server {
            self.offers.offer(server, Role::Server);
        }
        match self.may_relay(id, address, server) {
            Ok(true) => Some(server),
            _ => None,
        }
    }

    pub fn steer(self: &Arc<Self>, id: ListenerId, is_steered: bool) {
        if self.listeners.get(id).is_some() && (!is_steered || self.open().is_ok()) {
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
        let client = self.connections.lock().client(id);
        // The next program on the port must not get what was judged for this one.
        let client = client.filter(|it| self.listener_at(it.local) == Some(it.listener));
        let client = client.ok_or(io::ErrorKind::ConnectionRefused)?;
        let (stand_in, socket) = ServerConnection::connect(&self.probe, client)?;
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
        let client = self.connections.lock().client(id)?;
        let sockets = tcp_sockets(TcpState::Established).ok()?;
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
        address: SocketAddr,
        server: Option<ProcessKey>,
    ) -> io::Result<bool> {
        let port = address.port();
        if self.probe.scope.cgroup().is_none()
            || self
                .probe
                .listening_sockets()?
                .iter()
                .any(|socket| socket.local.port() == port)
        {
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
