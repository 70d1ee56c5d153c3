//! Gives each event a thread, so that a slow process delays no other.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcpfence_ebpf::types::{Event, traffic};
use mcpfence_link::message::Notice;
use mcpfence_link::thread::{JobThreads, spawn_vital};
use nix::sys::eventfd::EventFd;
use parking_lot::{Condvar, Mutex};

use super::queue::{Queue, QueuePlace};
use super::{held, hello, http, stdio};
use crate::probe::{Events, Scanner};
use crate::shared::MonitorShared;
use crate::sys::process::key_from_kernel;
use crate::sys::systemd;

const TICK: Duration = Duration::from_secs(1);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);
const TURN_PATIENCE: Duration = Duration::from_secs(10);
/// A flood of events must not keep root from the control socket.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);

struct Jobs {
    shared: Arc<MonitorShared>,
    queue: Mutex<Queue>,
    threads: Mutex<JobThreads>,
    done: Condvar,
    is_stopping: AtomicBool,
    bell: Arc<EventFd>,
    /// Each is dropped once the ring has been read to its end.
    catching_up: Mutex<Vec<mpsc::Sender<()>>>,
}

pub(crate) struct Dispatcher {
    jobs: Arc<Jobs>,
    thread: JoinHandle<Events>,
}

/// The dispatcher, for other threads.
#[derive(Clone)]
pub(crate) struct EventIntake(Arc<Jobs>);

impl EventIntake {
    /// Takes an event from elsewhere than the kernel's ring.
    pub fn dispatch(&self, event: Event) {
        self.0.dispatch(event);
    }

    /// Waits until the events that are in the ring now have been dispatched.
    pub fn catch_up(&self) {
        let (waiter, done) = mpsc::channel();
        self.0.catching_up.lock().push(waiter);
        let _ = self.0.bell.write(1);
        let _ = done.recv_timeout(CATCH_UP_PATIENCE);
    }
}

impl Dispatcher {
    /// Begins with the events that are `waiting`.
    pub fn start(
        shared: Arc<MonitorShared>,
        waiting: Vec<Event>,
        events: Events,
        scanner: Scanner,
    ) -> io::Result<Self> {
        let jobs = Arc::new(Jobs {
            shared,
            queue: Mutex::default(),
            threads: JobThreads::new("splice").into(),
            done: Condvar::new(),
            is_stopping: AtomicBool::new(false),
            bell: events.bell.clone(),
            catching_up: Mutex::default(),
        });
        for event in waiting {
            jobs.dispatch(event);
        }
        Ok(Self {
            jobs: jobs.clone(),
            thread: spawn_vital("events", move || jobs.take_events(events, scanner))?,
        })
    }

    pub fn intake(&self) -> EventIntake {
        EventIntake(self.jobs.clone())
    }

    /// Ends the lease, and sees the open holds through. Returns false if one is stuck.
    pub fn stop_holding(self) -> bool {
        let jobs = self.jobs.clone();
        jobs.shared.tables.lease.end();
        if let Some(mut events) = self.stop() {
            while let Some(event) = events.next(Duration::ZERO) {
                jobs.dispatch(event);
            }
        }
        jobs.finish()
    }

    /// Sees the open holds through, and leaves later ones in the ring that this returns. Also
    /// returns false if one is stuck.
    pub fn stop_taking_events(self) -> (bool, io::Result<OwnedFd>) {
        let jobs = self.jobs.clone();
        let events = self.stop().ok_or(ErrorKind::BrokenPipe.into());
        (jobs.finish(), events.and_then(|events| events.to_fd()))
    }

    fn stop(self) -> Option<Events> {
        self.jobs.is_stopping.store(true, Ordering::Relaxed);
        let _ = self.jobs.bell.write(1);
        self.thread.join().ok()
    }
}

impl Jobs {
    fn take_events(self: &Arc<Self>, mut events: Events, mut scanner: Scanner) -> Events {
        let mut next_tick = Instant::now() + TICK;
        let mut waiters = Vec::new();
        while !self.is_stopping.load(Ordering::Relaxed) {
            waiters.append(&mut self.catching_up.lock());
            let patience = if waiters.is_empty() {
                next_tick.saturating_duration_since(Instant::now())
            } else {
                Duration::ZERO
            };
            match events.next(patience) {
                Some(event) => self.dispatch(event),
                None => waiters.clear(),
            }
            if Instant::now() >= next_tick {
                systemd::feed_watchdog();
                self.shared.http.sweep();
                self.shared.confinements.sweep();
                // Only a cgroup can gain a process with no `exec`, and listing one cannot fail.
                if self.shared.settings.scope.cgroup().is_some() {
                    let _ = scanner.scan();
                }
                next_tick = Instant::now() + TICK;
            }
        }
        events
    }

    fn dispatch(self: &Arc<Self>, event: Event) {
        // No process waits for these. An answer must reach the gate before the next hold does.
        match event.hold.traffic {
            traffic::ANSWER => return self.report_write(&event),
            traffic::OUTBOUND => return http::report_outbound(&self.shared, &event),
            traffic::LISTENING => return self.shared.http.note_new_listener(),
            _ => {}
        }
        let admission = self.queue.lock().admit(&event);
        match admission {
            QueuePlace::Start => self.start(event),
            QueuePlace::Wait => {}
            QueuePlace::Refuse => {
                let cause = "too many of its user's processes are held";
                let error = io::Error::new(ErrorKind::QuotaExceeded, cause);
                self.abandon(&event, &error);
            }
        }
    }

    fn abandon(&self, event: &Event, error: &io::Error) {
        match event.hold.traffic {
            traffic::HELLO => hello::put_off(&self.shared, event),
            _ => held::abandon(&self.shared, &event.hold, error),
        }
    }

    fn report_write(&self, event: &Event) {
        let notice = Notice::Wrote {
            process: key_from_kernel(event.hold.pid, event.hold.process_start),
            bytes: event.bytes().to_vec(),
        };
        self.shared.notices.send(notice, Vec::new());
    }

    fn start(self: &Arc<Self>, event: Event) {
        let jobs = self.clone();
        let started = self.threads.lock().run(move || jobs.handle(&event));
        if let Err(error) = started {
            self.skip(&event, &error);
        }
    }

    /// On a thread of the event's own, whose end lets go of any tracee that never stopped.
    fn handle(self: &Arc<Self>, event: &Event) {
        let shared = &self.shared;
        // If a confinement is stuck, the hold fails as for any process that is traced.
        let turn = shared.turns.take_within(event.hold.pid, TURN_PATIENCE);
        match event.hold.traffic {
            traffic::HTTP => http::handle(shared, event),
            traffic::HELLO => hello::handle(shared, event),
            _ => stdio::handle(shared, event),
        }
        drop(turn);
        self.start_next(event.hold.pid);
    }

    /// For an event that gets no thread.
    fn skip(self: &Arc<Self>, event: &Event, error: &io::Error) {
        self.abandon(event, error);
        self.start_next(event.hold.pid);
    }

    fn start_next(self: &Arc<Self>, pid: u32) {
        let next = self.queue.lock().finish(pid);
        self.done.notify_all();
        for event in next {
            // A spare thread would begin before this one has ended, and find the process traced.
            let jobs = self.clone();
            if let Err(error) = spawn_vital("splice", move || jobs.handle(&event)) {
                self.skip(&event, &error);
            }
        }
    }

    fn finish(&self) -> bool {
        let mut queue = self.queue.lock();
        self.done
            .wait_while_for(&mut queue, |queue| !queue.is_empty(), SHUTDOWN_PATIENCE);
        self.shared.wrappers.finish();
        queue.is_empty()
    }
}
