//! The thread that writes queued lines, syncs, prunes and logs the head. It sleeps when idle.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mcpfence_core::record::{Head, mask};
use parking_lot::Mutex;

use super::prune::Pruner;
use super::shared::SharedTrail;

const TICK: Duration = Duration::from_millis(100);
const HEAD_LOG_INTERVAL: Duration = Duration::from_secs(60);
const MAX_AGE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);

struct Timer {
    interval: Duration,
    last: Option<Instant>,
}

impl Timer {
    fn new(interval: Duration) -> Self {
        Self {
            interval,
            last: None,
        }
    }

    fn left(&self) -> Duration {
        match self.last {
            Some(last) => self.interval.saturating_sub(last.elapsed()),
            None => Duration::ZERO,
        }
    }

    /// True the first time, and then at most once an interval.
    fn fires(&mut self) -> bool {
        let due = self.left().is_zero();
        if due {
            self.last = Some(Instant::now());
        }
        due
    }
}

pub(super) fn spawn(
    shared: Arc<SharedTrail>,
    pruner: Arc<Mutex<Pruner>>,
    sync_interval: Duration,
) -> io::Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name("audit".into());
    thread.spawn(move || run(&shared, &pruner, sync_interval))
}

fn run(shared: &SharedTrail, pruner: &Mutex<Pruner>, sync_interval: Duration) {
    let age_interval = shared.limits.segment_span.min(MAX_AGE_CHECK_INTERVAL);
    let mut age_timer = Timer::new(age_interval.max(TICK));
    let mut sync_timer = Timer::new(sync_interval);
    let mut log_timer = Timer::new(HEAD_LOG_INTERVAL);
    let mut logged = Head::default();
    // Compiles the secret patterns now, so that the first call does not wait for that.
    mask::prepare();
    loop {
        let mut state = shared.state.lock();
        let has_no_work = state.writer.written == state.synced
            && state.writer.buffered_bytes() == 0
            && state.writer.stored_bytes <= shared.limits.prune_bytes
            && state.writer.loss.is_none()
            && state.sync_error.is_none();
        if has_no_work && !state.closed {
            let mut sleep = age_timer.left();
            if logged != state.synced {
                sleep = sleep.min(log_timer.left());
            }
            state.idle = true;
            shared.wake.wait_for(&mut state, sleep);
            state.idle = false;
        }
        // A queued line most often leaves with the next call's, in the same write.
        if !state.closed {
            shared.wake.wait_for(&mut state, TICK);
        }

        // Failures are counted and logged where they happen, and tried again at the next tick.
        state.writer.seal_if_tampered_with();
        if state.sync_error.is_none() && state.writer.stored_bytes <= shared.limits.wait_bytes {
            let _ = state.writer.queue_loss(Timestamp::now());
        }
        let _ = state.writer.flush();
        let unsynced = state.writer.written != state.synced || state.sync_error.is_some();
        let is_losing = state.writer.loss.is_some();
        let loss_file = state.writer.loss_file.clone().filter(|_| is_losing);
        let closed = state.closed;
        drop(state);

        if (unsynced || is_losing) && (closed || sync_timer.fires()) {
            let _ = shared.sync();
            if let Some(file) = loss_file {
                file.sync();
            }
        }
        let synced = shared.state.lock().synced;
        if synced != logged && (closed || log_timer.fires()) {
            tracing::info!("audit head {synced}");
            logged = synced;
        }
        if closed {
            return;
        }
        pruner.lock().run_periodic(shared, age_timer.fires());
    }
}
