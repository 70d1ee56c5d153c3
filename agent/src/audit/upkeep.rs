//! The thread that writes queued lines, syncs, prunes and logs the head. It sleeps when idle.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use mcpfence_core::record::{Head, mask};

use super::trail::Shared;

const TICK: Duration = Duration::from_millis(100);
const HEAD_LOG_INTERVAL: Duration = Duration::from_secs(60);
const MAX_AGE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);

struct Timer {
    interval: Duration,
    last: Option<Instant>,
}

impl Timer {
    fn new(interval: Duration) -> Self {
        let last = None;
        Self { interval, last }
    }

    fn left(&self) -> Duration {
        let left = |last: Instant| self.interval.saturating_sub(last.elapsed());
        self.last.map_or(Duration::ZERO, left)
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

pub(super) fn run(shared: &Shared, sync_interval: Duration) {
    let age_interval = shared.limits.segment_span.min(MAX_AGE_CHECK_INTERVAL);
    let mut age_timer = Timer::new(age_interval.max(TICK));
    let mut sync_timer = Timer::new(sync_interval);
    let mut log_timer = Timer::new(HEAD_LOG_INTERVAL);
    let mut logged = Head::default();
    // Here, so that the first call does not wait for it.
    mask::prepare();
    loop {
        let mut state = shared.state.lock();
        let settled = state.writer.written == state.synced
            && state.writer.buffered_bytes() == 0
            && state.writer.stored_bytes <= shared.limits.prune_bytes
            && state.writer.loss.is_none()
            && state.sync_error.is_none();
        if settled && !state.closed {
            let log_due = (logged != state.synced).then(|| log_timer.left());
            let sleep = log_due.unwrap_or(Duration::MAX).min(age_timer.left());
            state.idle = true;
            shared.wake.wait_for(&mut state, sleep);
            state.idle = false;
        }
        // A queued line most often leaves with the next call's, in the same write.
        if !state.closed {
            shared.wake.wait_for(&mut state, TICK);
        }

        // Failures are counted and logged where they happen, and tried again at the next tick.
        state.writer.leave_if_disturbed();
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
        shared.pruner.lock().tend(shared, age_timer.fires());
    }
}
