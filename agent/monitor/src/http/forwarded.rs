//! Finds who is behind a connection that a container engine's forwarder made, as docker-proxy does
//! for a published port.
//!
//! Nothing ties it to the connection that the forwarder accepted. So the client is known only if all
//! of those that no earlier connection has accounted for are one user's.

use std::collections::{HashMap, HashSet};
use std::net::TcpStream;

use mcpfence_ebpf::http::{Flow, Owner, is_forwarder};
use mcpfence_ebpf::matcher::word;
use mcpfence_link::process::ProcessKey;

use crate::probe::HttpProbe;
use crate::sys::network;
use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat};

/// Podman's runs /proc/self/exe inside the container, and has that dial for it.
const DIALS_FOR_PARENT: &str = "exe";

#[derive(Default)]
pub(super) struct Forwarded {
    /// By forwarder, the inodes of the accepted sockets that are accounted for.
    claimed: HashMap<ProcessKey, HashSet<u64>>,
}

impl Forwarded {
    /// Who is behind a connection that `dialer` made. `None` for another host, and when in doubt.
    pub fn real_dialer(&mut self, probe: &HttpProbe, dialer: Owner) -> Option<Owner> {
        let Some(forwarder) = forwarder(dialer.pid) else {
            return Some(dialer);
        };
        self.claimed.retain(|&key, _| !Stat::has_ended(key));
        let claimed = self.claimed.entry(forwarder.id()).or_default();
        let descriptors = procfs::descriptors(forwarder.pid()).ok()?.into_iter();
        let sockets: HashMap<u64, i32> = descriptors
            .filter_map(|(fd, target)| Some((target.channel()?, fd)))
            .filter(|(channel, _)| channel.is_socket())
            .map(|(socket, fd)| (socket.inode(), fd))
            .collect();
        claimed.retain(|inode| sockets.contains_key(inode));

        let mut candidates = Vec::new();
        for (&inode, &fd) in &sockets {
            if claimed.contains(&inode) {
                continue;
            }
            match accepted_flow(probe, &forwarder, fd) {
                Some(flow) => candidates.push((inode, probe.dialer(flow))),
                // So that it is not looked at again.
                None => _ = claimed.insert(inode),
            }
        }
        let &(inode, client) = candidates.iter().max_by_key(|(inode, _)| *inode)?;
        let mut clients = candidates.iter().map(|(_, client)| *client);
        if clients
            .clone()
            .any(|other| other.map(|it| it.uid) != client.map(|it| it.uid))
        {
            return None;
        }
        claimed.insert(inode);
        // Anyone can give a program a forwarder's name, so only root's speaks for another user.
        let client = client.filter(|client| dialer.uid == 0 || client.uid == dialer.uid)?;
        if clients.all(|other| other.is_some_and(|it| it.pid == client.pid)) {
            return Some(client);
        }
        Some(Owner {
            uid: client.uid,
            ..Owner::default()
        })
    }
}

fn forwarder(dialer: u32) -> Option<Process> {
    let mut process = Stat::of(dialer).ok()?;
    if process.name == DIALS_FOR_PARENT {
        process = Stat::of(process.parent).ok()?;
    }
    if !is_forwarder(word(&process.name)) {
        return None;
    }
    Process::open(process.id).ok()
}

/// `None` unless the socket is a client's connection to a published port.
fn accepted_flow(probe: &HttpProbe, forwarder: &Process, fd: i32) -> Option<Flow> {
    let socket = TcpStream::from(forwarder.copy_descriptor(fd).ok()?);
    let namespace = network::of_socket(&socket).ok()?;
    let flow = Flow::new(
        namespace,
        socket.peer_addr().ok()?,
        socket.local_addr().ok()?,
    );
    Some(flow).filter(|_| {
        probe
            .listener_at(flow.server)
            .is_some_and(|it| probe.is_forwarder(it.id))
    })
}
