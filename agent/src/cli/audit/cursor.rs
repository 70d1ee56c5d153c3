//! A file that says how far a reader has got.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, bail};
use jiff::Timestamp;
use mcpfence_core::record::Summary;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use serde::{Deserialize, Serialize};

use crate::audit::Query;
use crate::control::{Records, Source};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct SavedPosition {
    v: u32,
    seq: u64,
    time: Timestamp,
}

pub(crate) struct CursorFile<'a> {
    path: &'a Path,
}

impl<'a> CursorFile<'a> {
    pub fn new(path: &'a Path) -> Self {
        Self { path }
    }

    /// Makes `query` start after the saved record, if there is one.
    pub fn resume(&self, source: &Source, query: &mut Query) -> anyhow::Result<()> {
        let path = self.path.display();
        let saved = self
            .load()
            .with_context(|| format!("cannot read the cursor file {path}"))?;
        let Some(saved) = saved else {
            return Ok(());
        };
        query.last = None;
        if is_in_trail(source, &saved)? {
            query.after = Some(saved.seq);
        } else {
            // After a power cut, the numbers of records that were never synced are used again.
            eprintln!(
                "mcpfence: the trail no longer has record {} as it was read; going on from its time",
                saved.seq
            );
            query.since = query.since.max(Some(saved.time));
        }
        Ok(())
    }

    fn load(&self) -> anyhow::Result<Option<SavedPosition>> {
        let bytes = match fs::read(self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        if bytes.is_empty() {
            return Ok(None);
        }
        let position: SavedPosition = serde_json::from_slice(&bytes)?;
        if position.v > VERSION {
            bail!("it was written by a newer mcpfence");
        }
        Ok(Some(position))
    }

    pub fn save(&self, printed: &Summary<'_>) -> anyhow::Result<()> {
        let position = SavedPosition {
            v: VERSION,
            seq: printed.seq,
            time: printed.time.parse()?,
        };
        self.replace(&(serde_json::to_string(&position)? + "\n"))
            .with_context(|| format!("cannot write the cursor file {}", self.path.display()))
    }

    /// The new file gets the mode that `fs::write` would give it.
    fn replace(&self, text: &str) -> io::Result<()> {
        let mut draft = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(self.path.with_file_name("."))?;
        draft.write_all(text.as_bytes())?;
        draft.persist(self.path)?;
        Ok(())
    }
}

/// A record that was pruned counts as having been there.
fn is_in_trail(source: &Source, saved: &SavedPosition) -> anyhow::Result<bool> {
    let mut records = source.records(&Query {
        after: Some(saved.seq.saturating_sub(1)),
        ..Query::default()
    })?;
    if saved.seq < records.extent().complete_from {
        return Ok(true);
    }
    while let Some(batch) = records.next_batch()? {
        if let Some(first) = Records::lines(&batch).find_map(Summary::of) {
            return Ok(first.seq == saved.seq && first.time.parse().ok() == Some(saved.time));
        }
    }
    Ok(false)
}

/// Holds back the signals that ask us to stop, so that what is printed is also saved.
pub(crate) struct BlockedSignals(Option<SigSet>);

impl BlockedSignals {
    pub fn begin() -> Self {
        let stops = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
        Self(stops.thread_swap_mask(SigmaskHow::SIG_BLOCK).ok())
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        if let Some(before) = self.0 {
            let _ = before.thread_set_mask();
        }
    }
}
