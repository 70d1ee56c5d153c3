//! What `status` and the metrics say about the kernel side.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::capture::Capture;
use crate::control::{DaemonStatus, DaemonView};
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;

pub struct View {
    pub scope: Scope,
    pub guardian: Option<Process>,
    pub capture: Arc<Capture>,
}

impl DaemonView for View {
    fn status(&self) -> DaemonStatus {
        let tables = &self.capture.tables;
        let (hold_time, losses) = (self.capture.hold_time.lock().clone(), tables.losses());
        let (holds_open, watched) = (tables.holds.all().len(), tables.watched_count());
        let named = |(name, count): (&str, u64)| (name.to_owned(), count);
        let kernel_losses = [
            ("hold", losses.holds),
            ("watch", losses.watches),
            ("skipped", losses.skipped),
        ];
        let maps = [
            ("holds", holds_open as u64),
            ("watched", watched as u64),
            (
                "http_connections",
                self.capture.http.relay.connection_count() as u64,
            ),
            ("dismissed", tables.dismissed_count() as u64),
        ];
        let is_guarded = self
            .guardian
            .as_ref()
            .is_some_and(|it| !it.ends_within(Duration::ZERO));
        let warning = "the guardian has died, so a crash could leave servers stopped: restart";
        DaemonStatus {
            warnings: (!is_guarded)
                .then(|| warning.to_owned())
                .into_iter()
                .collect(),
            scope: self.scope.to_string(),
            holds: hold_time.count(),
            holds_open: holds_open as u64,
            dismissed: self.capture.dismissed.load(Ordering::Relaxed),
            hold_time,
            watched: watched as u64,
            kernel_losses: kernel_losses.map(named).into(),
            maps: maps.map(named).into(),
            listeners: self.capture.http.relay.listeners().governed(),
        }
    }
}
