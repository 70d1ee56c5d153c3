//! Accepts a listener's connections as fast as the gate takes them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::notices::Notices;
use crate::poller::Poller;

const PAUSE: Duration = Duration::from_millis(100);

/// `listener` must not block.
pub(crate) fn start(
    listener: OwnedFd,
    notices: Arc<Notices>,
    mut accepted: impl FnMut(OwnedFd) + Send + 'static,
) -> io::Result<Poller> {
    Poller::start("accept", listener, move |listener| {
        if !notices.has_room_within(PAUSE) {
            return;
        }
        match accept(listener) {
            Ok(socket) => accepted(socket),
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                // Out of descriptors, most likely, which trying again at once will not cure.
                std::thread::sleep(PAUSE);
            }
        }
    })
}

pub(crate) fn accept(listener: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
}
