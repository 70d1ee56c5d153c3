//! The relay's event loop.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use mcpfence_core::session::BOUNDARY_PATIENCE;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::link::{DOWN, Link, UP};
use super::shares::Shares;
use super::{Order, Relay, Workers};
use crate::sys::launch::abort_on_panic;

const BELL: u64 = u64::MAX;
const MAX_EVENTS: usize = 1024;
/// A read from a client is judged in one go, so this bounds how long it keeps others waiting.
const REQUEST_READ: usize = 16 << 10;
/// For replies, and for the rest of a long request, which are only copied.
const BULK_READ: usize = 256 << 10;

/// Which descriptor an event is about.
#[derive(Clone, Copy)]
struct Token {
    slot: usize,
    direction: usize,
    is_sink: bool,
}

impl Token {
    fn encode(slot: usize, direction: usize, is_sink: bool) -> u64 {
        (slot << 2 | direction << 1 | usize::from(is_sink)) as u64
    }

    fn decode(token: u64) -> Self {
        Self {
            slot: (token >> 2) as usize,
            direction: (token >> 1 & 1) as usize,
            is_sink: token & 1 == 1,
        }
    }
}

struct Entry {
    link: Box<Link>,
    /// Its bytes, as last told to the shares.
    counted: usize,
    awaits_boundary: bool,
}

pub struct Carrier {
    relay: Relay,
    inbox: mpsc::Receiver<Order>,
    set: Arc<OwnedFd>,
    /// By slot.
    entries: Vec<Option<Entry>>,
    buffer: Vec<u8>,
    shares: Shares,
    workers: Workers,
    /// Sessions whose adopted server has been silent, and when to stop waiting for it.
    silences: VecDeque<(Instant, usize)>,
    turns: usize,
}

impl Carrier {
    pub(super) fn new(
        relay: Relay,
        inbox: mpsc::Receiver<Order>,
        memory_per_user: usize,
        workers: Workers,
    ) -> io::Result<Self> {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&set, &*relay.bell, EventData::new_u64(BELL), EventFlags::IN)?;
        Ok(Self {
            relay,
            inbox,
            set: Arc::new(set),
            entries: Vec::new(),
            buffer: vec![0; BULK_READ],
            shares: Shares::new(memory_per_user),
            workers,
            silences: VecDeque::new(),
            turns: 0,
        })
    }

    pub fn run(mut self) -> Vec<Link> {
        let mut events = Vec::with_capacity(MAX_EVENTS);
        loop {
            let until = |&(time, _): &(Instant, _)| time.saturating_duration_since(Instant::now());
            let timeout = self.silences.front().and_then(|s| until(s).try_into().ok());
            events.clear();
            let space = rustix::buffer::spare_capacity(&mut events);
            let _ = epoll::wait(&self.set, space, timeout.as_ref());
            let rang = self.serve(&mut events);
            self.end_silences();
            if rang && !self.take_orders() {
                return self.finish();
            }
        }
    }

    /// Returns whether the bell rang.
    fn serve(&mut self, events: &mut [epoll::Event]) -> bool {
        self.shares.start_turn();
        self.turns = self.turns.wrapping_add(1);
        // A user's turn may end before all their sessions are served, so each gets to be first.
        events.rotate_left(self.turns % events.len().max(1));
        let mut rang = false;
        // Sinks first: once a server has gone, the next request is for whatever follows it.
        for sinks in [true, false] {
            for event in events.iter() {
                let (token, flags) = (Token::decode(event.data.u64()), event.flags);
                if event.data.u64() == BELL {
                    rang = true;
                } else if token.is_sink == sinks {
                    self.serve_port(token, flags);
                }
            }
        }
        rang
    }

    fn serve_port(&mut self, token: Token, flags: EventFlags) {
        let Some(Some(Entry { link, .. })) = self.entries.get_mut(token.slot) else {
            return;
        };
        if link.flow.is_none() {
            for lane in link.lanes.iter_mut().flatten() {
                lane.source.mute();
                lane.sink.mute();
            }
            return;
        }
        link.seat.mark_busy();
        if !token.is_sink {
            self.read(token);
        } else if flags.intersects(EventFlags::ERR | EventFlags::HUP) {
            link.close(token.direction);
        }
        self.settle(token.slot);
    }

    fn read(&mut self, token: Token) {
        let Some(Some(Entry { link, .. })) = self.entries.get_mut(token.slot) else {
            return;
        };
        let (user, is_request) = (link.uid(), token.direction == UP);
        if !link.wants_to_read(token.direction) || is_request && !self.shares.has_turn(user) {
            return;
        }
        let (Some(lane), Some(flow)) = (&mut link.lanes[token.direction], &mut link.flow) else {
            return;
        };
        let is_bulk = !is_request || flow.buffered() >= REQUEST_READ;
        let buffer = &mut self.buffer[..if is_bulk { BULK_READ } else { REQUEST_READ }];
        let bytes = match lane.source.read(buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            result => &buffer[..result.unwrap_or(0)],
        };
        lane.draining = bytes.is_empty();
        if !is_request {
            return flow.server_sent(bytes);
        }
        self.shares.spend(user, bytes.len());
        match link.flow.take_if(|flow| flow.is_slow_on(bytes)) {
            Some(mut flow) => {
                let (relay, bytes) = (self.relay.clone(), bytes.to_vec());
                (self.workers)(Box::new(move || {
                    abort_on_panic(|| flow.client_sent(&bytes));
                    relay.send(Order::Return(token.slot, flow));
                }));
            }
            None => link.flow.iter_mut().for_each(|f| f.client_sent(bytes)),
        }
    }

    /// Writes what there is to write, and sets what the session waits for next.
    fn settle(&mut self, slot: usize) {
        let Some(Some(entry)) = self.entries.get_mut(slot) else {
            return;
        };
        let link = &mut *entry.link;
        let user = link.uid();
        link.flush();
        let Some(flow) = &mut link.flow else {
            return;
        };
        let buffered = flow.buffered();
        let fits = self.shares.account(user, &mut entry.counted, buffered);
        if !fits && buffered > REQUEST_READ {
            flow.shed();
        }
        let awaits = flow.session().is_some_and(|s| s.awaits_boundary());
        if !std::mem::replace(&mut entry.awaits_boundary, awaits) && awaits {
            let end = Instant::now() + BOUNDARY_PATIENCE;
            self.silences.push_back((end, slot));
        }
        if flow.is_idle() {
            flow.release_buffers();
            link.seat.mark_idle();
        }
        if let Err(error) = watch(link, &self.set, slot) {
            tracing::error!("closing session {}: epoll: {error}", link.info.id);
            link.lanes = [None, None];
        }
        if let Some(mut ended) = self.entries[slot].take_if(|entry| entry.link.has_ended()) {
            self.shares.account(user, &mut ended.counted, 0);
            self.silences.retain(|&(_, waiting)| waiting != slot);
            ended.link.end();
        }
    }

    fn end_silences(&mut self) {
        while let Some((_, slot)) = self
            .silences
            .pop_front_if(|(end, _)| *end <= Instant::now())
        {
            if let Some(Some(entry)) = self.entries.get_mut(slot) {
                entry.awaits_boundary = false;
                let flows = entry.link.flow.iter_mut();
                flows.for_each(|flow| flow.assume_boundary());
            }
            self.settle(slot);
        }
    }

    /// Returns false once told to stop.
    fn take_orders(&mut self) -> bool {
        let _ = self.relay.bell.read();
        self.relay.answered.store(true, Ordering::Relaxed);
        while let Ok(order) = self.inbox.try_recv() {
            if matches!(order, Order::Stop) {
                return false;
            }
            self.obey(order);
        }
        true
    }

    fn obey(&mut self, order: Order) {
        let slot = match order {
            Order::Carry(link) => {
                let slot = link.seat.slot();
                link.seat.mark_busy();
                if self.entries.len() <= slot {
                    self.entries.resize_with(slot + 1, || None);
                }
                self.entries[slot] = Some(Entry {
                    link,
                    counted: 0,
                    awaits_boundary: false,
                });
                slot
            }
            Order::Return(slot, flow) => {
                if let Some(Some(entry)) = self.entries.get_mut(slot) {
                    entry.link.flow = Some(flow);
                }
                slot
            }
            Order::Stop => return,
        };
        self.settle(slot);
    }

    fn finish(mut self) -> Vec<Link> {
        while self.entries.iter().flatten().any(|e| e.link.flow.is_none())
            && let Ok(order) = self.inbox.recv()
        {
            self.obey(order);
        }
        let entries = self.entries.into_iter().flatten();
        entries.map(|entry| *entry.link).collect()
    }
}

fn watch(link: &mut Link, set: &Arc<OwnedFd>, slot: usize) -> rustix::io::Result<()> {
    for direction in [UP, DOWN] {
        let reads = link.wants_to_read(direction);
        let mut writes = EventFlags::empty();
        writes.set(EventFlags::OUT, link.wants_to_write(direction));
        let Some(lane) = &mut link.lanes[direction] else {
            continue;
        };
        let token = |is_sink| Token::encode(slot, direction, is_sink);
        lane.sink.watch(set, token(true), writes)?;
        if reads {
            lane.source.watch(set, token(false), EventFlags::IN)?;
        } else {
            lane.source.mute();
        }
    }
    Ok(())
}
