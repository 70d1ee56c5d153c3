//! The trail as the daemon writes it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use jiff::Timestamp;
use mcpfence_core::record::{Event, Head, KeepValues, RecordError, Recorder};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::prune::Pruner;
use super::recover::{self, LastRun, OpenError};
use super::settings::{Limits, Settings};
use super::verify::{Report, verify_up_to};
use super::writer::Writer;
use super::{ScanError, files, upkeep};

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
    shared: Arc<Shared>,
    upkeep: Mutex<Option<JoinHandle<()>>>,
    settings: Settings,
    key: [u8; 32],
    last_run: Option<LastRun>,
}

/// What callers share with the upkeep thread. Locks are taken in the order of the fields.
pub(super) struct Shared {
    pub dir: PathBuf,
    pub limits: Limits,
    pub pruner: Mutex<Pruner>,
    /// `None` once the trail is closed.
    head_file: Mutex<Option<File>>,
    pub state: Mutex<State>,
    pub wake: Condvar,
}

pub(super) struct State {
    pub writer: Writer,
    pub synced: Head,
    /// Lines that cannot be synced are not safe, so none is accepted until a sync succeeds.
    pub sync_error: Option<String>,
    pub sync_errors: u64,
    pub pruned_records: u64,
    /// The upkeep thread sleeps until it is woken.
    pub idle: bool,
    pub closed: bool,
}

impl Trail {
    pub fn open(dir: &Path, settings: &Settings) -> Result<Arc<Self>, OpenError> {
        let failed = |error| OpenError::Io(dir.to_owned(), error);
        let (shared, last_run) = Shared::open(dir, settings)?;
        let key = recover::digest_key(dir).map_err(failed)?;
        let shared = Arc::new(shared);
        let (for_thread, sync_interval) = (Arc::clone(&shared), settings.sync_interval);
        let thread = thread::Builder::new().name("audit".into());
        let upkeep = thread.spawn(move || upkeep::run(&for_thread, sync_interval));
        Ok(Arc::new(Self {
            shared,
            upkeep: Mutex::new(Some(upkeep.map_err(failed)?)),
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

    fn submit(&self, mut event: Event, at_once: bool) -> io::Result<u64> {
        event.sanitize();
        let (mut state, refusal) = self.shared.room();
        if std::mem::take(&mut state.idle) {
            self.shared.wake.notify_one();
        }
        let writer = &mut state.writer;
        let queued = match refusal {
            Some(error) => Err(error),
            None => writer.queue(&event, Timestamp::now()),
        };
        if let Err(error) = &queued {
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
        let _ = self.submit(event, false);
    }

    fn digest(&self, bytes: &[u8]) -> String {
        hex::encode(&blake3::keyed_hash(&self.key, bytes).as_bytes()[..DIGEST_BYTES])
    }

    fn keeps(&self) -> KeepValues {
        self.settings.keep_values
    }
}

impl Shared {
    fn open(dir: &Path, settings: &Settings) -> Result<(Self, Option<LastRun>), OpenError> {
        let limits = Limits::of(settings);
        let opened = recover::open(dir, limits)?;
        let shared = Self {
            dir: dir.to_owned(),
            limits,
            pruner: Mutex::default(),
            head_file: Mutex::new(Some(opened.lock)),
            state: Mutex::new(State {
                synced: Head::default(),
                writer: opened.writer,
                sync_error: None,
                sync_errors: 0,
                pruned_records: 0,
                idle: false,
                closed: false,
            }),
            wake: Condvar::new(),
        };
        Ok((shared, opened.last_run))
    }

    /// Locks the state once there is room for a record, or with the reason why there is none.
    fn room(&self) -> (MutexGuard<'_, State>, Option<io::Error>) {
        let mut state = self.state.lock();
        loop {
            let closed = state.closed.then(|| "the daemon is stopping".to_owned());
            if let Some(reason) = closed.or_else(|| state.sync_error.clone()) {
                return (state, Some(io::Error::other(reason)));
            }
            if state.writer.stored_bytes <= self.limits.wait_bytes {
                return (state, None);
            }
            let prune = || self.pruner.lock().shrink_to(self, self.limits.wait_bytes);
            if let Err(error) = MutexGuard::unlocked(&mut state, prune) {
                return (state, Some(error));
            }
        }
    }

    /// Writes a record of the trail's own, which may use the room that is kept for pruning.
    pub fn write_durably(&self, event: &Event) -> io::Result<u64> {
        let mut state = self.state.lock();
        let seq = state.writer.queue(event, Timestamp::now())?;
        state.writer.flush()?;
        drop(state);
        // If the sync fails the line is there all the same, and the next sync is retried.
        let _ = self.sync();
        Ok(seq)
    }

    /// Puts all that is written on disk, without holding up the writer.
    pub fn sync(&self) -> io::Result<()> {
        let head_file = self.head_file.lock();
        let mut state = self.state.lock();
        let (unsynced, head) = (state.writer.take_unsynced(), state.writer.written);
        let newest = state.writer.segment().map(|open| open.entry.first);
        let has_new_file = unsynced.len() > 1 || newest.is_none_or(|seq| seq > state.synced.seq);
        drop(state);

        let mut result = unsynced.iter().try_for_each(|file| file.sync_data());
        if has_new_file {
            result = result.and_then(|()| files::sync_dir(&self.dir));
        }
        if let (Ok(()), Some(file)) = (&result, &*head_file) {
            // Only a check of the trail's end depends on this, so it may lag.
            let _ = files::write_synced_head(file, head);
        }

        let mut state = self.state.lock();
        match &result {
            Ok(()) => state.synced = head,
            Err(_) => state.sync_errors += 1,
        }
        let error = result.as_ref().err();
        if let (Some(error), None) = (error, &state.sync_error) {
            tracing::error!("the audit trail cannot be synced: {error}");
        }
        state.sync_error = error.map(ToString::to_string);
        result
    }
}

/// Adds one record while no daemon runs. Nothing is pruned, so the caps need not be known.
pub fn append(dir: &Path, mut event: Event) -> Result<u64, OpenError> {
    event.sanitize();
    let (shared, _) = Shared::open(dir, &Settings::default())?;
    let written = shared.write_durably(&event);
    written.map_err(|error| OpenError::Io(dir.to_owned(), error))
}
