//! Takes the state directory for writing, and finds where and how the last run ended.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mcpfence_core::record::line::{self, Link};
use mcpfence_core::record::{Event, GapRecord, Head, RecoveryRecord, Summary};

use super::files::{self, FileKind, TrailFile};
use super::lines::{BackwardLines, ForwardLines};
use super::settings::TrailLimits;
use super::writer::{Segment, TrailWriter};

/// Long enough for a daemon that was just killed to be gone.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another mcpfence is writing to {0}; stop it, or choose another --state-dir")]
    Busy(PathBuf),
    #[error("the audit trail in {0} was written by a newer mcpfence")]
    Newer(PathBuf),
    #[error("cannot open the audit trail in {0}")]
    Io(PathBuf, #[source] io::Error),
}

impl OpenError {
    /// For `map_err`.
    pub(super) fn io(dir: &Path) -> impl Fn(io::Error) -> Self {
        |error| Self::Io(dir.to_owned(), error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    Crash,
    Stopped,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastRun {
    /// When it stopped or, after a crash, when it wrote its last record.
    pub time: Timestamp,
    pub ending: Ending,
}

impl LastRun {
    /// The record of the time between that run and this one.
    pub fn gap(self, sessions_resumed: u64, sessions_closed: u64) -> Event {
        Event::Gap(GapRecord {
            since: Some(self.time),
            reason: self.ending.to_string(),
            sessions_resumed,
            sessions_closed,
        })
    }
}

pub(crate) struct RecoveredTrail {
    /// The head file. Its lock makes us the only writer.
    pub lock: File,
    pub writer: TrailWriter,
    pub last_run: Option<LastRun>,
}

pub(crate) fn open(dir: &Path, limits: TrailLimits) -> Result<RecoveredTrail, OpenError> {
    let lock = lock(dir).map_err(|error| match error.kind() {
        io::ErrorKind::WouldBlock => OpenError::Busy(dir.to_owned()),
        _ => OpenError::Io(dir.to_owned(), error),
    })?;
    let mut segments = files::list(dir).map_err(OpenError::io(dir))?;
    segments.retain(|entry| entry.kind == FileKind::Segment);
    let end = TrailEnd::find(dir, &segments).map_err(OpenError::io(dir))?;
    if end.version > u64::from(line::VERSION) {
        return Err(OpenError::Newer(dir.to_owned()));
    }
    Ok(RecoveredTrail {
        lock,
        writer: resume(dir, limits, segments.pop(), &end).map_err(OpenError::io(dir))?,
        last_run: end.last_run,
    })
}

fn lock(dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let path = dir.join(files::HEAD_FILE);
    // Whoever can open the file can also lock it.
    let mut options = files::options();
    let file = options.write(true).create(true).mode(0o600).open(path)?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return Ok(result.map(|()| file)?),
        }
    }
}

/// What the last lines of the trail say.
#[derive(Default)]
struct TrailEnd {
    version: u64,
    /// The last record and its time.
    last: Option<(Head, Timestamp)>,
    last_run: Option<LastRun>,
}

impl TrailEnd {
    fn find(dir: &Path, segments: &[TrailFile]) -> io::Result<Self> {
        let mut end = Self::default();
        let mut was_off = false;
        let mut stopped = None;
        for entry in segments.iter().rev() {
            let Some(file) = entry.open(dir)? else {
                continue;
            };
            let mut lines = BackwardLines::new(file)?;
            while let Some(line) = lines.previous_line()? {
                let line = line.strip_suffix(b"\n").unwrap_or(line);
                let Some(summary) = Summary::of(line) else {
                    continue;
                };
                end.version = end.version.max(summary.version);
                let (Some(Link { hash, .. }), Ok(time)) = (Link::of(line), summary.time.parse())
                else {
                    continue;
                };
                let seq = summary.seq;
                end.last.get_or_insert((Head { seq, hash }, time));
                match summary.kind {
                    "on" | "prune" | "recovery" | "loss" => {}
                    "off" => was_off = true,
                    "stop" if stopped.is_none() => stopped = Some(time),
                    _ => {
                        let ending = match (was_off, stopped) {
                            (true, _) => Ending::Off,
                            (false, Some(_)) => Ending::Stopped,
                            (false, None) => Ending::Crash,
                        };
                        let time = stopped.unwrap_or(time);
                        end.last_run = Some(LastRun { time, ending });
                        return Ok(end);
                    }
                }
            }
        }
        Ok(end)
    }
}

fn resume(
    dir: &Path,
    limits: TrailLimits,
    newest: Option<TrailFile>,
    end: &TrailEnd,
) -> io::Result<TrailWriter> {
    let (found, last_time) = end.last.unwrap_or((Head::default(), Timestamp::UNIX_EPOCH));
    let mut recovery = RecoveryRecord::default();
    let mut segment = None;
    if let Some(entry) = newest {
        let path = dir.join(&entry.name);
        let file = files::options().read(true).append(true).open(path)?;
        recovery.file.clone_from(&entry.name);
        recovery.torn_bytes = mend_last_line(&file)?;
        let mut lines = ForwardLines::new(file.try_clone()?);
        let first = lines.next_line()?.and_then(Summary::of);
        let started = first.and_then(|first| first.time.parse().ok());
        segment = Some(Segment {
            entry,
            bytes: file.metadata()?.len(),
            file: Arc::new(file),
            started: started.unwrap_or(last_time),
        });
    }

    // Going on from a synced record that is gone leaves the hole in the chain for all to see.
    let synced = files::read_synced_head(dir).filter(|synced| synced.seq >= found.seq);
    let head = synced.unwrap_or(found);
    recovery.missing = head.seq - found.seq;
    let segment = segment.filter(|open| open.entry.first <= head.seq.saturating_add(1));

    let mut writer = TrailWriter::new(dir.to_owned(), limits, segment, head, last_time)?;
    if recovery.torn_bytes > 0 || recovery.missing > 0 {
        tracing::warn!(
            torn_bytes = recovery.torn_bytes,
            missing_records = recovery.missing,
            "the audit trail did not end with its last record"
        );
        writer.queue(&Event::Recovery(recovery), Timestamp::now())?;
    }
    Ok(writer)
}

/// Removes a half-written last line, and gives its length.
fn mend_last_line(mut file: &File) -> io::Result<u64> {
    let mut lines = BackwardLines::new(file.try_clone()?)?;
    let mut torn = 0;
    while let Some(piece) = lines.previous_line()?.filter(|last| !last.ends_with(b"\n")) {
        if torn == 0 && Link::of(piece).is_some() {
            return file.write_all(b"\n").map(|()| 0);
        }
        torn += piece.len() as u64;
    }
    if torn > 0 {
        file.set_len(file.metadata()?.len().saturating_sub(torn))?;
    }
    Ok(torn)
}

/// The key of argument digests, made on first use.
pub(crate) fn digest_key(dir: &Path) -> io::Result<[u8; 32]> {
    let path = dir.join(files::KEY_FILE);
    match fs::read(&path).map(<[u8; 32]>::try_from) {
        Ok(Ok(key)) => return Ok(key),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let key = crate::crypto::random_bytes()?;
    let mut options = files::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path)?.write_all(&key)?;
    Ok(key)
}
