//! A session in its carrier: the memory that it holds, and the events that it waits for.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use mcpfence_link::session::Toward;
use rustix::event::epoll::EventFlags;

use super::session::{Directions, RelayedSession};
use crate::relay::budget::{MemoryCharge, MemoryGrant};

const MAX_END_DELAYS: u8 = 10;

/// Which descriptor an event is about.
#[derive(Clone, Copy)]
pub(super) struct Token {
    pub slot: usize,
    pub direction: Toward,
    pub is_sink: bool,
}

impl Token {
    pub fn encode(slot: usize, direction: Toward, is_sink: bool) -> u64 {
        (slot << 2 | usize::from(direction == Toward::Client) << 1 | usize::from(is_sink)) as u64
    }

    pub fn decode(token: u64) -> Self {
        Self {
            slot: (token >> 2) as usize,
            direction: if token & 2 == 0 {
                Toward::Server
            } else {
                Toward::Client
            },
            is_sink: token & 1 == 1,
        }
    }
}

pub(super) struct CarriedSession {
    pub session: Box<RelayedSession>,
    pub request_memory: MemoryCharge,
    pub reply_memory: MemoryCharge,
    pub awaits_silence: bool,
    /// How often a silence did not count, because the process had work to do.
    pub extensions: u8,
    /// How many silences the end of the input has waited for.
    pub end_delays: u8,
    pub is_list_review_due: bool,
}

impl CarriedSession {
    pub fn memory(&mut self, direction: Toward) -> &mut MemoryCharge {
        match direction {
            Toward::Server => &mut self.request_memory,
            Toward::Client => &mut self.reply_memory,
        }
    }

    pub fn wants_to_read(&mut self, direction: Toward) -> bool {
        self.session.wants_to_read(direction) && self.memory(direction).is_granted()
    }

    /// After a silence, stops delaying the end of the input unless a reply is likely to come.
    pub fn count_delay_of_end(&mut self) {
        let session = &mut *self.session;
        if !session.is_delaying_end() {
            return;
        }
        self.end_delays += 1;
        let server = session.info.server_process;
        let is_due = session.flow.as_ref().is_some_and(|it| it.awaits_reply())
            || server.is_some_and(|server| session.slot.is_working(server));
        session.delays_end = is_due && self.end_delays < MAX_END_DELAYS;
    }

    /// Counts what the session holds. Returns whether the client's unfinished line must be given up.
    pub fn count_memory(&mut self, memory_per_user: usize) -> bool {
        let Some(flow) = &mut self.session.flow else {
            return false;
        };
        let reply = flow.memory_use(Toward::Client);
        if self.reply_memory.update(reply) == MemoryGrant::Refused && reply.has_large_message() {
            let id = &self.session.info.id;
            if flow.drop_reply_copy() {
                tracing::warn!("a reply in session {id} passes unread: its user holds too much");
            } else {
                tracing::warn!("closing session {id}: its user holds too much");
                self.session.directions = Directions::default();
            }
        }
        let request = flow.memory_use(Toward::Server);
        let is_refused = self.request_memory.update(request) == MemoryGrant::Refused;
        (is_refused && request.has_large_message() || request.message > memory_per_user)
            && !flow.awaits_answer()
    }

    /// Sets what the session waits for next.
    pub fn watch(&mut self, set: &Arc<OwnedFd>, slot: usize) -> rustix::io::Result<()> {
        for direction in Toward::BOTH {
            let reads = self.wants_to_read(direction);
            let mut writes = EventFlags::empty();
            writes.set(EventFlags::OUT, self.session.wants_to_write(direction));
            let Some(pair) = self.session.directions.get_mut(direction) else {
                continue;
            };
            pair.sink
                .watch(set, Token::encode(slot, direction, true), writes)?;
            if reads {
                pair.source
                    .watch(set, Token::encode(slot, direction, false), EventFlags::IN)?;
            } else {
                pair.source.mute();
            }
        }
        Ok(())
    }
}
