//! Copies of state logs that were found damaged. Each is a problem in `status` for as long as it
//! lies in the state directory, so only a person can clear it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

const MARK: &str = ".damaged-";

#[derive(Clone)]
pub(crate) struct Damage {
    pub lines: usize,
    pub copy: PathBuf,
}

impl Damage {
    pub(crate) fn new(log: &Path, lines: usize) -> Self {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        let mut copy = log.as_os_str().to_owned();
        copy.push(format!("{MARK}{time}"));
        Self {
            lines,
            copy: copy.into(),
        }
    }

    /// A link needs no room on a full disk, but not every file system has links.
    pub(crate) fn keep(&self, log: &Path) -> io::Result<()> {
        if !self.copy.exists() && fs::hard_link(log, &self.copy).is_err() {
            fs::copy(log, &self.copy)?;
        }
        Ok(())
    }
}

/// The paths of the copies, in order.
pub(crate) fn copies_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut copies: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().contains(MARK))
        .map(|entry| std::path::absolute(entry.path()).unwrap_or(entry.path()))
        .map(|path| path.display().to_string())
        .collect();
    copies.sort();
    copies
}
