//! A note of how to finish with a process, for whoever comes after us if we die in a splice.
//!
//! A file is a list of entries, one a line, and the last whole line counts.
//!
//! Before the commit an entry says how to undo the splice, and after it how to finish it. If the
//! file cannot be written the splice goes on, and a crash during it kills the server.
//!
//! Like the handover files and the list of offered listeners, it is JSON with a `version`, now 1,
//! in the runtime directory, which only root can write to.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use mcpfence_link::process::ProcessKey;
use serde::{Deserialize, Serialize};

use super::inject::Borrowed;
use super::plan::InjectedCall;
use super::rewind::Fix;

pub const VERSION: u32 = 1;
const PREFIX: &str = "splice-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UndoEntry {
    pub version: u32,
    pub process: ProcessKey,
    pub borrowed: Borrowed,
    /// False while the calls only undo what we have done.
    pub committed: bool,
    /// A stored session that must go if the splice is undone.
    pub session_file: Option<PathBuf>,
    pub calls: Vec<InjectedCall>,
    pub fixes: Vec<Fix>,
}

/// Removed when dropped.
pub struct UndoLog {
    path: PathBuf,
    file: File,
}

impl UndoLog {
    pub fn create(dir: &Path, pid: u32) -> io::Result<Self> {
        let path = path(dir, pid);
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let file = options.open(&path)?;
        Ok(Self { path, file })
    }

    pub fn write(&mut self, entry: &UndoEntry) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}

impl Drop for UndoLog {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn exists(dir: &Path, pid: u32) -> bool {
    path(dir, pid).exists()
}

/// The logs that a dead daemon left. One with no entry was left before anything changed.
pub fn left_in(dir: &Path) -> Vec<(UndoLog, Option<UndoEntry>)> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let logs = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
    let open = |path: PathBuf| {
        let file = File::open(&path).ok()?;
        let text = fs::read(&path).ok()?;
        Some((UndoLog { path, file }, last_entry(&text)))
    };
    logs.filter_map(|file| open(file.path())).collect()
}

fn last_entry(text: &[u8]) -> Option<UndoEntry> {
    let lines = text.rsplit(|&byte| byte == b'\n');
    let mut entries = lines.filter_map(|line| serde_json::from_slice::<UndoEntry>(line).ok());
    entries.find(|entry| entry.version == VERSION)
}

fn path(dir: &Path, pid: u32) -> PathBuf {
    dir.join(format!("{PREFIX}{pid}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::arch::WORDS;

    #[test]
    fn a_version_1_undo_log_opens_at_its_last_whole_entry() {
        let registers = serde_json::json!(vec![7; WORDS]).to_string();
        let text = include_str!("undo-log-v1.txt").replace("REGISTERS", &registers);
        let [begun, committed] = text.lines().collect::<Vec<_>>()[..] else {
            panic!("the fixture has two entries");
        };
        let rewritten = |text: &str| serde_json::to_string(&last_entry(text.as_bytes())).unwrap();
        assert_eq!(rewritten(&text), committed);
        assert_eq!(rewritten(&text[..text.len() - 9]), begun);
    }
}
