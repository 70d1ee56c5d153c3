//! Finds the listeners and connections that are older than the kernel programs.

use std::collections::HashMap;
use std::io;

use mcpfence_ebpf::http::{Endpoint, Listener, Owner};

use super::tables::{HttpProbe, flow};
use crate::probe::tables::BPF_NOEXIST;
use crate::sys::Plain;
use crate::sys::sock_diag::{TcpSocket, TcpState, tcp_sockets};

impl HttpProbe {
    /// The listening sockets that were made in the scope. Only for those does the hook run that
    /// shows a server its real client.
    pub fn listening_sockets(&self) -> io::Result<Vec<TcpSocket>> {
        let mut sockets = tcp_sockets(TcpState::Listening)?;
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
        let mut found = HashMap::<Endpoint, Listener>::new();
        for socket in self.listening_sockets()? {
            let new = Listener {
                id: socket.inode,
                v6_only: socket.is_v6_only.into(),
                ..Listener::default()
            };
            found.entry(socket.local.into()).or_insert(new).sockets += 1;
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
        for socket in self.listening_sockets()? {
            found.remove(&socket.local.into());
        }
        for bound in found.into_keys() {
            let _ = self.listeners.lock().remove(&Plain(bound));
        }

        for socket in tcp_sockets(TcpState::Established)? {
            let flow = flow(socket.local, socket.remote);
            if socket.inode != 0 && self.listener_at(socket.remote).is_some() {
                let owner = Owner {
                    uid: socket.uid,
                    ..Owner::default()
                };
                let _ = self.dialers.lock().insert(flow, Plain(owner), BPF_NOEXIST);
            }
        }
        Ok(())
    }
}
