//! State that survives a crash: each change is appended to a file before it takes effect, and
//! the file is rewritten in the background once it has grown.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::ops::{Deref, DerefMut};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mcpfence_core::record::{Event, Recorder, StateLoss};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::damage::Damage;
use super::lines::{self, StoredLine, encode};

/// The folder of the engine's files, within the state directory.
pub(crate) const DIRECTORY: &str = "judge";
const VERSION: u32 = 1;
/// A file is rewritten when it has doubled, and grown by at least this.
const MIN_GROWTH: usize = 1 << 20;
/// A larger buffer is not kept for the next entry.
const KEPT_BUFFER: usize = 16 << 10;
/// The sticky bit marks a file that lacks a change, since that needs no room on a full disk.
const INCOMPLETE: u32 = 0o1000;

/// A rewrite clones the state under its lock, so a large one must share its parts with the clone.
pub(crate) trait State: Clone + Default {
    const FILE: &str;
    /// What the loss of a line means, for the log and the audit trail.
    const IF_DAMAGED: &str;
    type Entry: Serialize + DeserializeOwned;

    fn apply(&mut self, entry: Self::Entry);

    /// Whether the lines that this entry overrides must leave the disk at the next chance.
    fn removes_secret(_entry: &Self::Entry) -> bool {
        false
    }

    /// Drops what is unsafe to keep once some line is lost.
    fn after_damage(&mut self) {}

    /// The entries that rebuild this state.
    fn snapshot(&self) -> impl Iterator<Item = Self::Entry>;
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
}

pub(crate) struct StateLog<S> {
    path: PathBuf,
    open: Mutex<LoggedState<S>>,
}

/// The state and its file. Only a change that goes through [`Self::commit`] survives a restart.
pub(crate) struct LoggedState<S> {
    state: S,
    file: Option<File>,
    buffer: Vec<u8>,
    /// What was appended while the file is being rewritten.
    tail: Option<Vec<u8>>,
    rewritten_bytes: usize,
    appended_bytes: usize,
    unsynced: bool,
    /// A write has failed, so the file may lack a change.
    stale: bool,
    /// The file holds lines that must go, however small it is.
    must_rewrite: bool,
    errors: u64,
    /// The file is damaged, and must be copied before it is rewritten.
    damage: Option<Damage>,
}

impl<S: State> StateLog<S> {
    /// A disk that cannot be written is no error: the state then lives in memory until it can.
    /// Nor is damage: it is recorded, and the lines that are whole are used.
    pub(crate) fn open(directory: &Path, recorder: &dyn Recorder) -> anyhow::Result<Self> {
        let path = directory.join(S::FILE);
        let found = read::<S>(&path)?;
        let file = open_at_end(&path, found.length);
        let mut open = LoggedState {
            state: found.state,
            stale: file.is_err(),
            errors: file.is_err().into(),
            must_rewrite: found.must_rewrite,
            file: file.ok(),
            buffer: Vec::new(),
            tail: None,
            rewritten_bytes: 0,
            appended_bytes: found.length,
            unsynced: false,
            damage: None,
        };
        if found.damaged_lines > 0 {
            let damage = Damage::new(&path, found.damaged_lines);
            // The recorder counts and reports its own losses.
            let _ = recorder.record(Event::StateLoss(StateLoss {
                file: S::FILE.into(),
                reason: format!("damaged lines: {}; {}", damage.lines, S::IF_DAMAGED),
                copy: Some(damage.copy.display().to_string()),
            }));
            open.damage = Some(damage);
            open.state.after_damage();
            open.must_rewrite = true;
        }
        let log = Self {
            path,
            open: Mutex::new(open),
        };
        if found.damaged_lines > 0 {
            log.maintain();
        }
        Ok(log)
    }

    pub(crate) fn read_only(directory: &Path) -> anyhow::Result<S> {
        read(&directory.join(S::FILE)).map(|found| found.state)
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, LoggedState<S>> {
        self.open.lock()
    }

    #[cfg(test)]
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, LoggedState<S>>> {
        self.open.try_lock()
    }

    pub(crate) fn errors(&self) -> u64 {
        self.lock().errors
    }

    /// Brings the file to disk, and rewrites it if that is due. One thread at a time may call it.
    pub(crate) fn maintain(&self) {
        let mut open = self.lock();
        let has_grown = open.appended_bytes > open.rewritten_bytes.max(MIN_GROWTH);
        let result = if open.stale || open.must_rewrite || has_grown {
            self.rewrite(open)
        } else if std::mem::take(&mut open.unsynced) {
            let file = open.file.as_ref().map(File::try_clone);
            drop(open);
            file.map_or(Ok(()), |file| file?.sync_data())
        } else {
            return;
        };
        if let Err(error) = result {
            // On a full disk, half a draft would take room that the audit trail needs.
            let _ = fs::remove_file(self.draft());
            let mut open = self.lock();
            open.tail = None;
            open.failed(&error);
        }
    }

    /// The name is fixed, so that a draft which a crash left behind is overwritten.
    fn draft(&self) -> PathBuf {
        self.path.with_extension("new")
    }

    /// Holds the lock to clone the state and to swap the files, but not to encode or to sync.
    fn rewrite(&self, mut open: MutexGuard<'_, LoggedState<S>>) -> io::Result<()> {
        let state = open.state.clone();
        let damage = open.damage.clone();
        open.tail = Some(Vec::new());
        // Cleared with the clone, since what is removed after it is still in the new file.
        open.must_rewrite = false;
        drop(open);

        if let Some(damage) = damage {
            damage.keep(&self.path)?;
        }
        let mut bytes = header()?;
        for entry in state.snapshot() {
            encode(&entry, &mut bytes)?;
        }
        let mut file = private().write(true).truncate(true).open(self.draft())?;
        file.write_all(&bytes)?;
        file.sync_data()?;
        // Much can arrive during a sync, and little while that is copied.
        let tail = self.lock().tail.replace(Vec::new()).unwrap_or_default();
        file.write_all(&tail)?;

        let mut open = self.lock();
        let rest = open.tail.take().unwrap_or_default();
        file.write_all(&rest)?;
        fs::rename(self.draft(), &self.path)?;
        let old = open.file.replace(file);
        open.rewritten_bytes = bytes.len();
        open.appended_bytes = tail.len() + rest.len();
        open.stale = false;
        open.damage = None;
        // Closing the old file frees its blocks, which takes a while.
        drop(open);
        drop(old);
        Ok(())
    }
}

impl<S: State> LoggedState<S> {
    /// Appends the entries in one write, and applies them.
    pub(crate) fn commit(&mut self, entries: impl IntoIterator<Item = S::Entry>) {
        let mut buffer = std::mem::take(&mut self.buffer);
        buffer.clear();
        let mut result = Ok(());
        for entry in entries {
            if self.stale && buffer.is_empty() {
                // The write that failed may have left half a line.
                buffer.push(b'\n');
            }
            result = result.and(encode(&entry, &mut buffer));
            self.must_rewrite |= S::removes_secret(&entry);
            self.state.apply(entry);
        }
        if let Some(file) = &mut self.file
            && !buffer.is_empty()
        {
            result = result.and(file.write_all(&buffer));
            self.unsynced = true;
        }
        if let Some(tail) = &mut self.tail {
            tail.extend(&buffer);
        }
        self.appended_bytes += buffer.len();
        if let Err(error) = result {
            if let Some(file) = &self.file {
                let _ = file.set_permissions(Permissions::from_mode(0o600 | INCOMPLETE));
            }
            self.failed(&error);
        }
        if buffer.capacity() <= KEPT_BUFFER {
            self.buffer = buffer;
        }
    }

    #[cfg(test)]
    pub(crate) fn force_rewrite(&mut self) {
        self.must_rewrite = true;
    }

    fn failed(&mut self, error: &io::Error) {
        if !self.stale {
            tracing::warn!(
                "cannot write {}; its state is kept in memory: {error}",
                S::FILE
            );
        }
        self.stale = true;
        self.errors += 1;
    }
}

impl<S> Deref for LoggedState<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S> DerefMut for LoggedState<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.state
    }
}

#[derive(Default)]
struct Found<S> {
    state: S,
    /// Without the zeros that a power cut can leave at the end of a file.
    length: usize,
    damaged_lines: usize,
    must_rewrite: bool,
}

fn read<S: State>(path: &Path) -> anyhow::Result<Found<S>> {
    let mut found = Found::<S>::default();
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(found),
        bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
    };
    let last = bytes.iter().rposition(|&byte| byte != 0);
    found.length = last.map_or(0, |last| last + 1);
    for (index, line) in lines::decode(&bytes[..found.length]).enumerate() {
        found.must_rewrite |= matches!(line, StoredLine::Unchecked(_));
        match line {
            StoredLine::Checked(json) | StoredLine::Unchecked(json) => {
                if index == 0
                    && let Ok(Header { version }) = serde_json::from_slice(json)
                {
                    check_version(path, version)?;
                } else if let Ok(entry) = serde_json::from_slice(json) {
                    found.must_rewrite |= S::removes_secret(&entry);
                    found.state.apply(entry);
                } else {
                    found.damaged_lines += 1;
                }
            }
            StoredLine::Torn => {}
            StoredLine::Damaged => found.damaged_lines += 1,
        }
    }
    if fs::metadata(path).is_ok_and(|it| it.permissions().mode() & INCOMPLETE != 0) {
        found.damaged_lines += 1;
    }
    if found.damaged_lines > 0 {
        tracing::error!("{} is damaged; {}", path.display(), S::IF_DAMAGED);
    }
    Ok(found)
}

fn open_at_end(path: &Path, length: usize) -> io::Result<File> {
    let mut file = private().append(true).open(path)?;
    file.set_len(length as u64)?;
    if length == 0 {
        file.write_all(&header()?)?;
    } else {
        // This ends a line that a crash cut short.
        file.write_all(b"\n")?;
    }
    Ok(file)
}

pub(crate) fn check_version(path: &Path, version: u32) -> anyhow::Result<()> {
    if version > VERSION {
        let path = path.display();
        bail!(
            "{path} has format version {version}, and this mcpfence reads up to {VERSION}; upgrade it, or remove the file"
        );
    }
    Ok(())
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.create(true).mode(0o600);
    options
}

fn header() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode(&Header { version: VERSION }, &mut bytes)?;
    Ok(bytes)
}
