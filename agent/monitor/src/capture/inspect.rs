//! Finds every use that a process makes of a channel.

use std::io;
use std::os::fd::RawFd;

use mcpfence_ebpf::types::ChannelId;
use rustix::fs::OFlags;

use crate::sys::procfs::{self, EpollEntry, Target};
use mcpfence_link::channel::{Channel, Direction};

/// A process's descriptors at one moment.
pub struct Descriptors {
    pid: u32,
    pub open: Vec<(RawFd, Target)>,
}

/// One of the descriptors that are open on a channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alias {
    pub fd: RawFd,
    pub flags: OFlags,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uses {
    pub channel: ChannelId,
    pub direction: Direction,
    /// The one whose flags matter most comes first.
    pub aliases: Vec<Alias>,
    pub registrations: Vec<EpollEntry>,
}

/// How the kernel programs know a channel.
pub fn channel_id(channel: &Channel) -> ChannelId {
    if channel.is_socket() {
        ChannelId::socket(channel.inode())
    } else {
        ChannelId::pipe(channel.inode())
    }
}

impl Descriptors {
    pub fn of(pid: u32) -> io::Result<Self> {
        let open = procfs::descriptors(pid)?;
        Ok(Self { pid, open })
    }

    /// A pipe's two ends share an inode, and only the one for `direction` counts.
    pub fn aliases(&self, channel: ChannelId, direction: Direction) -> Vec<Alias> {
        let on_channel = self.with_target(Target::Channel(channel));
        let described = on_channel.filter_map(|fd| {
            let flags = procfs::descriptor_flags(self.pid, fd).ok()?;
            Some(Alias { fd, flags })
        });
        let goes_that_way = |alias: &Alias| {
            let mode = alias.flags & OFlags::ACCMODE;
            mode == direction.mode() || mode == OFlags::RDWR
        };
        described.filter(goes_that_way).collect()
    }

    /// `main` is the descriptor that the process is known to use, if there is one.
    pub fn uses(
        &self,
        channel: ChannelId,
        direction: Direction,
        main: Option<RawFd>,
    ) -> io::Result<Uses> {
        let mut aliases = self.aliases(channel, direction);
        aliases.sort_by_key(|alias| Some(alias.fd) != main);
        let mut registrations = Vec::new();
        for epoll in self.with_target(Target::Epoll) {
            let entries = procfs::epoll_entries(self.pid, epoll)?.into_iter();
            registrations.extend(entries.filter(|entry| {
                entry.inode == channel.inode() && aliases.iter().any(|alias| alias.fd == entry.fd)
            }));
        }
        Ok(Uses {
            channel,
            direction,
            aliases,
            registrations,
        })
    }

    /// The numbers that the process's next descriptors will get.
    pub fn unused(&self) -> impl Iterator<Item = RawFd> {
        (0..).filter(|fd| self.open.binary_search_by_key(fd, |open| open.0).is_err())
    }

    fn with_target(&self, target: Target) -> impl Iterator<Item = RawFd> {
        let matching = self.open.iter().filter(move |open| open.1 == target);
        matching.map(|open| open.0)
    }
}
