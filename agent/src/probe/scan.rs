//! Finds the possible servers that started before the kernel programs did.

use std::io;
use std::os::fd::RawFd;
use std::path::Path;

use mcpfence_ebpf::types::{ChannelId, Watched};

use super::Tables;
use crate::sys::cgroup::Scope;
use crate::sys::channel::{Channel, Direction};
use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat, Target};

/// Looks only at processes in the scope.
pub fn scan(scope: &Scope, tables: &Tables) -> io::Result<()> {
    for pid in scope.processes()? {
        let Some((input, output)) = standard_channels(pid).or_else(|| moved_channels(pid)) else {
            continue;
        };
        if pid == std::process::id() || tables.is_dismissed(input) {
            continue;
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
    Ok(())
}

fn standard_channels(pid: u32) -> Option<(ChannelId, ChannelId)> {
    let local = |fd| {
        let channel = Target::of(pid, fd).channel()?;
        (!channel.is_socket() || procfs::is_unix_socket(pid, fd)).then_some(channel)
    };
    Some((local(0)?, local(1)?))
}

/// A Python server copies its input and then its output to private descriptors, and points 0 at
/// /dev/null. They are then its first two channels that lead to another process.
fn moved_channels(pid: u32) -> Option<(ChannelId, ChannelId)> {
    let program = procfs::link(pid, "exe").ok()?;
    let is_python = program.file_name()?.to_str()?.starts_with("python");
    if !is_python || procfs::link(pid, "fd/0").ok()? != Path::new("/dev/null") {
        return None;
    }
    let (process, open) = (Process::by_pid(pid).ok()?, procfs::descriptors(pid).ok()?);
    let leads_out = |fd: RawFd, channel: ChannelId, direction| {
        if channel.is_socket() && !procfs::is_unix_socket(pid, fd) {
            return None;
        }
        let copy = Channel::new(process.copy_descriptor(fd).ok()?, direction).ok()?;
        let uses = open.iter().filter(|(_, to)| to.channel() == Some(channel));
        (uses.count() == 1 && copy.maker() != Some(pid)).then_some(channel)
    };
    let mut private = open.iter().filter(|(fd, _)| *fd > 2);
    let mut next =
        |direction| private.find_map(|&(fd, to)| leads_out(fd, to.channel()?, direction));
    Some((next(Direction::Read)?, next(Direction::Write)?))
}
