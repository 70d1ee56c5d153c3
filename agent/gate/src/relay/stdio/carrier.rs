//! The event loop that carries one user's sessions.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use mcpfence_core::session::BOUNDARY_PATIENCE;
use mcpfence_link::session::Toward;
use mcpfence_link::thread::{abort_on_panic, spawn_vital};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::Mutex;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;

use super::carried::{CarriedSession, Token};
use super::flow::{SessionFlow, Work};
use super::session::{Directions, RelayedSession};
use crate::lent_thread;
use crate::relay::budget::{
    MemoryBudget, MemoryCharge, REPLY_PATIENCE, REQUEST_PATIENCE, RETRY_INTERVAL,
};
use crate::relay::offload::MAX_INLINE_BYTES;

/// How long a thread outlasts its user's last session.
const RETIREMENT: Duration = Duration::from_secs(10);
const MAX_EXTENSIONS: u8 = 9;
const BELL: u64 = u64::MAX;
const MAX_EVENTS: usize = 1024;
/// A read from a client is judged in one go, so this bounds how long it keeps other sessions waiting.
const REQUEST_READ: usize = 16 << 10;
/// For replies, and for the rest of a long request, which are only copied.
const BULK_READ: usize = 256 << 10;

/// Runs a job that may block, on some other thread.
pub type SpawnBlocking = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send + Sync>;

/// What all carriers share.
pub(super) struct CarrierShared {
    /// By uid. The one for no user is always there, for when no other can be started.
    pub carriers: Mutex<HashMap<Option<u32>, Mailbox>>,
    pub memory_per_user: usize,
    pub workers: SpawnBlocking,
}

pub(super) enum CarrierCommand {
    Carry(Box<RelayedSession>),
    /// A worker is done with the flow of the session in this slot.
    Return(usize, Box<SessionFlow>),
    /// The tools that some session may see may have changed.
    ReviewLists,
    Stop(mpsc::Sender<Vec<RelayedSession>>),
}

#[derive(Clone)]
pub(super) struct Mailbox {
    commands: mpsc::Sender<CarrierCommand>,
    bell: Arc<EventFd>,
}

impl Mailbox {
    pub fn send(&self, command: CarrierCommand) {
        let _ = self.commands.send(command);
        let _ = self.bell.write(1);
    }
}

/// Bytes to be judged on the carrier's own thread, with the flow taken out as for a worker.
struct LentJob {
    slot: usize,
    flow: Box<SessionFlow>,
    bytes: Vec<u8>,
}

pub(super) struct Carrier {
    shared: Arc<CarrierShared>,
    user: Option<u32>,
    mailbox: Mailbox,
    inbox: mpsc::Receiver<CarrierCommand>,
    set: Arc<OwnedFd>,
    /// By slot.
    entries: Vec<Option<CarriedSession>>,
    sessions: usize,
    budget: Arc<MemoryBudget>,
    /// The slots of the sessions that wait for memory, and when to try them again.
    short_of_memory: BTreeSet<usize>,
    next_retry: Instant,
    buffer: Vec<u8>,
    lent_jobs: VecDeque<LentJob>,
    /// Sessions whose process has been silent, and when to stop waiting for it.
    silences: VecDeque<(Instant, usize)>,
    /// Where the sessions go, once no worker has any.
    successor: Option<mpsc::Sender<Vec<RelayedSession>>>,
}

impl Carrier {
    pub fn start(shared: Arc<CarrierShared>, user: Option<u32>) -> io::Result<Mailbox> {
        let (commands, inbox) = mpsc::channel();
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let bell = Arc::new(EventFd::from_flags(flags)?);
        let set = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&set, &*bell, EventData::new_u64(BELL), EventFlags::IN)?;
        let mailbox = Mailbox { commands, bell };
        let carrier = Self {
            // By default, the reserve is what it takes to judge a message of the largest size.
            budget: MemoryBudget::new(shared.memory_per_user, shared.memory_per_user / 4 * 3),
            shared,
            user,
            mailbox: mailbox.clone(),
            inbox,
            set: Arc::new(set),
            entries: Vec::new(),
            sessions: 0,
            short_of_memory: BTreeSet::new(),
            next_retry: Instant::now(),
            buffer: Vec::new(),
            lent_jobs: VecDeque::new(),
            silences: VecDeque::new(),
            successor: None,
        };
        spawn_vital("relay", || Box::new(carrier).run())?;
        Ok(mailbox)
    }

    fn run(mut self: Box<Self>) {
        let mut events = Vec::with_capacity(MAX_EVENTS);
        loop {
            while let Some(LentJob {
                slot,
                mut flow,
                bytes,
            }) = self.lent_jobs.pop_front()
            {
                let mailbox = self.mailbox.clone();
                let kept =
                    lent_thread::lend(self, Self::move_to_new_thread, || flow.client_sent(&bytes));
                let done = CarrierCommand::Return(slot, flow);
                match kept {
                    Some(carrier) => self = carrier,
                    None => return mailbox.send(done),
                }
                self.obey(done);
            }
            if self.successor.is_some() {
                return self.hand_back();
            }
            let may_retire = self.sessions == 0 && self.user.is_some();
            let patience = if may_retire {
                Some(RETIREMENT)
            } else {
                self.time_to_next_timer()
            };
            self.wait(&mut events, patience);
            if events.is_empty() && may_retire && self.retire() {
                return;
            }
            self.serve(&events);
            self.end_silences();
            self.retry_memory();
        }
    }

    /// Gives itself back if no thread can be started.
    fn move_to_new_thread(self: Box<Self>) -> Option<Box<Self>> {
        let (sender, receiver) = mpsc::channel::<Box<Self>>();
        // A failure drops the receiver, which `send` then reports.
        let _ = spawn_vital("relay", move || receiver.recv().map(Self::run));
        sender.send(self).err().map(|unsent| unsent.0)
    }

    fn time_to_next_timer(&self) -> Option<Duration> {
        // A retry is never far off, so the end of a silence can wait for it.
        let due = if self.short_of_memory.is_empty() {
            self.silences.front()?.0
        } else {
            self.next_retry
        };
        Some(due.saturating_duration_since(Instant::now()))
    }

    fn wait(&self, events: &mut Vec<epoll::Event>, patience: Option<Duration>) {
        let timeout = patience.and_then(|patience| patience.try_into().ok());
        events.clear();
        // After a signal there are no events, as after a timeout.
        let _ = epoll::wait(
            &self.set,
            rustix::buffer::spare_capacity(events),
            timeout.as_ref(),
        );
    }

    fn serve(&mut self, events: &[epoll::Event]) {
        let mut rang = false;
        // Sinks first: once a server has gone, the next request is for whatever follows it.
        for sinks in [true, false] {
            for event in events {
                let token = Token::decode(event.data.u64());
                if event.data.u64() == BELL {
                    rang = true;
                } else if token.is_sink == sinks {
                    self.serve_channel(token, event.flags);
                }
            }
        }
        if rang {
            let _ = self.mailbox.bell.read();
            while let Ok(command) = self.inbox.try_recv() {
                self.obey(command);
            }
        }
    }

    fn serve_channel(&mut self, token: Token, flags: EventFlags) {
        let Some(Some(CarriedSession { session, .. })) = self.entries.get_mut(token.slot) else {
            return;
        };
        if session.flow.is_none() {
            for pair in session.directions.open_mut() {
                pair.source.mute();
                pair.sink.mute();
            }
            return;
        }
        session.slot.mark_busy();
        if !token.is_sink {
            self.read(token);
        } else if flags.intersects(EventFlags::ERR | EventFlags::HUP) {
            session.close(token.direction);
        }
        self.advance(token.slot);
    }

    fn read(&mut self, token: Token) {
        let Some(Some(entry)) = self.entries.get_mut(token.slot) else {
            return;
        };
        if !entry.wants_to_read(token.direction) {
            return;
        }
        let session = &mut entry.session;
        let (Some(pair), Some(flow)) = (
            session.directions.get_mut(token.direction),
            &mut session.flow,
        ) else {
            return;
        };
        let is_bulk = token.direction == Toward::Client
            || flow.memory_use(Toward::Server).message >= REQUEST_READ;
        let size = if is_bulk { BULK_READ } else { REQUEST_READ };
        if self.buffer.len() < size {
            self.buffer = vec![0; size];
        }
        let buffer = &mut self.buffer[..size];
        let bytes = match pair.source.read(buffer) {
            Err(Errno::AGAIN | Errno::INTR) => return,
            result => &buffer[..result.unwrap_or(0)],
        };
        pair.draining = bytes.is_empty();
        let work = flow.work_on(token.direction, bytes);
        if work == Work::Quick {
            return flow.feed(token.direction, bytes);
        }
        let bytes = bytes.to_vec();
        let slot = token.slot;
        if work == Work::Slow {
            self.offload(slot, move |flow| flow.feed(token.direction, &bytes));
        } else if let Some(flow) = self.take_flow(slot) {
            self.lent_jobs.push_back(LentJob { slot, flow, bytes });
        }
    }

    /// That session alone waits until the flow is returned, and its memory stays counted.
    fn take_flow(&mut self, slot: usize) -> Option<Box<SessionFlow>> {
        let entry = self.entries.get_mut(slot)?.as_mut()?;
        let flow = entry.session.flow.take()?;
        entry.request_memory.mark_busy();
        entry.reply_memory.mark_busy();
        Some(flow)
    }

    /// Lends a session's flow to a worker.
    fn offload(&mut self, slot: usize, job: impl FnOnce(&mut SessionFlow) + Send + 'static) {
        let Some(mut flow) = self.take_flow(slot) else {
            return;
        };
        let mailbox = self.mailbox.clone();
        (self.shared.workers)(Box::new(move || {
            abort_on_panic(|| job(&mut flow));
            mailbox.send(CarrierCommand::Return(slot, flow));
        }));
    }

    /// Writes what there is to write, and sets what the session waits for next.
    fn advance(&mut self, slot: usize) {
        let Some(Some(entry)) = self.entries.get_mut(slot) else {
            return;
        };
        let session = &mut *entry.session;
        session.flush();
        let is_delaying_end = session.is_delaying_end();
        let Some(flow) = &mut session.flow else {
            return;
        };
        if entry.is_list_review_due && flow.announce_list_changes() {
            entry.is_list_review_due = false;
            if !flow.is_idle() {
                session.slot.mark_busy();
            }
        }
        let awaits = flow.awaits_silence() || is_delaying_end;
        if !std::mem::replace(&mut entry.awaits_silence, awaits) && awaits {
            let end = Instant::now() + BOUNDARY_PATIENCE;
            self.silences.push_back((end, slot));
        }
        flow.release_buffers();
        if flow.is_idle() {
            session.slot.mark_idle(flow.standing());
        }
        if entry.count_memory(self.shared.memory_per_user) && !entry.session.has_ended() {
            return self.offload(slot, SessionFlow::shed);
        }
        if !entry.request_memory.is_granted() || !entry.reply_memory.is_granted() {
            self.short_of_memory.insert(slot);
        }
        if let Err(error) = entry.watch(&self.set, slot) {
            tracing::error!("closing session {}: epoll: {error}", entry.session.info.id);
            entry.session.directions = Directions::default();
        }
        if let Some(ended) = self.entries[slot].take_if(|entry| entry.session.has_ended()) {
            self.short_of_memory.remove(&slot);
            self.sessions -= 1;
            self.silences.retain(|&(_, waiting)| waiting != slot);
            ended.session.end();
        }
    }

    fn end_silences(&mut self) {
        while let Some((_, slot)) = self
            .silences
            .pop_front_if(|(end, _)| *end <= Instant::now())
        {
            self.end_silence(slot);
            self.advance(slot);
        }
    }

    fn end_silence(&mut self, slot: usize) {
        let Some(Some(entry)) = self.entries.get_mut(slot) else {
            return;
        };
        entry.awaits_silence = false;
        entry.count_delay_of_end();
        let Some(flow) = &mut entry.session.flow else {
            return;
        };
        let kept = flow.kept_by_trial();
        // On a busy host a server can be slow to answer, while a bystander sleeps on its input.
        let process = entry.session.info.server_process;
        if kept > 0
            && entry.extensions < MAX_EXTENSIONS
            && process.is_some_and(|server| entry.session.slot.is_working(server))
        {
            entry.extensions += 1;
        } else if kept > MAX_INLINE_BYTES {
            self.offload(slot, SessionFlow::end_silence);
        } else {
            flow.end_silence();
        }
    }

    fn retry_memory(&mut self) {
        if self.short_of_memory.is_empty() || Instant::now() < self.next_retry {
            return;
        }
        self.next_retry = Instant::now() + RETRY_INTERVAL;
        for slot in std::mem::take(&mut self.short_of_memory) {
            self.advance(slot);
        }
    }

    /// Returns false if a session has just come.
    fn retire(&mut self) -> bool {
        let mut carriers = self.shared.carriers.lock();
        let Ok(command) = self.inbox.try_recv() else {
            carriers.remove(&self.user);
            return true;
        };
        drop(carriers);
        self.obey(command);
        false
    }

    fn obey(&mut self, command: CarrierCommand) {
        let slot = match command {
            CarrierCommand::Carry(session) => {
                let slot = session.slot.index();
                session.slot.mark_busy();
                self.sessions += 1;
                if self.entries.len() <= slot {
                    self.entries.resize_with(slot + 1, || None);
                }
                self.entries[slot] = Some(CarriedSession {
                    session,
                    request_memory: MemoryCharge::new(&self.budget, None, REQUEST_PATIENCE),
                    reply_memory: MemoryCharge::new(&self.budget, None, REPLY_PATIENCE),
                    awaits_silence: false,
                    extensions: 0,
                    end_delays: 0,
                    // The policy may have changed while no daemon had the session.
                    is_list_review_due: true,
                });
                slot
            }
            CarrierCommand::Return(slot, flow) => {
                if let Some(Some(entry)) = self.entries.get_mut(slot) {
                    entry.session.flow = Some(flow);
                }
                slot
            }
            CarrierCommand::ReviewLists => return self.review_lists(),
            CarrierCommand::Stop(successor) => return self.successor = Some(successor),
        };
        self.advance(slot);
    }

    fn review_lists(&mut self) {
        for slot in 0..self.entries.len() {
            if let Some(Some(entry)) = self.entries.get_mut(slot) {
                entry.is_list_review_due = true;
                self.advance(slot);
            }
        }
    }

    fn hand_back(mut self) {
        while self
            .entries
            .iter()
            .flatten()
            .any(|e| e.session.flow.is_none())
            && let Ok(command) = self.inbox.recv()
        {
            self.obey(command);
        }
        let entries = self.entries.into_iter().flatten();
        let sessions = entries.map(|entry| *entry.session).collect();
        if let Some(successor) = self.successor {
            // It fails only if the daemon has stopped waiting for this thread.
            let _ = successor.send(sessions);
        }
    }
}
