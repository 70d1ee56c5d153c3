//! One end of an anonymous pipe or an unnamed Unix socket pair, checked to be just that.
//!
//! The open file is shared with other processes, whose flags we neither trust nor change. So a
//! pipe is opened afresh, and a socket is used with `MSG_DONTWAIT`.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::fs::{FileType, Mode, OFlags};
use rustix::net::{self, RecvFlags, SendFlags, Shutdown, SocketType};
use rustix::pipe::{self, PipeFlags, SpliceFlags};

use crate::ipc::wait_for;

const PIPEFS_MAGIC: u64 = 0x5049_5045;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    /// The access mode of a pipe's end.
    pub fn mode(self) -> OFlags {
        match self {
            Self::Read => OFlags::RDONLY,
            Self::Write => OFlags::WRONLY,
        }
    }
}

/// Root must not use this descriptor on a user's behalf: the other end may trust whoever writes.
#[derive(Debug, thiserror::Error)]
#[error("a descriptor is not an anonymous pipe or an unnamed Unix socket pair")]
pub struct UnsafeChannel;

#[derive(Debug)]
pub struct Channel {
    fd: OwnedFd,
    inode: u64,
    is_socket: bool,
    direction: Direction,
}

impl Channel {
    /// Checks a descriptor that came from another program. Opening a pipe afresh takes root.
    /// The error holds an [`UnsafeChannel`] if that is the cause.
    pub fn new(shared: OwnedFd, direction: Direction) -> io::Result<Self> {
        let own = match FileType::from_raw_mode(rustix::fs::fstat(&shared)?.st_mode) {
            FileType::Fifo if is_anonymous_pipe(&shared, direction)? => {
                let path = format!("/proc/self/fd/{}", shared.as_raw_fd());
                let flags = direction.mode() | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::open(path, flags, Mode::empty())?
            }
            FileType::Socket => unnamed_socket(shared)?,
            _ => return Err(io::Error::other(UnsafeChannel)),
        };
        Self::from_monitor(own, direction)
    }

    /// For a descriptor that has been through [`Self::new`].
    pub fn from_monitor(fd: OwnedFd, direction: Direction) -> io::Result<Self> {
        let stat = rustix::fs::fstat(&fd)?;
        Ok(Self {
            fd,
            inode: stat.st_ino,
            is_socket: FileType::from_raw_mode(stat.st_mode).is_socket(),
            direction,
        })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    pub fn is_socket(&self) -> bool {
        self.is_socket
    }

    /// Never blocks.
    pub fn read(&self, buffer: &mut [u8]) -> rustix::io::Result<usize> {
        if self.is_socket {
            net::recv(&self.fd, buffer, RecvFlags::DONTWAIT).map(|(count, _)| count)
        } else {
            rustix::io::read(&self.fd, buffer)
        }
    }

    /// Never blocks.
    pub fn write(&self, bytes: &[u8]) -> rustix::io::Result<usize> {
        if self.is_socket {
            net::send(&self.fd, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        } else {
            rustix::io::write(&self.fd, bytes)
        }
    }

    /// Reads without taking anything out.
    pub fn peek(&self, buffer: &mut [u8]) -> rustix::io::Result<usize> {
        if self.is_socket {
            let flags = RecvFlags::DONTWAIT | RecvFlags::PEEK;
            return net::recv(&self.fd, buffer, flags).map(|(count, _)| count);
        }
        let (copy, inlet) = pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        match pipe::tee(&self.fd, &inlet, buffer.len(), SpliceFlags::NONBLOCK)? {
            0 => Ok(0),
            _ => rustix::io::read(&copy, buffer),
        }
    }

    /// Whether the writer is done, even if bytes are left to read.
    pub fn has_ended(&self) -> bool {
        !wait_for(self.as_fd(), PollFlags::RDHUP, Duration::ZERO).is_empty()
    }

    /// Whether the other end is closed altogether, and not just shut down one way.
    pub fn is_hung_up(&self) -> bool {
        !wait_for(self.as_fd(), PollFlags::empty(), Duration::ZERO).is_empty()
    }

    /// Ends our direction of a socket, for everyone who shares it.
    pub fn shut_down(&self) {
        let how = match self.direction {
            Direction::Read => Shutdown::Read,
            Direction::Write => Shutdown::Write,
        };
        if self.is_socket {
            let _ = net::shutdown(&self.fd, how);
        }
    }

    /// The process that made a socket pair.
    pub fn maker(&self) -> Option<u32> {
        let credentials = net::sockopt::socket_peercred(&self.fd).ok()?;
        Some(credentials.pid.as_raw_nonzero().get().unsigned_abs())
    }

    /// Makes a pipe as large as another, if the kernel agrees.
    pub fn size_like(&self, other: &Self) {
        if let Ok(size) = pipe::fcntl_getpipe_size(&other.fd) {
            let _ = pipe::fcntl_setpipe_size(&self.fd, size);
        }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn is_anonymous_pipe(fd: &OwnedFd, direction: Direction) -> io::Result<bool> {
    // An O_PATH descriptor looks read-only, yet gives no right to read.
    let mode = rustix::fs::fcntl_getfl(fd)? & (OFlags::ACCMODE | OFlags::PATH);
    Ok(mode == direction.mode() && rustix::fs::fstatfs(fd)?.f_type as u64 == PIPEFS_MAGIC)
}

fn unnamed_socket(fd: OwnedFd) -> io::Result<OwnedFd> {
    let is_stream = net::sockopt::socket_type(&fd) == Ok(SocketType::STREAM);
    let is_unix = net::sockopt::socket_domain(&fd) == Ok(net::AddressFamily::UNIX);
    let socket = UnixStream::from(fd);
    let names = [socket.local_addr(), socket.peer_addr()];
    let is_unnamed = names
        .iter()
        .all(|name| name.as_ref().is_ok_and(SocketAddr::is_unnamed));
    if is_stream && is_unix && is_unnamed {
        Ok(socket.into())
    } else {
        Err(io::Error::other(UnsafeChannel))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::{UnixDatagram, UnixListener};

    use super::*;

    fn is_refused(fd: impl Into<OwnedFd>, direction: Direction) -> bool {
        let error = Channel::new(fd.into(), direction).unwrap_err();
        error.downcast::<UnsafeChannel>().is_ok()
    }

    #[test]
    fn only_anonymous_channels_of_the_right_mode_are_taken() {
        let dir = tempfile::tempdir().unwrap();
        let socket = dir.path().join("socket");
        let fifo = dir.path().join("fifo");
        let listener = UnixListener::bind(&socket).unwrap();
        let client = UnixStream::connect(&socket).unwrap();
        assert!(is_refused(client, Direction::Write));
        assert!(is_refused(listener.accept().unwrap().0, Direction::Write));
        let datagrams = UnixDatagram::pair().unwrap();
        assert!(is_refused(datagrams.0, Direction::Write));
        assert!(is_refused(tempfile::tempfile().unwrap(), Direction::Write));

        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, Mode::RWXU).unwrap();
        let named = rustix::fs::open(&fifo, OFlags::NONBLOCK, Mode::empty()).unwrap();
        assert!(is_refused(named, Direction::Read));

        let (reader, writer) = io::pipe().unwrap();
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        let handle = rustix::fs::open(path, OFlags::PATH, Mode::empty()).unwrap();
        assert!(is_refused(handle, Direction::Read));
        assert!(is_refused(reader, Direction::Write));
        assert!(is_refused(writer, Direction::Read));
    }

    #[test]
    fn peeking_takes_nothing_and_changes_no_shared_flag() {
        let pipe = io::pipe().unwrap();
        let sockets = UnixStream::pair().unwrap();
        let pairs: [(OwnedFd, OwnedFd); 2] = [
            (pipe.0.into(), pipe.1.into()),
            (sockets.0.into(), sockets.1.into()),
        ];
        for (shared, writer) in pairs {
            let channel = Channel::new(shared.try_clone().unwrap(), Direction::Read).unwrap();
            let mut buffer = [0; 8];
            assert_eq!(channel.read(&mut buffer), Err(rustix::io::Errno::AGAIN));
            rustix::io::write(&writer, b"abc").unwrap();
            assert_eq!(channel.peek(&mut buffer), Ok(3));
            assert_eq!(channel.read(&mut buffer), Ok(3));
            let flags = rustix::fs::fcntl_getfl(&shared).unwrap();
            assert!(!flags.contains(OFlags::NONBLOCK));
        }
    }
}
