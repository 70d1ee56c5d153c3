//! The trail's files in the state directory.
//!
//! Segments hold the unbroken chain. Kept files hold older records that pruning spared.
//!
//! | File | Holds |
//! |---|---|
//! | `audit-SEQ.jsonl` | A segment, named for its first record. Only the newest grows, up to 1/32 of the cap. |
//! | `kept-SEQ-N.jsonl` | Spared records, unchanged. The newest `prune` record lists each file with its SHA-256. |
//! | `audit.head` | The last head that was synced. Its lock keeps out a second writer. |
//! | `audit.loss` | The count of lost records that the trail could not yet take |
//! | `audit.key` | The key of each call's `digest`, so that arguments cannot be guessed from it |

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use mcpfence_core::record::Head;
use serde::{Deserialize, Serialize};

pub(crate) const HEAD_FILE: &str = "audit.head";
pub(crate) const KEY_FILE: &str = "audit.key";

/// A kept file's name ends in this until the record that lists it is on disk.
pub(crate) const DRAFT_SUFFIX: &str = ".new";

const HEAD_VERSION: u32 = 1;

/// Always written whole and in place, so that a full disk cannot refuse an update.
const HEAD_FILE_BYTES: usize = 128;

/// In the order in which the files are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileKind {
    Kept,
    Segment,
    Draft,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TrailFile {
    /// The `seq` of the first record.
    pub first: u64,
    pub kind: FileKind,
    pub name: String,
}

impl TrailFile {
    pub fn segment(first: u64) -> Self {
        Self {
            first,
            kind: FileKind::Segment,
            name: format!("audit-{first:016}.jsonl"),
        }
    }

    /// `generation` tells a rewritten file from the one that it replaces.
    pub fn kept(first: u64, generation: u64) -> Self {
        Self {
            first,
            kind: FileKind::Kept,
            name: format!("kept-{first:016}-{generation}.jsonl"),
        }
    }

    pub fn draft(&self) -> Self {
        Self {
            first: self.first,
            kind: FileKind::Draft,
            name: format!("{}{DRAFT_SUFFIX}", self.name),
        }
    }

    pub fn parse(name: &str) -> Option<Self> {
        if let Some(kept) = name.strip_suffix(DRAFT_SUFFIX) {
            let kept = Self::parse(kept).filter(|entry| entry.kind == FileKind::Kept)?;
            return Some(kept.draft());
        }
        let entry = match name.strip_suffix(".jsonl")?.split_once('-')? {
            ("audit", first) => Self::segment(first.parse().ok()?),
            ("kept", numbers) => {
                let (first, generation) = numbers.split_once('-')?;
                Self::kept(first.parse().ok()?, generation.parse().ok()?)
            }
            _ => return None,
        };
        if entry.name == name {
            Some(entry)
        } else {
            None
        }
    }

    /// `None` if the file has been pruned since it was listed.
    pub fn open(&self, dir: &Path) -> io::Result<Option<File>> {
        match options().read(true).open(dir.join(&self.name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }
}

/// The group may read, so that a log shipper can be let in by the directory alone.
pub(crate) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o640).custom_flags(libc::O_NOFOLLOW);
    options
}

/// Oldest first.
pub(crate) fn list_with_drafts(dir: &Path) -> io::Result<Vec<TrailFile>> {
    let mut entries = Vec::new();
    for found in fs::read_dir(dir)? {
        entries.extend(found?.file_name().to_str().and_then(TrailFile::parse));
    }
    entries.sort();
    Ok(entries)
}

/// The files that hold records, oldest first.
pub(crate) fn list(dir: &Path) -> io::Result<Vec<TrailFile>> {
    let mut entries = list_with_drafts(dir)?;
    entries.retain(|entry| entry.kind != FileKind::Draft);
    Ok(entries)
}

pub(crate) fn total_bytes(dir: &Path) -> io::Result<u64> {
    let entries = list_with_drafts(dir)?;
    let sizes = entries
        .iter()
        .flat_map(|entry| fs::metadata(dir.join(&entry.name)));
    Ok(sizes.map(|metadata| metadata.len()).sum())
}

pub(crate) fn sync_dir(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

#[derive(Serialize, Deserialize)]
struct SyncedHead {
    v: u32,
    head: Head,
}

/// Notes how far the trail is known to be on disk, which shows up a cut-off end.
pub(crate) fn write_synced_head(file: &File, head: Head) -> io::Result<()> {
    let v = HEAD_VERSION;
    let json = serde_json::to_string(&SyncedHead { v, head })?;
    let line = format!("{json:width$}\n", width = HEAD_FILE_BYTES - 1);
    file.write_all_at(line.as_bytes(), 0)
}

pub(crate) fn read_synced_head(dir: &Path) -> Option<Head> {
    let path = dir.join(HEAD_FILE);
    // A read that overlaps the daemon's write can hold parts of two heads.
    let mut bytes = fs::read(&path).ok()?;
    loop {
        let again = fs::read(&path).ok()?;
        if again == bytes {
            break;
        }
        bytes = again;
    }
    match serde_json::from_slice(&bytes) {
        Ok(SyncedHead {
            v: HEAD_VERSION,
            head,
        }) => Some(head),
        _ => None,
    }
}
