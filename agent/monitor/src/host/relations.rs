//! How the processes at the ends of sessions are related.

use mcpfence_link::process::ProcessKey;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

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

/// The processes at the far ends of its Unix sockets, other than its standard streams.
pub(crate) fn socket_peers(key: ProcessKey) -> Vec<ProcessKey> {
    let Ok(process) = Process::open(key) else {
        return Vec::new();
    };
    let standard = [0, 1, 2].map(|fd| Target::of(key.pid, fd));
    let mut peers = Vec::new();
    for fd in 3..MAX_DESCRIPTORS {
        let target = Target::of(key.pid, fd);
        if target.channel().is_some()
            && !standard.contains(&target)
            && procfs::is_unix_socket(key.pid, fd)
        {
            peers.extend(peer_of(&process, fd));
        }
    }
    peers
}

fn peer_of(process: &Process, fd: i32) -> Option<ProcessKey> {
    let peer = getsockopt(&process.copy_descriptor(fd).ok()?, PeerCredentials).ok()?;
    Some(Stat::of(peer.pid().try_into().ok()?).ok()?.id)
}
