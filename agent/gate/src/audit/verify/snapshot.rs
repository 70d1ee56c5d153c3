//! Opens the trail's files for a check, so that a running daemon cannot change what is checked.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::audit::files::{self, TrailFile};

pub(crate) struct FileSnapshot {
    pub entry: TrailFile,
    pub file: File,
    /// Its length when it was opened.
    pub bytes: u64,
}

/// All files as they were at one moment, though a daemon may be writing and pruning.
pub(crate) fn snapshot(dir: &Path) -> io::Result<Vec<FileSnapshot>> {
    loop {
        let entries = files::list_with_drafts(dir)?;
        let mut opened = Vec::new();
        for entry in &entries {
            if let Some(file) = entry.open(dir)? {
                opened.push(FileSnapshot {
                    entry: entry.clone(),
                    bytes: file.metadata()?.len(),
                    file,
                });
            }
        }
        if files::list_with_drafts(dir)? == entries {
            return Ok(opened);
        }
    }
}
