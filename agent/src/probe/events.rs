//! What the kernel programs tell us.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{MapData, RingBuf};
use aya_log::EbpfLogger;
use mcpfence_ebpf::types::Event;
use rustix::event::PollFlags;

use crate::sys::Plain;
use crate::sys::channel::wait_for;

pub struct Events {
    ring: RingBuf<MapData>,
    log: EbpfLogger<&'static dyn log::Log>,
}

impl Events {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            ring: super::take_map(ebpf, "EVENTS")?.try_into()?,
            log: EbpfLogger::init(ebpf)?,
        })
    }

    /// The next event, if one comes within `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<Event> {
        self.take().or_else(|| {
            self.log.flush();
            wait_for(self.ring.as_fd(), PollFlags::IN, patience);
            self.take()
        })
    }

    fn take(&mut self) -> Option<Event> {
        Plain::from_bytes(&self.ring.next()?)
    }
}
