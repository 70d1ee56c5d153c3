//! The trail as the daemon writes it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use jiff::Timestamp;
use mcpfence_core::record::{Event, Head, KeepValues, RecordError, Recorder};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::prune::Pruner;
use super::recover::{self, LastRun, OpenError};
use super::scan::ScanError;
use super::settings::Settings;
use super::shared::{SharedTrail, WriteState};
use super::upkeep;
use super::verify::{Report, verify_up_to};

/// Queued lines are written early once there are this many bytes of them.
const MAX_QUEUED_BYTES: u64 = 16 << 10;

const DIGEST_BYTES: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    pub head: Head,
    pub bytes: u64,
    pub max_bytes: u64,
    pub disk_free_bytes: Option<u64>,
    /// Why records cannot be written now.
    pub failing: Option<String>,
    /// Since the daemon started.
    pub lost_records: u64,
    pub lost_calls: u64,
    pub sync_errors: u64,
    pub pruned_records: u64,
}

pub struct Trail {
    shared: Arc<SharedTrail>,
    pruner: Arc<Mutex<Pruner>>,
    upkeep: Mutex<Option<JoinHandle<()>>>,
    settings: Settings,
    key: [u8; 32],
    last_run: Option<LastRun>,
}

impl Trail {
    pub fn open(dir: &Path, settings: &Settings) -> Result<Arc<Self>, OpenError> {
        let (shared, last_run) = SharedTrail::open(dir, settings)?;
        let key = recover::digest_key(dir).map_err(OpenError::io(dir))?;
        let shared = Arc::new(shared);
        let pruner = Arc::default();
        let upkeep = upkeep::spawn(
            Arc::clone(&shared),
            Arc::clone(&pruner),
            settings.sync_interval,
        );
        Ok(Arc::new(Self {
            shared,
            pruner,
            upkeep: Mutex::new(Some(upkeep.map_err(OpenError::io(dir))?)),
            settings: settings.clone(),
            key,
            last_run,
        }))
    }

    pub fn dir(&self) -> &Path {
        &self.shared.dir
    }

    /// `None` if no daemon has written here before.
    pub fn last_run(&self) -> Option<LastRun> {
        self.last_run
    }

    /// The newest record that a reader can see.
    pub fn head(&self) -> Head {
        self.shared.state.lock().writer.written
    }

    /// Writes what is queued, so that a reader sees it.
    pub fn flush(&self) {
        // A failure is counted, and shown by `health`.
        let _ = self.shared.state.lock().writer.flush();
    }

    /// Also checks the end against what was written, whatever the files say.
    pub fn verify(&self, heads: &[Head]) -> Result<Report, ScanError> {
        self.flush();
        verify_up_to(self.dir(), heads, Some(self.head()))
    }

    pub fn health(&self) -> Health {
        let disk = rustix::fs::statvfs(self.dir()).ok();
        let state = self.shared.state.lock();
        let loss = state.writer.loss.as_ref().map(|loss| loss.reason.clone());
        Health {
            head: state.writer.written,
            bytes: state.writer.stored_bytes,
            max_bytes: self.settings.max_size.as_u64(),
            disk_free_bytes: disk.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)),
            failing: state.sync_error.clone().or(loss),
            lost_records: state.writer.lost.records,
            lost_calls: state.writer.lost.calls,
            sync_errors: state.sync_errors,
            pruned_records: state.pruned_records,
        }
    }

    /// Syncs the trail, logs its head and lets the next writer in. Later records are refused.
    pub fn close(&self) {
        let Some(upkeep) = self.upkeep.lock().take() else {
            return;
        };
        self.shared.state.lock().closed = true;
        self.shared.wake.notify_one();
        let _ = upkeep.join();
        let mut state = self.shared.state.lock();
        if let Some(loss) = &state.writer.loss {
            tracing::error!(
                records = loss.records,
                calls = loss.calls,
                "the audit trail is closed with lost records that it could not yet report"
            );
        }
        state.writer.loss_file = None;
        drop(state);
        self.shared.head_file.lock().take();
    }

    /// Locks the state once there is room for a record, or with the reason why there is none.
    fn make_room(&self) -> (MutexGuard<'_, WriteState>, io::Result<()>) {
        let max_bytes = self.shared.limits.wait_bytes;
        let mut state = self.shared.state.lock();
        loop {
            if state.closed {
                return (state, Err(io::Error::other("the daemon is stopping")));
            }
            if let Some(reason) = state.sync_error.clone() {
                return (state, Err(io::Error::other(reason)));
            }
            if state.writer.stored_bytes <= max_bytes {
                return (state, Ok(()));
            }
            let pruned = MutexGuard::unlocked(&mut state, || {
                self.pruner.lock().shrink_to(&self.shared, max_bytes)
            });
            if pruned.is_err() {
                return (state, pruned);
            }
        }
    }

    fn submit(&self, mut event: Event, at_once: bool) -> io::Result<u64> {
        event.sanitize();
        let (mut state, room) = self.make_room();
        if std::mem::take(&mut state.idle) {
            self.shared.wake.notify_one();
        }
        let writer = &mut state.writer;
        let queued = room.and_then(|()| writer.queue(&event, Timestamp::now()));
        if let Err(error) = &queued {
            // Earlier lines go first. If they fail too, the writer counts them.
            let _ = writer.flush();
            writer.lose(matches!(event, Event::Call(_)), &error.to_string());
        } else if at_once || writer.buffered_bytes() > MAX_QUEUED_BYTES {
            writer.flush()?;
        }
        queued
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        self.close();
    }
}

impl Recorder for Trail {
    fn record(&self, event: Event) -> Result<u64, RecordError> {
        self.submit(event, true).map_err(|error| RecordError {
            cause: error.to_string(),
            on_failure: self.settings.on_failure,
        })
    }

    fn record_soon(&self, event: Event) {
        // A failure is counted, and shown by `health`.
        let _ = self.submit(event, false);
    }

    fn digest(&self, bytes: &[u8]) -> String {
        hex::encode(&blake3::keyed_hash(&self.key, bytes).as_bytes()[..DIGEST_BYTES])
    }

    fn keeps(&self) -> KeepValues {
        self.settings.keep_values
    }
}

/// Adds one record while no daemon runs. Nothing is pruned, so the caps need not be known.
pub fn append(dir: &Path, mut event: Event) -> Result<u64, OpenError> {
    event.sanitize();
    let (shared, _) = SharedTrail::open(dir, &Settings::default())?;
    shared.write_durably(&event).map_err(OpenError::io(dir))
}
