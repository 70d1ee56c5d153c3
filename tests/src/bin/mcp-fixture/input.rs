//! The ways in which servers wait for and read their input.

use std::io::IoSliceMut;
use std::os::fd::{AsRawFd, BorrowedFd};

use mcpfence_tests::fixture::{Options, ReadCall, Wait};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::select::{FdSet, select};
use nix::sys::socket::{MsgFlags, recv, recvmsg};
use nix::sys::uio::readv;

use crate::Result;

/// Registered with epoll, and expected back from it.
const TOKEN: u64 = 0x0123_4567_89ab_cdef;

pub struct Input<'fd> {
    fd: BorrowedFd<'fd>,
    call: ReadCall,
    wait: Wait,
    epoll: Option<Epoll>,
    /// An edge has come, and no read has found the channel empty since.
    draining: bool,
}

impl<'fd> Input<'fd> {
    pub fn new(fd: BorrowedFd<'fd>, options: &Options) -> Result<Self> {
        if options.wait != Wait::Block {
            fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        let watch = |flags| -> Result<_> {
            let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
            epoll.add(fd, EpollEvent::new(flags, TOKEN))?;
            Ok(Some(epoll))
        };
        let epoll = match options.wait {
            Wait::LevelEpoll => watch(EpollFlags::EPOLLIN)?,
            Wait::EdgeEpoll => watch(EpollFlags::EPOLLIN | EpollFlags::EPOLLET)?,
            _ => None,
        };
        Ok(Self {
            fd,
            call: options.read,
            wait: options.wait,
            epoll,
            draining: false,
        })
    }

    /// Returns 0 at the end of the input.
    pub fn read(&mut self, buffer: &mut [u8]) -> nix::Result<usize> {
        loop {
            match self.wait_until_readable() {
                Err(Errno::EINTR) => continue,
                other => other?,
            }
            self.draining = self.wait == Wait::EdgeEpoll;
            match self.read_once(buffer) {
                Err(Errno::EAGAIN) if self.draining => self.draining = false,
                other => return other,
            }
        }
    }

    fn wait_until_readable(&self) -> nix::Result<()> {
        match (self.wait, &self.epoll) {
            (Wait::Poll, _) => {
                let mut fds = [PollFd::new(self.fd, PollFlags::POLLIN)];
                poll(&mut fds, PollTimeout::NONE)?;
            }
            (Wait::Select, _) => {
                let mut fds = FdSet::new();
                fds.insert(self.fd);
                select(None, &mut fds, None, None, None)?;
            }
            (_, Some(epoll)) if !self.draining => {
                let mut events = [EpollEvent::empty()];
                epoll.wait(&mut events, PollTimeout::NONE)?;
                assert_eq!(events[0].data(), TOKEN);
            }
            _ => {}
        }
        Ok(())
    }

    fn read_once(&self, buffer: &mut [u8]) -> nix::Result<usize> {
        let (raw, flags) = (self.fd.as_raw_fd(), MsgFlags::empty());
        match self.call {
            ReadCall::Read => nix::unistd::read(self.fd, buffer),
            ReadCall::Recvfrom => recv(raw, buffer, flags),
            ReadCall::Readv => readv(self.fd, &mut scatter(buffer)),
            ReadCall::Recvmsg => Ok(recvmsg::<()>(raw, &mut scatter(buffer), None, flags)?.bytes),
        }
    }
}

/// The first piece is too short to tell what the message is, or to serve as scratch space.
fn scatter(buffer: &mut [u8]) -> [IoSliceMut<'_>; 2] {
    let (head, tail) = buffer.split_at_mut(buffer.len().min(3));
    [IoSliceMut::new(head), IoSliceMut::new(tail)]
}
