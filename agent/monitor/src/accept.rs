//! A thread that accepts a listener's connections as fast as the gate takes them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use mcpfence_link::ipc::is_readable_within;
use mcpfence_link::thread::spawn_vital;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::SocketFlags;

use crate::notices::Notices;

const PAUSE: Duration = Duration::from_millis(100);

/// Stops when dropped.
pub(crate) struct Acceptor {
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Acceptor {
    /// `listener` must not block.
    pub fn start(
        listener: OwnedFd,
        notices: Arc<Notices>,
        mut accepted: impl FnMut(OwnedFd) + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let stopped = stop.clone();
        let thread = spawn_vital("accept", move || {
            while wait_for_connection(&listener, &stopped) {
                if !notices.has_room_within(PAUSE) {
                    continue;
                }
                match accept(&listener) {
                    Ok(socket) => accepted(socket),
                    Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
                    Err(error) => {
                        tracing::warn!("cannot accept a connection: {error}");
                        // Out of descriptors, most likely, which trying again at once will not cure.
                        is_readable_within(&*stopped, PAUSE);
                    }
                }
            }
        })?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        let _ = self.stop.write(1);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

pub(crate) fn accept(listener: &OwnedFd) -> rustix::io::Result<OwnedFd> {
    rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
}

/// Returns false once it is time to stop.
fn wait_for_connection(listener: &OwnedFd, stop: &EventFd) -> bool {
    let sources = [listener.as_fd(), stop.as_fd()];
    let mut fds = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let _ = rustix::event::poll(&mut fds, None);
    fds[1].revents().is_empty()
}
