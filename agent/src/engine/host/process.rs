//! How the processes at the ends of sessions are related.

use std::io::ErrorKind;

use mcpfence_core::identity::ProcessId;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat, Target};

/// A program that only copies bytes has few descriptors.
const MAX_DESCRIPTORS: i32 = 64;

/// False when in doubt, as when we are out of descriptors.
pub(crate) fn has_ended(process: ProcessId) -> bool {
    match Stat::of(process.pid) {
        Ok(stat) => stat.id != process,
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// The process and its ancestors.
pub(crate) fn lineage(process: ProcessId) -> Vec<ProcessId> {
    let ancestors = Stat::again(process)
        .into_iter()
        .flat_map(|stat| stat.ancestors());
    std::iter::once(process)
        .chain(ancestors.map(|stat| stat.id))
        .collect()
}

/// The processes at the far ends of its Unix sockets, other than its standard streams.
pub(crate) fn socket_peers(id: ProcessId) -> Vec<ProcessId> {
    let Ok(process) = Process::open(id) else {
        return Vec::new();
    };
    let standard = [0, 1, 2].map(|fd| Target::of(id.pid, fd));
    let is_candidate = |fd: &i32| {
        let target = Target::of(id.pid, *fd);
        target.channel().is_some()
            && !standard.contains(&target)
            && procfs::is_unix_socket(id.pid, *fd)
    };
    let peer = |fd| {
        let peer = getsockopt(&process.copy_descriptor(fd).ok()?, PeerCredentials).ok()?;
        Some(Stat::of(peer.pid().try_into().ok()?).ok()?.id)
    };
    (3..MAX_DESCRIPTORS)
        .filter(is_candidate)
        .filter_map(peer)
        .collect()
}
