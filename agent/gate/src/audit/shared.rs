//! The part of an open trail that callers, the upkeep thread and pruning all use.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use mcpfence_core::record::{Event, Head};
use parking_lot::{Condvar, Mutex};

use super::files;
use super::recover::{self, LastRun, OpenError};
use super::settings::{Settings, TrailLimits};
use super::writer::TrailWriter;

/// Locks are taken in this order: the pruner's, `head_file`, `state`.
pub(super) struct SharedTrail {
    pub dir: PathBuf,
    pub limits: TrailLimits,
    /// Its file lock makes us the only writer. `None` once the trail is closed.
    pub head_file: Mutex<Option<File>>,
    pub state: Mutex<WriteState>,
    pub wake: Condvar,
}

pub(super) struct WriteState {
    pub writer: TrailWriter,
    pub synced: Head,
    /// Lines that cannot be synced are not safe, so none is accepted until a sync succeeds.
    pub sync_error: Option<String>,
    pub sync_errors: u64,
    pub pruned_records: u64,
    /// The upkeep thread sleeps until it is woken.
    pub idle: bool,
    pub closed: bool,
}

impl SharedTrail {
    pub fn open(dir: &Path, settings: &Settings) -> Result<(Self, Option<LastRun>), OpenError> {
        let limits = TrailLimits::of(settings);
        let opened = recover::open(dir, limits)?;
        let shared = Self {
            dir: dir.to_owned(),
            limits,
            head_file: Mutex::new(Some(opened.lock)),
            state: Mutex::new(WriteState {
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

    pub fn stored_bytes(&self) -> u64 {
        self.state.lock().writer.stored_bytes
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
        let unsynced = state.writer.take_unsynced();
        let head = state.writer.written;
        let newest = state.writer.segment().map(|open| open.entry.first);
        let has_new_file = unsynced.len() > 1 || newest.is_none_or(|seq| seq > state.synced.seq);
        drop(state);

        let mut result = unsynced.iter().try_for_each(|file| file.sync_data());
        if has_new_file {
            result = result.and_then(|()| files::sync_dir(&self.dir));
        }
        if result.is_ok()
            && let Some(file) = &*head_file
        {
            // Only a check of the trail's end depends on this, so it may lag.
            let _ = files::write_synced_head(file, head);
        }

        let mut state = self.state.lock();
        match &result {
            Ok(()) => {
                state.synced = head;
                state.sync_error = None;
            }
            Err(error) => {
                if state.sync_error.is_none() {
                    tracing::error!("the audit trail cannot be synced: {error}");
                }
                state.sync_errors += 1;
                state.sync_error = Some(error.to_string());
            }
        }
        result
    }
}
