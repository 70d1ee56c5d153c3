//! Gives each event a thread, so that a slow process delays no other, and keeps up the lease.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcpfence_ebpf::types::{Event, traffic};
use nix::sys::eventfd::EventFd;
use parking_lot::{Condvar, Mutex};

use super::{Capture, http, stdio};
use crate::probe::Events;
use crate::sys::launch;

const BEAT: Duration = Duration::from_secs(1);
/// A hook that saw the lease just before it ended may still be about to send its event.
const LAST_EVENTS: Duration = Duration::from_millis(20);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

/// The events that wait for a process's current one, by pid. Only one thread can trace a process.
#[derive(Default)]
struct Jobs {
    waiting: Mutex<HashMap<u32, VecDeque<Event>>>,
    done: Condvar,
}

pub struct Dispatcher {
    capture: Arc<Capture>,
    jobs: Arc<Jobs>,
    stopping: Arc<AtomicBool>,
    bell: Arc<EventFd>,
    thread: JoinHandle<()>,
}

impl Dispatcher {
    /// Calls `beat` once a second for as long as events are being taken.
    pub fn start(
        capture: Arc<Capture>,
        mut events: Events,
        mut beat: impl FnMut() + Send + 'static,
    ) -> io::Result<Self> {
        let (jobs, stopping) = (Arc::<Jobs>::default(), Arc::<AtomicBool>::default());
        let shared = (capture.clone(), jobs.clone(), stopping.clone());
        let bell = events.bell.clone();
        let thread = launch::vital_thread("events", move || {
            let (capture, jobs, stopping) = shared;
            let mut next_beat = Instant::now() + BEAT;
            while !stopping.load(Ordering::Relaxed) {
                let patience = next_beat.saturating_duration_since(Instant::now());
                if let Some(event) = events.next(patience) {
                    dispatch(&capture, &jobs, event);
                }
                if Instant::now() >= next_beat {
                    beat();
                    next_beat = Instant::now() + BEAT;
                }
            }
            capture.tables.lease.end();
            while let Some(event) = events.next(LAST_EVENTS) {
                dispatch(&capture, &jobs, event);
            }
        })?;
        Ok(Self {
            capture,
            jobs,
            stopping,
            bell,
            thread,
        })
    }

    /// Ends the lease, and sees the open holds through. Returns false if one is stuck.
    pub fn stop(self) -> bool {
        self.stopping.store(true, Ordering::Relaxed);
        let _ = self.bell.write(1);
        let _ = self.thread.join();
        let mut waiting = self.jobs.waiting.lock();
        let is_busy = |waiting: &mut HashMap<_, _>| !waiting.is_empty();
        let done = &self.jobs.done;
        done.wait_while_for(&mut waiting, is_busy, SHUTDOWN_PATIENCE);
        self.capture.mirrors.finish();
        waiting.is_empty()
    }
}

fn dispatch(capture: &Arc<Capture>, jobs: &Arc<Jobs>, event: Event) {
    match jobs.waiting.lock().entry(event.hold.pid) {
        Entry::Occupied(mut queue) => return queue.get_mut().push_back(event),
        Entry::Vacant(place) => _ = place.insert(VecDeque::new()),
    }
    start(capture, jobs, event);
}

/// Each event has a thread of its own, whose end lets go of any tracee that never stopped.
fn start(capture: &Arc<Capture>, jobs: &Arc<Jobs>, event: Event) {
    let shared = (capture.clone(), jobs.clone());
    let started = launch::vital_thread("splice", move || {
        let (capture, jobs) = shared;
        match event.hold.traffic {
            traffic::HTTP => http::handle(&capture, &event),
            _ => stdio::handle(&capture, &event),
        }
        start_next(&capture, &jobs, event.hold.pid);
    });
    if let Err(error) = started {
        capture.abandon(&event.hold, &error);
        start_next(capture, jobs, event.hold.pid);
    }
}

fn start_next(capture: &Arc<Capture>, jobs: &Arc<Jobs>, pid: u32) {
    let mut waiting = jobs.waiting.lock();
    match waiting.get_mut(&pid).and_then(VecDeque::pop_front) {
        Some(event) => {
            drop(waiting);
            start(capture, jobs, event);
        }
        None => {
            waiting.remove(&pid);
            jobs.done.notify_all();
        }
    }
}
