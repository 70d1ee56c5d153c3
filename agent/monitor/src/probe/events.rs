//! What the kernel programs tell us.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use mcpfence_ebpf::types::Event;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::event::{PollFd, PollFlags};

use super::object::take_map;
use crate::sys::Plain;

pub struct Events {
    ring: RingBuf<MapData>,
    log: EbpfLogger<&'static dyn log::Log>,
    /// Writing to this ends a wait early.
    pub bell: Arc<EventFd>,
}

impl Events {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            ring: take_map(ebpf, "EVENTS")?.try_into()?,
            log: EbpfLogger::init(ebpf)?,
            bell: Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?),
        })
    }

    /// The next event, if one comes within `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<Event> {
        self.take().or_else(|| {
            self.log.flush();
            let sources = [self.ring.as_fd(), self.bell.as_fd()];
            let mut fds = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut fds, patience.try_into().ok().as_ref());
            if !fds[1].revents().is_empty() {
                let _ = self.bell.read();
            }
            self.take()
        })
    }

    pub fn to_fd(&self) -> io::Result<OwnedFd> {
        self.ring.as_fd().try_clone_to_owned()
    }

    fn take(&mut self) -> Option<Event> {
        Plain::from_bytes(&self.ring.next()?)
    }
}
