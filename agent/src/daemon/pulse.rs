//! What a healthy daemon does once a second.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mcpfence_core::identity::{Caller, Miss, MissReason, Transport};
use mcpfence_core::record::{Event, GapRecord, Recorder};

use crate::audit::Trail;
use crate::capture::Capture;
use crate::probe::Losses;
use crate::sys::{memory, systemd};

/// The longest that a hung daemon goes on stopping new servers.
pub const LEASE: Duration = Duration::from_secs(5);
const BEATS_PER_TRIM: u64 = 5;

pub struct Pulse {
    capture: Arc<Capture>,
    trail: Arc<Trail>,
    term: Duration,
    renewed: Timestamp,
    losses: Losses,
    beats: u64,
}

impl Pulse {
    /// Arms the kernel programs, for `term` at a time.
    pub fn start(capture: Arc<Capture>, trail: Arc<Trail>, term: Duration) -> Self {
        capture.tables.lease.set(term);
        Self {
            capture,
            trail,
            term,
            renewed: Timestamp::now(),
            losses: Losses::default(),
            beats: 0,
        }
    }

    pub fn beat(&mut self) {
        // If the disk hangs then so do we, and the lease lapses before servers pile up held.
        self.trail.flush();
        self.renew();
        self.record_losses();
        self.beats += 1;
        if self.beats % BEATS_PER_TRIM == 1 {
            memory::trim();
        }
    }

    fn renew(&mut self) {
        let lease = &self.capture.tables.lease;
        let has_lapsed = lease.has_lapsed();
        lease.set(self.term);
        systemd::feed_watchdog();
        let last = std::mem::replace(&mut self.renewed, Timestamp::now());
        if has_lapsed {
            tracing::warn!("the daemon stalled, and new servers started ungoverned meanwhile");
            self.trail.record_soon(Event::Gap(GapRecord {
                since: Some(last),
                reason: "stalled".to_owned(),
                ..GapRecord::default()
            }));
        }
    }

    fn record_losses(&mut self) {
        let now = self.capture.tables.losses();
        let before = std::mem::replace(&mut self.losses, now);
        for (count, what) in [
            (
                now.holds.saturating_sub(before.holds),
                "reads found no room to be held",
            ),
            (
                now.watches.saturating_sub(before.watches),
                "processes found no room to be watched",
            ),
            (
                now.skipped.saturating_sub(before.skipped),
                "system calls were not shown to our hook",
            ),
        ] {
            if count > 0 {
                self.capture.judges.missed(Miss {
                    reason: MissReason::EventLost,
                    transport: Transport::Stdio,
                    server: None,
                    server_process: None,
                    caller: Caller::default(),
                    killed: false,
                    detail: format!("{count} {what}"),
                });
            }
        }
    }
}
