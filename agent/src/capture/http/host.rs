//! Answers the HTTP relay's questions from the kernel's tables and from /proc.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use mcpfence_core::identity::{Caller, Miss, MissReason, ProcessId, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_ebpf::http::Owner;
use mcpfence_ebpf::types::ChannelId;

use crate::capture::Identifier;
use crate::probe::http::HttpProbe;
use crate::relay::Server;
use crate::relay::http::{Dialer, HttpHost, ListenerId};
use crate::sys::accounts;
use crate::sys::process::id_from_kernel;
use crate::sys::procfs::{self, Stat};
use crate::sys::sock_diag::{State, tcp_sockets};

pub struct ThisHost {
    pub probe: HttpProbe,
    pub judges: Arc<dyn Judges>,
    pub identifier: Arc<Identifier>,
}

impl ThisHost {
    /// Whether the server would see its real clients. If not, it is reported and left alone.
    pub fn may_relay(
        &self,
        listener: ListenerId,
        address: SocketAddr,
        server: &Server,
    ) -> io::Result<bool> {
        let is_it =
            |socket: &crate::sys::sock_diag::TcpSocket| socket.local.port() == address.port();
        if self.probe.scope.cgroup().is_none() || self.probe.listening_sockets()?.iter().any(is_it)
        {
            return Ok(true);
        }
        self.probe.never_steer(listener);
        self.judges.missed(Miss {
            reason: MissReason::SpliceFailed,
            transport: Transport::Http,
            server: Some(server.name.clone()),
            server_process: server.process,
            caller: Caller::default(),
            killed: false,
            detail: format!(
                "port {}: its listening socket was made outside the scope",
                address.port()
            ),
        });
        Ok(false)
    }

    /// A process in the scope that has this socket open. The host's init only keeps them for others.
    fn holder_of(&self, inode: u64) -> Option<ProcessId> {
        let socket = Some(ChannelId::socket(inode));
        let has_it = |pid: &u32| {
            procfs::descriptors(*pid)
                .is_ok_and(|open| open.iter().any(|(_, to)| to.channel() == socket))
        };
        let pid = self
            .probe
            .scope
            .processes()
            .ok()?
            .into_iter()
            .filter(|&pid| pid != 1)
            .find(has_it)?;
        Some(Stat::of(pid).ok()?.id)
    }
}

impl HttpHost for ThisHost {
    fn start_steering(&self) -> anyhow::Result<Vec<TcpListener>> {
        self.probe.open_doors()
    }

    fn listener_at(&self, address: SocketAddr) -> Option<ListenerId> {
        Some(self.probe.listener_at(address)?.id)
    }

    fn server_at(&self, address: SocketAddr) -> Option<Server> {
        let listener = self.probe.listener_at(address)?;
        let maker =
            process_of(listener.owner).filter(|&maker| maker.pid != 1 && self.is_running(maker));
        let process = maker.or_else(|| self.holder_of(listener.id));
        let server = match process {
            Some(process) => self.identifier.server(process),
            None => Server::named(&format!("url:localhost:{}", address.port())),
        };
        self.may_relay(listener.id, address, &server)
            .ok()?
            .then_some(server)
    }

    fn steer(&self, listener: ListenerId, steered: bool) {
        self.probe.steer(listener, steered);
    }

    fn ignore(&self, listener: ListenerId, route: u64) {
        self.probe.ignore(listener, route);
    }

    fn dialer(&self, from: SocketAddr, to: SocketAddr) -> Option<Dialer> {
        let owner = self.probe.take_dialer(from, to)?;
        Some(Dialer {
            uid: owner.uid,
            process: process_of(owner),
        })
    }

    fn find_process(&self, from: SocketAddr, to: SocketAddr) -> Option<ProcessId> {
        let sockets = tcp_sockets(State::Established).ok()?;
        self.holder_of(
            sockets
                .iter()
                .find(|socket| (socket.local, socket.remote) == (from, to))?
                .inode,
        )
    }

    fn caller(&self, dialer: Dialer) -> Caller {
        let process = dialer.process.and_then(|id| Stat::again(id).ok());
        let caller = process.map(|process| self.identifier.caller(&process));
        caller
            .filter(|caller| caller.uid == Some(dialer.uid))
            .unwrap_or_else(|| Caller {
                process: dialer.process,
                ..accounts::user(dialer.uid)
            })
    }

    fn is_running(&self, process: ProcessId) -> bool {
        Stat::again(process).is_ok_and(|stat| !stat.is_dead())
    }

    fn stand_in(&self, from: SocketAddr, to: SocketAddr, client: SocketAddr) -> io::Result<()> {
        self.probe.stand_in(from, to, client)
    }

    fn stand_down(&self, from: SocketAddr, to: SocketAddr, left_behind: Option<SocketAddr>) {
        self.probe.stand_down(from, to, left_behind);
    }
}

fn process_of(owner: Owner) -> Option<ProcessId> {
    (owner.pid != 0).then(|| id_from_kernel(owner.pid, owner.process_start))
}
