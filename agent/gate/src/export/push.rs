//! Follows the trail and sends it on, from a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::collector::{Answer, Collector};
use super::cursor;
use super::otlp::Entry;
use super::settings::ExportSettings;
use crate::audit::{Progress, Query, Scan, Trail};
use crate::monitor::MonitorClient;

/// Of the trail's lines. A request is about twice that before it is packed.
const BATCH_BYTES: usize = 512 << 10;
const IDLE_PAUSE: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);

/// Counts are since the gate started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExportStatus {
    /// The `seq` of the last record that needs no more sending.
    pub cursor: u64,
    pub lag_records: u64,
    /// The time of the oldest record that is being sent.
    pub oldest: Option<Timestamp>,
    /// Rejected by the endpoint, or pruned or damaged before they were sent.
    pub lost_records: u64,
    pub failures: u64,
    /// Why the last request failed, if it did.
    pub error: Option<String>,
}

pub struct Export {
    trail: Arc<Trail>,
    status: Mutex<ExportStatus>,
    changed: Condvar,
}

impl Export {
    /// `None` unless the settings ask for it.
    pub(crate) fn start(
        settings: &ExportSettings,
        trail: &Arc<Trail>,
        monitor: &MonitorClient,
    ) -> Result<Option<Arc<Self>>> {
        let Some(uri) = settings.uri()? else {
            return Ok(None);
        };
        let status = ExportStatus {
            cursor: cursor::read(trail.dir()),
            ..ExportStatus::default()
        };
        let export = Arc::new(Self {
            trail: Arc::clone(trail),
            status: status.into(),
            changed: Condvar::new(),
        });
        // Open sessions depend on the daemon, so a key that cannot be read must not keep it down.
        match Collector::new(uri, settings, monitor) {
            Ok(collector) => {
                let export = Arc::clone(&export);
                let thread = std::thread::Builder::new().name("export".into());
                thread.spawn(move || export.run(&collector))?;
            }
            Err(error) => export.fail(format!("{error:#}")),
        }
        Ok(Some(export))
    }

    pub(crate) fn status(&self) -> ExportStatus {
        let mut status = self.status.lock().clone();
        status.lag_records = self.trail.head().seq.saturating_sub(status.cursor);
        status
    }

    /// For a trail that is closed, and that no later daemon may come back to.
    pub(crate) fn finish_within(&self, patience: Duration) {
        let last = self.trail.head().seq;
        let mut status = self.status.lock();
        self.changed.notify_all();
        let is_under_way = |it: &mut ExportStatus| it.cursor < last && it.error.is_none();
        self.changed
            .wait_while_for(&mut status, is_under_way, patience);
        if status.cursor < last {
            tracing::warn!("the records after {} were not exported", status.cursor);
        }
    }

    fn run(&self, collector: &Collector) {
        let mut scan = None;
        loop {
            let mut lines = Vec::new();
            let progress = self.read(&mut scan, &mut lines).unwrap_or_else(|error| {
                tracing::warn!("the export starts again from its cursor: {error:#}");
                scan = None;
                Progress::CaughtUp
            });
            let entries = Vec::from_iter(lines.split(|byte| *byte == b'\n').flat_map(Entry::of));
            if let Err(error) = self.deliver(collector, &entries) {
                return self.fail(format!("{error}; mend that, and restart the daemon"));
            }
            if progress == Progress::CaughtUp {
                self.changed.wait_for(&mut self.status.lock(), IDLE_PAUSE);
            }
        }
    }

    fn read(&self, scan: &mut Option<Scan>, lines: &mut Vec<u8>) -> Result<Progress> {
        let scan = match scan {
            Some(scan) => scan,
            None => {
                let query = Query {
                    after: Some(self.status.lock().cursor),
                    follow: true,
                    ..Query::default()
                };
                scan.insert(Scan::new(self.trail.dir(), &query, None)?)
            }
        };
        let mut progress = Progress::More;
        while progress == Progress::More && lines.len() < BATCH_BYTES {
            progress = scan.step_into(lines)?;
        }
        // An outage can be long, and must not pin a file that has been pruned.
        scan.rest();
        Ok(progress)
    }

    /// Returns once none of them needs sending again. An error ends the export.
    fn deliver(&self, collector: &Collector, entries: &[Entry<'_>]) -> Result<()> {
        let Some((first, last)) = entries.first().zip(entries.last()) else {
            return Ok(());
        };
        self.status.lock().oldest = Some(first.fields.time);
        let count = entries.len() as u64;
        let mut backoff = FIRST_BACKOFF;
        let (rejected, error) = loop {
            match collector.send(entries) {
                Answer::Taken(rejected) => break (rejected, None),
                Answer::Later(cause, asked) => {
                    self.fail(cause);
                    // Hosts that lost the endpoint together must not come back together.
                    std::thread::sleep(asked + backoff.mul_f32(0.5 + fastrand::f32() / 2.0));
                    backoff = (backoff * 2).min(MAX_BACKOFF);
                }
                Answer::TooLarge if count > 1 => {
                    let (earlier, later) = entries.split_at(entries.len() / 2);
                    self.deliver(collector, earlier)?;
                    return self.deliver(collector, later);
                }
                Answer::TooLarge => break (count, Some("a record is too large for it".to_owned())),
                Answer::Rejected(cause) => break (count, Some(cause)),
                Answer::Misconfigured(cause) => bail!(cause),
            }
        };
        if rejected > 0 {
            let span = first.fields.seq..=last.fields.seq;
            tracing::warn!("the OTLP endpoint rejected {rejected} of the records {span:?}");
        }
        if let Err(error) = cursor::write(self.trail.dir(), last.head()) {
            tracing::warn!("cannot note what has been exported: {error}");
        }
        let mut status = self.status.lock();
        // What was pruned before the export began is no loss.
        if status.cursor > 0 {
            status.lost_records += last.fields.seq.saturating_sub(status.cursor + count);
        }
        status.lost_records += rejected;
        status.failures += u64::from(error.is_some());
        status.cursor = last.fields.seq;
        status.oldest = None;
        status.error = error;
        self.changed.notify_all();
        Ok(())
    }

    fn fail(&self, cause: String) {
        let mut status = self.status.lock();
        if status.error.as_ref() != Some(&cause) {
            tracing::warn!("cannot export the audit trail: {cause}");
        }
        status.failures += 1;
        status.error = Some(cause);
        self.changed.notify_all();
    }
}
