//! How the processes at the ends of sessions are related.

use std::fs;
use std::io;

use mcpfence_core::identity::ProcessId;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

const MAX_ANCESTORS: usize = 64;
/// A program that only copies bytes has few descriptors.
const MAX_DESCRIPTORS: i32 = 64;

/// False when in doubt, as when we are out of descriptors.
pub(super) fn has_ended(process: ProcessId) -> bool {
    match with_parent(process.pid) {
        Ok((found, _)) => found != process,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// The process and its ancestors.
pub(super) fn lineage(process: ProcessId) -> Vec<ProcessId> {
    let first = with_parent(process.pid)
        .ok()
        .filter(|(found, _)| *found == process);
    let lineage = std::iter::successors(first, |(_, parent)| with_parent(*parent).ok());
    lineage
        .take(MAX_ANCESTORS)
        .map(|(process, _)| process)
        .collect()
}

/// The processes at the far ends of its Unix sockets, other than its standard streams.
pub(super) fn socket_peers(process: ProcessId) -> Vec<ProcessId> {
    let pid = i32::try_from(process.pid).ok().and_then(Pid::from_raw);
    let pidfd = pid.and_then(|pid| rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok());
    let Some(pidfd) = pidfd.filter(|_| !has_ended(process)) else {
        return Vec::new();
    };
    let target = |fd: i32| fs::read_link(format!("/proc/{}/fd/{fd}", process.pid)).ok();
    let standard = [0, 1, 2].map(target);
    let peer = |fd: i32| {
        // Closing our copy of a file could wait on its file system, so only sockets are copied.
        let socket = target(fd).filter(|target| target.to_string_lossy().starts_with("socket:"));
        socket.as_ref().filter(|_| !standard.contains(&socket))?;
        let copy = rustix::process::pidfd_getfd(&pidfd, fd, PidfdGetfdFlags::empty()).ok()?;
        let peer = getsockopt(&copy, PeerCredentials).ok()?.pid();
        Some(with_parent(peer.try_into().ok()?).ok()?.0)
    };
    (3..MAX_DESCRIPTORS).filter_map(peer).collect()
}

/// The process that has this pid now, and its parent's pid.
fn with_parent(pid: u32) -> io::Result<(ProcessId, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    let stat = String::from_utf8_lossy(&stat);
    let parse = || {
        let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
        let parent = fields.nth(1)?.parse().ok()?;
        let start = fields.nth(17)?.parse().ok()?;
        Some((ProcessId { pid, start }, parent))
    };
    parse().ok_or_else(|| io::ErrorKind::InvalidData.into())
}
