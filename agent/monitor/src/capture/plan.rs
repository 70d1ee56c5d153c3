//! Descriptors in, system calls out. Nothing here touches a process.

use std::io;
use std::os::fd::RawFd;

use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use super::inspect::{Alias, Uses};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum InjectedCall {
    Unregister {
        epoll: RawFd,
        fd: RawFd,
    },
    Duplicate {
        from: RawFd,
        to: RawFd,
        flags: u32,
    },
    Register {
        epoll: RawFd,
        fd: RawFd,
        events: u32,
        data: u64,
    },
    Close {
        fd: RawFd,
    },
}

impl InjectedCall {
    /// Whether the error only says that the call was made before. That happens when a plan runs
    /// again after a crash, and when two descriptors lead to one epoll instance.
    pub fn was_done(self, error: &io::Error, is_rerun: bool) -> bool {
        match (self, error.raw_os_error()) {
            (Self::Unregister { .. }, Some(libc::ENOENT)) => true,
            (Self::Register { .. }, Some(libc::EEXIST)) => true,
            (Self::Close { .. }, Some(libc::EBADF)) => true,
            (Self::Duplicate { .. }, Some(libc::EBADF)) => is_rerun,
            _ => false,
        }
    }
}

/// Puts a new descriptor in the place of every alias.
///
/// epoll knows a descriptor by its number and its file together. We keep the old file open, so
/// its registration would outlive the swap and could no longer be removed.
pub fn swap(uses: &Uses, replacement: impl Fn(&Alias) -> RawFd) -> Vec<InjectedCall> {
    let unregister = uses
        .registrations
        .iter()
        .map(|entry| InjectedCall::Unregister {
            epoll: entry.epoll,
            fd: entry.fd,
        });
    let duplicate = uses.aliases.iter().map(|alias| InjectedCall::Duplicate {
        from: replacement(alias),
        to: alias.fd,
        flags: (alias.flags & OFlags::CLOEXEC).bits(),
    });
    let register = uses
        .registrations
        .iter()
        .map(|entry| InjectedCall::Register {
            epoll: entry.epoll,
            fd: entry.fd,
            events: entry.events,
            data: entry.data,
        });
    unregister.chain(duplicate).chain(register).collect()
}

pub fn close(fds: impl IntoIterator<Item = RawFd>) -> Vec<InjectedCall> {
    fds.into_iter()
        .map(|fd| InjectedCall::Close { fd })
        .collect()
}

pub fn are_adjacent_closes(one: &InjectedCall, next: &InjectedCall) -> bool {
    matches!((one, next), (InjectedCall::Close { fd }, InjectedCall::Close { fd: next }) if *next == fd + 1)
}

#[cfg(test)]
mod tests {
    use mcpfence_ebpf::types::ChannelId;

    use super::*;
    use crate::sys::procfs::EpollEntry;
    use mcpfence_link::channel::Direction;

    #[test]
    fn a_swap_keeps_close_on_exec_and_registers_again() {
        let epoll = 3;
        let fd = 9;
        let events = 0x8000_0001;
        let data = 77;
        let alias = |fd, flags| Alias { fd, flags };
        let uses = Uses {
            channel: ChannelId::pipe(5),
            direction: Direction::Read,
            aliases: vec![
                alias(9, OFlags::CLOEXEC | OFlags::NONBLOCK),
                alias(0, OFlags::empty()),
            ],
            registrations: vec![EpollEntry {
                epoll,
                fd,
                events,
                data,
                inode: 5,
            }],
        };
        let duplicate = |to, flags| InjectedCall::Duplicate { from: 4, to, flags };
        let expected = [
            InjectedCall::Unregister { epoll, fd },
            duplicate(9, libc::O_CLOEXEC as u32),
            duplicate(0, 0),
            InjectedCall::Register {
                epoll,
                fd,
                events,
                data,
            },
        ];
        assert_eq!(swap(&uses, |_| 4), expected);
    }
}
