//! Finds the possible servers that started before the kernel programs did.

use std::collections::HashSet;
use std::io;
use std::os::fd::RawFd;
use std::path::Path;
use std::sync::Arc;

use mcpfence_ebpf::types::{ChannelId, Watched};

use super::tables::Tables;
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat, Target};
use mcpfence_link::channel::{Channel, Direction};

/// Looks only at processes in the scope.
pub struct Scanner {
    scope: Scope,
    tables: Arc<Tables>,
    seen: HashSet<u32>,
    is_first: bool,
}

impl Scanner {
    pub fn new(scope: Scope, tables: Arc<Tables>) -> Self {
        let seen = HashSet::new();
        Self {
            scope,
            tables,
            seen,
            is_first: true,
        }
    }

    /// Watches those that have come since the last scan, and forgets those that have left: a
    /// process can be moved into or out of a cgroup with no `exec` or exit for us to see.
    pub fn scan(&mut self) -> io::Result<()> {
        let present: HashSet<_> = self.scope.processes()?.into_iter().collect();
        for &pid in present.difference(&self.seen) {
            consider(pid, &self.tables, self.is_first);
        }
        for &pid in self.seen.difference(&present) {
            // A listing can skip a process while others come and go.
            let has_entry = self.tables.watched(pid).is_some() || self.tables.has_exec(pid);
            if has_entry && !self.scope.contains(pid) {
                self.tables.forget(pid);
            }
        }
        self.seen = present;
        self.is_first = false;
        Ok(())
    }
}

/// `is_old` allows a guess that is not worth making about every new process.
fn consider(pid: u32, tables: &Tables, is_old: bool) {
    if tables.watched(pid).is_some() {
        return;
    }
    let mut channels = standard_channels(pid);
    if channels.is_none() && is_old {
        channels = moved_channels(pid);
    }
    let Some((input, output)) = channels else {
        return;
    };
    if pid == std::process::id() || tables.is_dismissed(input) {
        return;
    }
    let watched = Watched {
        input,
        output,
        scanned: 1,
        ..Watched::default()
    };
    tables.watch(pid, watched);
    // It may have ended since we looked, and then nothing else would remove its entry.
    if !Stat::of(pid).is_ok_and(|stat| !stat.is_dead()) {
        tables.unwatch(pid);
    }
}

fn standard_channels(pid: u32) -> Option<(ChannelId, ChannelId)> {
    Some((local_channel(pid, 0)?, local_channel(pid, 1)?))
}

fn local_channel(pid: u32, fd: RawFd) -> Option<ChannelId> {
    let channel = Target::of(pid, fd).channel();
    channel.filter(|channel| !channel.is_socket() || procfs::is_unix_socket(pid, fd))
}

/// Python servers copy their input and then their output to private descriptors, point 0 at
/// /dev/null and 1 at standard error. The two are then the first channels that lead elsewhere.
fn moved_channels(pid: u32) -> Option<(ChannelId, ChannelId)> {
    let [input, output, errors] = ["fd/0", "fd/1", "fd/2"].map(|fd| procfs::link(pid, fd).ok());
    if input? != Path::new("/dev/null") || output != errors {
        return None;
    }
    // Every service looks like that too.
    let process = Process::by_pid(pid).ok().filter(|it| it.stat.parent > 1)?;
    let open = procfs::descriptors(pid).ok()?;
    let mut private = open.iter().filter(|(fd, _)| *fd > 2);
    let input = private.find(|(fd, _)| leads_out(&process, &open, *fd, Direction::Read))?;
    let output = private.find(|(fd, _)| leads_out(&process, &open, *fd, Direction::Write))?;
    input.1.channel().zip(output.1.channel())
}

/// Whether a descriptor is a channel whose other end is some other process's.
fn leads_out(process: &Process, open: &[(RawFd, Target)], fd: RawFd, direction: Direction) -> bool {
    let Some(channel) = local_channel(process.pid(), fd) else {
        return false;
    };
    let uses = open
        .iter()
        .filter(|(_, target)| target.channel() == Some(channel));
    if !channel.is_socket() && uses.count() > 1 {
        return false;
    }
    let copy = process
        .copy_descriptor(fd)
        .and_then(|copy| Channel::new(copy, direction));
    copy.is_ok_and(|channel| channel.maker() != Some(process.pid()))
}
