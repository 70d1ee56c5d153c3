//! How the processes at the ends of sessions are related.

use std::path::PathBuf;

use mcpfence_link::process::ProcessKey;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{SockAddr, Socket};

use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat, Target};

/// A program that only copies bytes has few descriptors.
const MAX_DESCRIPTORS: i32 = 64;

pub(crate) fn ancestors(key: ProcessKey) -> Vec<ProcessKey> {
    match Stat::again(key) {
        Ok(stat) => stat.ancestors().map(|above| above.id).collect(),
        Err(_) => Vec::new(),
    }
}

/// Those that are alive and in the scope.
pub(crate) fn children(scope: &Scope, parent: ProcessKey) -> Vec<ProcessKey> {
    let candidates = procfs::children(parent.pid);
    let candidates = candidates.unwrap_or_else(|| scope.processes().unwrap_or_default());
    let processes = candidates.into_iter().flat_map(Stat::of);
    // One whose first thread has ended looks dead.
    let runs =
        |it: &Stat| !it.is_dead() || procfs::threads(it.id.pid).is_ok_and(|all| all.len() > 1);
    let children = processes.filter(|it| it.parent == parent.pid && runs(it));
    children
        .map(|it| it.id)
        .filter(|it| scope.contains(it.pid))
        .collect()
}

/// The processes at the far ends of its Unix sockets, other than its standard streams.
pub(crate) fn socket_peers(key: ProcessKey) -> Vec<ProcessKey> {
    let sockets = unix_sockets(key).into_iter();
    let peers = sockets.flat_map(|socket| Stat::of(socket.peer_pid));
    peers.map(|peer| peer.id).collect()
}

pub(crate) struct UnixSocket {
    pub path: Option<PathBuf>,
    pub peer_path: Option<PathBuf>,
    /// Of the process that connected, or that made the listener.
    pub peer_pid: u32,
}

/// Among its first descriptors, other than its standard streams.
pub(crate) fn unix_sockets(key: ProcessKey) -> Vec<UnixSocket> {
    let Ok(process) = Process::open(key) else {
        return Vec::new();
    };
    let standard = [0, 1, 2].map(|fd| Target::of(key.pid, fd));
    let mut sockets = Vec::new();
    for fd in 3..MAX_DESCRIPTORS {
        let target = Target::of(key.pid, fd);
        if target.channel().is_some()
            && !standard.contains(&target)
            && procfs::is_unix_socket(key.pid, fd)
        {
            sockets.extend(unix_socket(&process, fd));
        }
    }
    sockets
}

fn unix_socket(process: &Process, fd: i32) -> Option<UnixSocket> {
    let socket = Socket::from(process.copy_descriptor(fd).ok()?);
    let peer = getsockopt(&socket, PeerCredentials).ok()?;
    Some(UnixSocket {
        path: socket.local_addr().ok().and_then(path_of),
        peer_path: socket.peer_addr().ok().and_then(path_of),
        peer_pid: peer.pid().try_into().ok()?,
    })
}

fn path_of(address: SockAddr) -> Option<PathBuf> {
    address.as_pathname().map(Into::into)
}
