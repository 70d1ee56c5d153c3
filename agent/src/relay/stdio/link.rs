//! One session's four descriptors. Each direction closes by itself.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use mcpfence_core::identity::SessionInfo;
use mcpfence_ebpf::types::ChannelId;
use rustix::event::PollFlags;
use rustix::io::Errno;

use super::flow::Flow;
use super::port::Port;
use super::store::Seat;
use crate::sys::channel::{Channel, wait_for};

/// The lane from the client to the server.
pub(super) const UP: usize = 0;
pub(super) const DOWN: usize = 1;

/// Replies that may wait for a client before we stop reading its requests.
const MAX_WAITING_REPLIES: usize = 256 << 10;
const FIRST_LINE_READ: usize = 64 << 10;

/// One direction of a session.
pub struct Lane {
    pub(super) source: Port,
    pub(super) sink: Port,
    /// The source has ended, and the lane closes once its bytes are written.
    pub(super) draining: bool,
    /// How much of this direction's outbox is written already.
    sent: usize,
}

impl Lane {
    pub fn new(source: Channel, sink: Channel) -> Self {
        Self {
            source: source.into(),
            sink: sink.into(),
            draining: false,
            sent: 0,
        }
    }

    /// Writes what it can, and returns whether the lane stays open.
    fn flush(&mut self, bytes: &mut Vec<u8>) -> bool {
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
        !(self.draining && bytes.is_empty())
    }

    fn forget_sent(&mut self, bytes: &mut Vec<u8>) {
        bytes.drain(..std::mem::take(&mut self.sent).min(bytes.len()));
    }
}

pub struct Link {
    pub info: SessionInfo,
    /// The server's end of the channel that we feed.
    pub server_input: ChannelId,
    /// Dropped when the session ends.
    pub attachment: Option<Box<dyn Send>>,
    /// One socket serves both directions, so closing a descriptor ends neither.
    pub(super) duplex: bool,
    pub(super) lanes: [Option<Lane>; 2],
    /// `None` while a worker has it.
    pub(super) flow: Option<Box<Flow>>,
    pub(super) seat: Seat,
}

impl Link {
    pub fn new(
        seat: Seat,
        info: SessionInfo,
        server_input: ChannelId,
        [up, down]: [Lane; 2],
        flow: Flow,
    ) -> Self {
        Self {
            info,
            server_input,
            attachment: None,
            duplex: up.source.id() == down.sink.id(),
            lanes: [Some(up), Some(down)],
            flow: Some(Box::new(flow)),
            seat,
        }
    }

    /// Reads on until a trial has its first line, so that the process has something to read when
    /// it is continued. Returns false if the line has not ended within `patience`.
    pub fn read_first_line(&mut self, patience: Duration) -> bool {
        let (Some(up), Some(flow)) = (&self.lanes[UP], &mut self.flow) else {
            return true;
        };
        let deadline = Instant::now() + patience;
        let mut buffer = Vec::new();
        while flow.has_unsorted_line() && flow.out.to_server.is_empty() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || wait_for(up.source.as_fd(), PollFlags::IN, left).is_empty() {
                return false;
            }
            self.seat.mark_busy();
            buffer.resize(FIRST_LINE_READ, 0);
            match up.source.read(&mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                result => flow.client_sent(&buffer[..result.unwrap_or(0)]),
            }
        }
        true
    }

    /// Puts what was allowed into the server's new channel, or else `filler`.
    pub fn fill(&mut self, filler: &[u8]) {
        if let (Some(up), Some(flow)) = (&mut self.lanes[UP], &mut self.flow) {
            if flow.out.to_server.is_empty() {
                flow.out.to_server.extend_from_slice(filler);
            }
            up.flush(&mut flow.out.to_server);
            up.forget_sent(&mut flow.out.to_server);
        }
    }

    /// Ends a session that was never carried, or that both sides have left.
    pub fn end(mut self) {
        self.flow.take().into_iter().for_each(|flow| flow.end());
    }

    pub(super) fn uid(&self) -> Option<u32> {
        self.info.caller.uid
    }

    pub(super) fn flush(&mut self) {
        // The end of the input must come after a call that is kept back, so it is read again.
        if let (Some(up), Some(flow)) = (&mut self.lanes[UP], &self.flow) {
            up.draining &= !flow.awaits_answer();
        }
        for direction in [UP, DOWN] {
            let Some(bytes) = self.flow.as_mut().map(|flow| outbox(flow, direction)) else {
                return;
            };
            match &mut self.lanes[direction] {
                Some(lane) => {
                    if !lane.flush(bytes) {
                        self.close(direction);
                    }
                }
                None => bytes.clear(),
            }
        }
    }

    /// Leaves in the outboxes only what is still to be written.
    pub(super) fn forget_sent(&mut self) {
        for (direction, lane) in self.lanes.iter_mut().enumerate() {
            if let (Some(lane), Some(flow)) = (lane, &mut self.flow) {
                lane.forget_sent(outbox(flow, direction));
            }
        }
    }

    /// Back-pressure: a side is read only once its last bytes have been taken.
    pub(super) fn wants_to_read(&self, direction: usize) -> bool {
        let (Some(lane), Some(flow)) = (&self.lanes[direction], &self.flow) else {
            return false;
        };
        let queued = flow.session().map_or(0, |session| session.queued());
        let takes_requests =
            !flow.awaits_answer() && queued + flow.out.to_client.len() < MAX_WAITING_REPLIES;
        !lane.draining && !self.wants_to_write(direction) && (direction == DOWN || takes_requests)
    }

    pub(super) fn wants_to_write(&self, direction: usize) -> bool {
        self.flow.as_ref().is_some_and(|flow| match direction {
            UP => !flow.out.to_server.is_empty(),
            _ => !flow.out.to_client.is_empty(),
        })
    }

    pub(super) fn close(&mut self, direction: usize) {
        let Some(lane) = self.lanes[direction].take() else {
            return;
        };
        // Wrappers share the client's sockets, so those are shut down only if the server did so.
        if direction == UP {
            lane.sink.shut_down();
        } else {
            if lane.draining && !lane.source.is_hung_up() {
                lane.sink.shut_down();
            }
            lane.source.shut_down();
        }
        if let Some(flow) = &mut self.flow {
            outbox(flow, direction).clear();
        }
        if !self.duplex {
            self.seat.unstore(direction);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.lanes.iter().all(Option::is_none)
    }
}

fn outbox(flow: &mut Flow, direction: usize) -> &mut Vec<u8> {
    match direction {
        UP => &mut flow.out.to_server,
        _ => &mut flow.out.to_client,
    }
}
