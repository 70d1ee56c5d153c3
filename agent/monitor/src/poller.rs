//! A thread that works whenever a descriptor has something to read.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::JoinHandle;

use mcpfence_link::thread::spawn_vital;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustix::event::{PollFd, PollFlags};

/// Dropping it stops the thread, which drops the source.
pub(crate) struct Poller {
    stop: Arc<EventFd>,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    pub fn start<Source: AsFd + Send + 'static>(
        name: &str,
        mut source: Source,
        mut work: impl FnMut(&mut Source) + Send + 'static,
    ) -> io::Result<Self> {
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let stopped = stop.clone();
        let thread = spawn_vital(name, move || {
            while wait_until_readable(&source, &stopped) {
                work(&mut source);
            }
        })?;
        Ok(Self {
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        let _ = self.stop.write(1);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

/// Returns false once it is time to stop.
fn wait_until_readable(source: &impl AsFd, stop: &EventFd) -> bool {
    let sources = [source.as_fd(), stop.as_fd()];
    let mut fds = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let _ = rustix::event::poll(&mut fds, None);
    fds[1].revents().is_empty()
}
