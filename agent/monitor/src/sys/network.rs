//! Network namespaces. The kernel programs know each by the low half of its cookie.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{procfs, tcp};

pub fn own() -> io::Result<u32> {
    Ok(tcp::namespace_cookie()? as u32)
}

pub fn of_socket(socket: &impl AsFd) -> io::Result<u32> {
    Ok(tcp::namespace_cookie_of(socket)? as u32)
}

/// Sockets stay in the network namespace in which they were made.
pub fn within<T>(namespace: BorrowedFd<'_>, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let network = Some(LinkNameSpaceType::Network);
    let ours = File::open("/proc/thread-self/ns/net")?;
    move_into_link_name_space(namespace, network)?;
    let made = make();
    move_into_link_name_space(ours.as_fd(), network)?;
    made
}

/// It lives on while this does.
pub struct Namespace {
    pub id: u32,
    /// Its process is in another user namespace, so any user could have made it.
    pub is_unprivileged: bool,
    file: OwnedFd,
    /// Entering one takes `CAP_SYS_ADMIN`, which our own must not need.
    pub is_own: bool,
}

impl Namespace {
    pub fn own() -> io::Result<Self> {
        Ok(Self {
            id: own()?,
            is_unprivileged: false,
            file: File::open("/proc/thread-self/ns/net")?.into(),
            is_own: true,
        })
    }

    /// Ours, and then each other one that one of these processes is in.
    pub fn of_processes(pids: impl IntoIterator<Item = u32>) -> impl Iterator<Item = Self> {
        let ours = Self::own().ok();
        let mut seen: HashSet<_> = ours.iter().filter_map(Self::inode).collect();
        let others = pids.into_iter().filter_map(move |pid| {
            let file = File::open(format!("/proc/{pid}/ns/net")).ok()?;
            if !seen.insert(file.metadata().ok()?.ino()) {
                return None;
            }
            Some(Self {
                id: within(file.as_fd(), own).ok()?,
                is_unprivileged: !procfs::shares_namespace(pid, "user"),
                file: file.into(),
                is_own: false,
            })
        });
        ours.into_iter().chain(others)
    }

    pub fn enter<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.is_own {
            make()
        } else {
            within(self.file.as_fd(), make)
        }
    }

    fn inode(&self) -> Option<u64> {
        Some(rustix::fs::fstat(&self.file).ok()?.st_ino)
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
