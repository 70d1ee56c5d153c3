//! One session's four descriptors. Each direction closes by itself.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use mcpfence_core::identity::SessionInfo;
use mcpfence_link::ipc::is_readable_within;
use mcpfence_link::session::Toward;
use rustix::io::Errno;

use super::channel::WatchedChannel;
use super::flow::SessionFlow;
use super::store::StoreSlot;
use mcpfence_link::channel::{Channel, Direction};

/// Replies that may wait for a client before we stop reading its requests.
const MAX_WAITING_REPLIES: usize = 256 << 10;
const FIRST_LINE_READ: usize = 64 << 10;

/// Each is `None` once it has closed.
#[derive(Default)]
pub(super) struct Directions {
    pub to_server: Option<ChannelPair>,
    pub to_client: Option<ChannelPair>,
}

impl Directions {
    pub fn get(&self, direction: Toward) -> &Option<ChannelPair> {
        match direction {
            Toward::Server => &self.to_server,
            Toward::Client => &self.to_client,
        }
    }

    pub fn get_mut(&mut self, direction: Toward) -> &mut Option<ChannelPair> {
        match direction {
            Toward::Server => &mut self.to_server,
            Toward::Client => &mut self.to_client,
        }
    }

    pub fn open(&self) -> impl Iterator<Item = &ChannelPair> {
        self.to_server.iter().chain(&self.to_client)
    }

    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.open()
            .flat_map(|pair| [pair.source.as_fd(), pair.sink.as_fd()])
            .collect()
    }

    pub fn open_mut(&mut self) -> impl Iterator<Item = &mut ChannelPair> {
        self.to_server.iter_mut().chain(&mut self.to_client)
    }
}

/// One direction of a session.
pub struct ChannelPair {
    pub(super) source: WatchedChannel,
    pub(super) sink: WatchedChannel,
    /// The source has ended, and the direction closes once its bytes are written.
    pub(super) draining: bool,
    /// How much of this direction's outbox is written already.
    sent: usize,
}

impl ChannelPair {
    pub fn new(source: OwnedFd, sink: OwnedFd) -> Option<Self> {
        Some(Self {
            source: Channel::from_monitor(source, Direction::Read).ok()?.into(),
            sink: Channel::from_monitor(sink, Direction::Write).ok()?.into(),
            draining: false,
            sent: 0,
        })
    }

    /// Writes what it can, and returns whether the direction stays open.
    fn flush(&mut self, bytes: &mut Vec<u8>, may_end: bool) -> bool {
        if let Some(unsent @ [_, ..]) = bytes.get(self.sent..) {
            match self.sink.write(unsent) {
                Ok(count) => self.sent += count,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => return false,
            }
        }
        // Moving the rest after every write would take quadratic time.
        if self.sent * 2 >= bytes.len() {
            self.forget_sent(bytes);
        }
        !(may_end && self.draining && bytes.is_empty())
    }

    fn forget_sent(&mut self, bytes: &mut Vec<u8>) {
        bytes.drain(..std::mem::take(&mut self.sent).min(bytes.len()));
    }
}

pub struct RelayedSession {
    pub info: SessionInfo,
    /// The server's end of the channel that we feed.
    pub server_input: u64,
    /// One socket serves both directions, so closing a descriptor ends neither.
    pub(super) duplex: bool,
    pub(super) directions: Directions,
    /// The end of the input waits until the replies have gone out. A server exits at that end, and
    /// Podman drops whatever reaches it after a container's exit.
    pub(super) delays_end: bool,
    /// `None` while a worker has it.
    pub(super) flow: Option<Box<SessionFlow>>,
    pub(super) slot: StoreSlot,
}

impl RelayedSession {
    pub fn new(
        slot: StoreSlot,
        info: SessionInfo,
        server_input: u64,
        to_server: ChannelPair,
        to_client: ChannelPair,
        flow: SessionFlow,
    ) -> Self {
        Self {
            delays_end: info.attachment.is_some(),
            info,
            server_input,
            duplex: to_server.source.is_socket()
                && to_server.source.inode() == to_client.sink.inode(),
            directions: Directions {
                to_server: Some(to_server),
                to_client: Some(to_client),
            },
            flow: Some(Box::new(flow)),
            slot,
        }
    }

    /// Reads on until a trial has its first line, so that the process has something to read when
    /// it is continued. Returns false if the line has not ended within `patience`.
    pub fn read_first_line(&mut self, patience: Duration) -> bool {
        let (Some(to_server), Some(flow)) = (&self.directions.to_server, &mut self.flow) else {
            return true;
        };
        let deadline = Instant::now() + patience;
        let mut buffer = Vec::new();
        while flow.has_unsorted_line() && flow.out.to_server.is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || !is_readable_within(&*to_server.source, left) {
                return false;
            }
            self.slot.mark_busy();
            buffer.resize(FIRST_LINE_READ, 0);
            match to_server.source.read(&mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => flow.client_sent(&buffer[..result.unwrap_or(0)]),
            }
        }
        true
    }

    /// Puts what was allowed into the server's new channel, or else `filler`.
    pub fn fill(&mut self, filler: &[u8]) {
        if let (Some(to_server), Some(flow)) = (&mut self.directions.to_server, &mut self.flow) {
            if flow.out.to_server.is_empty() {
                flow.out.to_server.extend_from_slice(filler);
            }
            to_server.flush(&mut flow.out.to_server, true);
            to_server.forget_sent(&mut flow.out.to_server);
        }
    }

    /// Ends a session that was never carried, or that both sides have left.
    pub fn end(mut self) {
        if let Some(flow) = self.flow.take() {
            flow.end();
        }
    }

    /// Stops judging the session.
    pub fn into_copied(mut self) -> Self {
        self.flow = self.flow.map(|flow| Box::new(flow.into_copy()));
        self
    }

    pub(super) fn uid(&self) -> Option<u32> {
        self.info.caller.uid
    }

    pub(super) fn flush(&mut self) {
        // The end of the input must come after a call that is kept back, so it is read again.
        if let (Some(to_server), Some(flow)) = (&mut self.directions.to_server, &self.flow) {
            to_server.draining &= !flow.awaits_answer();
        }
        for direction in [Toward::Client, Toward::Server] {
            let may_end = direction == Toward::Client || !self.is_delaying_end();
            let Some(bytes) = self.flow.as_mut().map(|flow| outbox(flow, direction)) else {
                return;
            };
            match self.directions.get_mut(direction) {
                Some(pair) => {
                    if !pair.flush(bytes, may_end) {
                        self.close(direction);
                    }
                }
                None => bytes.clear(),
            }
        }
    }

    pub(super) fn is_delaying_end(&self) -> bool {
        self.delays_end
            && self
                .directions
                .to_server
                .as_ref()
                .is_some_and(|it| it.draining)
            && self.directions.to_client.is_some()
            && self.flow.as_ref().is_some_and(|flow| flow.may_owe_reply())
    }

    /// Leaves in the outboxes only what is still to be written.
    pub(super) fn forget_sent(&mut self) {
        for direction in Toward::BOTH {
            if let (Some(pair), Some(flow)) = (self.directions.get_mut(direction), &mut self.flow) {
                pair.forget_sent(outbox(flow, direction));
            }
        }
    }

    /// Back-pressure: a side is read only once its last bytes have been taken.
    pub(super) fn wants_to_read(&self, direction: Toward) -> bool {
        let (Some(pair), Some(flow)) = (self.directions.get(direction), &self.flow) else {
            return false;
        };
        let queued = flow.session().map_or(0, |session| session.queued());
        let takes_requests =
            !flow.awaits_answer() && queued + flow.out.to_client.len() < MAX_WAITING_REPLIES;
        !pair.draining
            && !self.wants_to_write(direction)
            && (direction == Toward::Client || takes_requests)
    }

    pub(super) fn wants_to_write(&self, direction: Toward) -> bool {
        self.flow.as_ref().is_some_and(|flow| match direction {
            Toward::Server => !flow.out.to_server.is_empty(),
            Toward::Client => !flow.out.to_client.is_empty(),
        })
    }

    pub(super) fn close(&mut self, direction: Toward) {
        let Some(pair) = self.directions.get_mut(direction).take() else {
            return;
        };
        // Wrappers share the client's sockets, so those are shut down only if the server did so.
        if direction == Toward::Server {
            pair.sink.shut_down();
        } else {
            if pair.draining && !pair.source.is_hung_up() {
                pair.sink.shut_down();
            }
            pair.source.shut_down();
        }
        if let Some(flow) = &mut self.flow {
            outbox(flow, direction).clear();
        }
        if !self.duplex {
            self.slot.close(direction);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.directions.open().next().is_none()
    }
}

fn outbox(flow: &mut SessionFlow, direction: Toward) -> &mut Vec<u8> {
    match direction {
        Toward::Server => &mut flow.out.to_server,
        Toward::Client => &mut flow.out.to_client,
    }
}
