//! Finds the listeners and connections that are older than the kernel programs.

use std::collections::{HashMap, HashSet};
use std::io;

use mcpfence_ebpf::http::{Endpoint, Flow, Listener, Owner, is_forwarder};
use mcpfence_ebpf::matcher::word;

use super::tables::HttpProbe;
use crate::probe::tables::BPF_NOEXIST;
use crate::sys::Plain;
use crate::sys::cgroup::Scope;
use crate::sys::network::Namespace;
use crate::sys::procfs::{self, Stat};
use crate::sys::sock_diag::{TcpSocket, TcpState, tcp_sockets};

impl HttpProbe {
    /// The listening sockets that were made in the scope. Only for those does the hook run that
    /// shows a server its real client.
    pub fn listening_sockets(&self, namespace: &Namespace) -> io::Result<Vec<TcpSocket>> {
        let mut sockets = namespace.enter(|| tcp_sockets(TcpState::Listening))?;
        let cgroups = self.scope.cgroup().map(|cgroup| cgroup.inodes());
        let is_in_scope = |socket: &TcpSocket| {
            cgroups
                .as_ref()
                .is_none_or(|all| all.contains(&socket.cgroup))
        };
        sockets.retain(|socket| is_in_scope(socket) && !socket.is_bound_to_device);
        Ok(sockets)
    }

    pub(super) fn take_census(&self) -> io::Result<()> {
        let processes = self.scope.processes()?;
        let mut holders = SocketHolders {
            own: sockets_of(std::iter::once(std::process::id())),
            ..SocketHolders::default()
        };
        // Other PID namespaces may share our network, as WSL's distributions do.
        if procfs::nested_pid_namespace().is_some() {
            holders.visible = Some(sockets_of(processes.iter().copied()));
        }
        if self.scope == Scope::Host {
            let all = processes.iter().flat_map(|&pid| Stat::of(pid));
            let forwarders = all.filter(|process| is_forwarder(word(&process.name)));
            holders.forwarders = sockets_of(forwarders.map(|process| process.id.pid));
        }
        for namespace in Namespace::of_processes(processes) {
            self.take_census_in(&namespace, &holders)?;
        }
        Ok(())
    }

    fn take_census_in(&self, namespace: &Namespace, holders: &SocketHolders) -> io::Result<()> {
        let mut found = HashMap::<Endpoint, Listener>::new();
        for socket in self.listening_sockets(namespace)? {
            if !holders.is_a_server_s(socket.inode) {
                continue;
            }
            let bound = Endpoint::from(socket.local).within(namespace.id);
            if holders.forwarders.contains(&socket.inode) {
                self.add_forwarder(socket.inode, bound.port);
            }
            let new = Listener {
                id: socket.inode,
                v6_only: socket.is_v6_only.into(),
                ..Listener::default()
            };
            found.entry(bound).or_insert(new).sockets += 1;
        }
        found.retain(|&bound, &mut listener| {
            self.listeners
                .lock()
                .insert(Plain(bound), Plain(listener), BPF_NOEXIST)
                .is_ok()
        });
        if found.is_empty() {
            return Ok(());
        }
        // One that has closed since we looked was not yet in the table for the kernel to remove.
        for socket in self.listening_sockets(namespace)? {
            found.remove(&Endpoint::from(socket.local).within(namespace.id));
        }
        for bound in found.into_keys() {
            let _ = self.listeners.lock().remove(&Plain(bound));
        }

        for socket in namespace.enter(|| tcp_sockets(TcpState::Established))? {
            let flow = Flow::new(namespace.id, socket.local, socket.remote);
            if socket.inode != 0 && self.listener_at(flow.server).is_some() {
                let owner = Owner {
                    uid: socket.uid,
                    ..Owner::default()
                };
                let _ = self
                    .dialers
                    .lock()
                    .insert(Plain(flow), Plain(owner), BPF_NOEXIST);
            }
        }
        Ok(())
    }
}

/// Sockets by their inodes.
#[derive(Default)]
struct SocketHolders {
    /// Those of the processes in our PID namespace, unless that is the host's.
    visible: Option<HashSet<u64>>,
    forwarders: HashSet<u64>,
    own: HashSet<u64>,
}

impl SocketHolders {
    fn is_a_server_s(&self, socket: u64) -> bool {
        !self.own.contains(&socket) && self.visible.as_ref().is_none_or(|it| it.contains(&socket))
    }
}

fn sockets_of(pids: impl Iterator<Item = u32>) -> HashSet<u64> {
    let descriptors = pids.flat_map(|pid| procfs::descriptors(pid).unwrap_or_default());
    let channels = descriptors.filter_map(|(_, target)| target.channel());
    let sockets = channels.filter(|channel| channel.is_socket());
    sockets.map(|socket| socket.inode()).collect()
}
