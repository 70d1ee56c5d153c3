//! A steady stream of calls on a governed session, from a thread of its own.

use std::panic;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::peers::Call;
use crate::session::{Reply, Session};

/// More than a pipe holds, so that the daemon is often caught with half a message.
pub const LARGE: usize = 100_000;
pub const SMALL: usize = 100;

pub struct Load {
    stop: Sender<()>,
    thread: JoinHandle<Option<Session>>,
    server: u32,
}

impl Load {
    /// Repeats a burst of an allowed call of `size` bytes, a forbidden call and another allowed one.
    pub fn start(session: Session, size: usize) -> Self {
        Self::around(("forbidden", Reply::Denied), session, size)
    }

    /// For a session that is governed only part of the time.
    pub fn of_allowed_calls(session: Session, size: usize) -> Self {
        Self::around(("echo", Reply::Allowed), session, size)
    }

    fn around((tool, reply): (&'static str, Reply), mut session: Session, size: usize) -> Self {
        let (stop, stopped) = mpsc::channel();
        let server = session.server;
        let thread = thread::spawn(move || {
            // The emulator has little time to spare, and the daemon needs it to start.
            let pause = Duration::from_millis(50);
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let first = Call {
                    size,
                    ..Call::new("echo")
                };
                let calls = [first, Call::new(tool), Call::new("echo")];
                let replies = session.exchange(&calls)?;
                assert_eq!(replies, [Reply::Allowed, reply, Reply::Allowed]);
            }
            Some(session)
        });
        Self {
            stop,
            thread,
            server,
        }
    }

    pub fn server(&self) -> u32 {
        self.server
    }

    /// Waits for the burst under way. Gives the session back, unless it has closed.
    pub fn finish(self) -> Option<Session> {
        drop(self.stop);
        self.thread
            .join()
            .unwrap_or_else(|failure| panic::resume_unwind(failure))
    }
}
