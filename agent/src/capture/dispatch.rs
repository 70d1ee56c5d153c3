//! Gives each event a thread, so that a slow process delays no other, and keeps up the lease.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mcpfence_ebpf::types::{Event, traffic};
use nix::sys::eventfd::EventFd;
use parking_lot::{Condvar, Mutex};

use super::queue::{Admission, Queue};
use super::{Capture, http, stdio};
use crate::probe::Events;
use crate::sys::launch;

const BEAT: Duration = Duration::from_secs(1);
/// A hook that saw the lease just before it ended may still be about to send its event.
const LAST_EVENTS: Duration = Duration::from_millis(20);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Jobs {
    queue: Mutex<Queue>,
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
        let mut queue = self.jobs.queue.lock();
        let (done, is_busy) = (&self.jobs.done, |queue: &mut Queue| !queue.is_empty());
        done.wait_while_for(&mut queue, is_busy, SHUTDOWN_PATIENCE);
        self.capture.mirrors.finish();
        queue.is_empty()
    }
}

fn dispatch(capture: &Arc<Capture>, jobs: &Arc<Jobs>, event: Event) {
    // No process waits for these. An answer must be noted before the next hold is examined.
    match event.hold.traffic {
        traffic::ANSWER => return capture.doubted_process_wrote(&event),
        traffic::OUTBOUND => return http::report_outbound(capture, &event),
        _ => {}
    }
    let admission = jobs.queue.lock().admit(&event);
    match admission {
        Admission::Start => start(capture, jobs, event),
        Admission::Wait => {}
        Admission::Refuse => {
            let cause = "too many of its user's processes are held";
            capture.abandon(
                &event.hold,
                &io::Error::new(ErrorKind::QuotaExceeded, cause),
            );
        }
    }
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
    let next = jobs.queue.lock().finish(pid);
    jobs.done.notify_all();
    for event in next {
        start(capture, jobs, event);
    }
}
