//! Reading a stream line by line, within the deadline.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use serde_json::Value;

use crate::wait::{DEADLINE, give_up};

pub struct Lines {
    source: File,
    buffer: Vec<u8>,
    /// How much of the buffer is known to hold no line break.
    searched: usize,
}

impl Lines {
    pub fn new(source: impl Into<OwnedFd>) -> Self {
        Self {
            source: source.into().into(),
            buffer: Vec::new(),
            searched: 0,
        }
    }

    /// The next line with its ending, or `None` at the end of the stream.
    #[track_caller]
    pub fn line(&mut self) -> Option<Vec<u8>> {
        loop {
            let mut unsearched = &self.buffer[self.searched..];
            self.searched += std::io::BufRead::skip_until(&mut unsearched, b'\n').unwrap();
            if self.buffer[..self.searched].ends_with(b"\n") || !self.fill() {
                let rest = self.buffer.split_off(std::mem::take(&mut self.searched));
                let line = std::mem::replace(&mut self.buffer, rest);
                return (!line.is_empty()).then_some(line);
            }
        }
    }

    /// The next line, which must be JSON.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        crate::message::parse(&self.line().expect("the stream ended"))
    }

    /// Everything up to the end of the stream.
    #[track_caller]
    pub fn rest(&mut self) -> Vec<u8> {
        while self.fill() {}
        self.searched = 0;
        std::mem::take(&mut self.buffer)
    }

    /// Whether bytes, or the end of the stream, arrive within `patience`.
    pub fn has_data(&self, patience: Duration) -> bool {
        !self.buffer.is_empty() || is_ready(self.source.as_fd(), PollFlags::POLLIN, patience)
    }

    /// Returns false at the end of the stream.
    #[track_caller]
    fn fill(&mut self) -> bool {
        if !is_ready(self.source.as_fd(), PollFlags::POLLIN, DEADLINE) {
            give_up("something to read");
        }
        let mut chunk = [0; 65536];
        match self.source.read(&mut chunk) {
            Ok(count) => {
                self.buffer.extend_from_slice(&chunk[..count]);
                count > 0
            }
            // A terminal ends with EIO, and a socket closed with unread bytes with a reset.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EIO | libc::ECONNRESET)) => {
                false
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => true,
            Err(error) => panic!("cannot read: {error}"),
        }
    }
}

pub(crate) fn is_ready(fd: BorrowedFd<'_>, event: PollFlags, patience: Duration) -> bool {
    let timeout = PollTimeout::try_from(patience).unwrap();
    poll(&mut [PollFd::new(fd, event)], timeout).unwrap() > 0
}
