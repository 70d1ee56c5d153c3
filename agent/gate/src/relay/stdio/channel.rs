//! A channel and its place in the relay's epoll set.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::epoll::{self, EventData, EventFlags};

use mcpfence_link::channel::Channel;

pub struct WatchedChannel {
    channel: Channel,
    registered: Option<(Arc<OwnedFd>, EventFlags)>,
}

impl WatchedChannel {
    /// Hang-ups are reported even with no events asked for.
    pub fn watch(
        &mut self,
        set: &Arc<OwnedFd>,
        token: u64,
        events: EventFlags,
    ) -> rustix::io::Result<()> {
        let data = EventData::new_u64(token);
        match &self.registered {
            Some((_, current)) if *current == events => return Ok(()),
            Some(_) => epoll::modify(set, &self.channel, data, events)?,
            None => epoll::add(set, &self.channel, data, events)?,
        }
        self.registered = Some((set.clone(), events));
        Ok(())
    }

    pub fn mute(&mut self) {
        if let Some((set, _)) = self.registered.take() {
            let _ = epoll::delete(set, &self.channel);
        }
    }
}

/// Closing is not enough, since others keep the same file open.
impl Drop for WatchedChannel {
    fn drop(&mut self) {
        self.mute();
    }
}

impl From<Channel> for WatchedChannel {
    fn from(channel: Channel) -> Self {
        Self {
            channel,
            registered: None,
        }
    }
}

impl Deref for WatchedChannel {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}
