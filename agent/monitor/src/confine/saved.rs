//! What is in force for a server outlasts the daemon, so a file for each says what that is.
//!
//! It is `confined-PID-START` in the runtime directory: JSON with a `version`, now 1. It is written
//! only after the last of the server's processes has been confined.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use mcpfence_link::confine::InForce;
use mcpfence_link::process::ProcessKey;
use serde::{Deserialize, Serialize};

use crate::sys::procfs::{Stat, boot_id};

const VERSION: u32 = 1;
const PREFIX: &str = "confined-";

#[derive(Serialize, Deserialize)]
pub(super) struct SavedConfinement {
    version: u32,
    /// After a reboot, another process can have the same key.
    boot: String,
    pub server: ProcessKey,
    pub in_force: InForce,
    /// Once its parent has ended, nothing else says that a process is the server's.
    #[serde(default)]
    pub members: Vec<ProcessKey>,
}

/// Without the file, the next daemon takes the server for unconfined, and confines it again.
pub(super) fn write(
    dir: &Path,
    server: ProcessKey,
    in_force: &InForce,
    members: Vec<ProcessKey>,
) -> io::Result<()> {
    let saved = SavedConfinement {
        version: VERSION,
        boot: boot_id(),
        server,
        in_force: in_force.clone(),
        members,
    };
    let unfinished = dir.join(format!("{PREFIX}unfinished"));
    fs::write(&unfinished, serde_json::to_vec(&saved)?)?;
    fs::rename(unfinished, path(dir, server))
}

pub(super) fn remove(dir: &Path, server: ProcessKey) {
    let _ = fs::remove_file(path(dir, server));
}

/// Removes the files of servers that have ended.
pub(super) fn read_all(dir: &Path) -> Vec<SavedConfinement> {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut found = Vec::new();
    for file in files.filter(|it| it.file_name().to_string_lossy().starts_with(PREFIX)) {
        let text = fs::read(file.path()).unwrap_or_default();
        match serde_json::from_slice::<SavedConfinement>(&text) {
            Ok(saved)
                if saved.version == VERSION
                    && saved.boot == boot_id()
                    && Stat::again(saved.server).is_ok() =>
            {
                found.push(saved);
            }
            _ => _ = fs::remove_file(file.path()),
        }
    }
    found
}

fn path(dir: &Path, server: ProcessKey) -> PathBuf {
    dir.join(format!("{PREFIX}{}-{}", server.pid, server.start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_1_file_opens_for_the_same_process_of_the_same_boot_only() {
        let ourselves = Stat::of(std::process::id()).unwrap().id;
        let dir = tempfile::tempdir().unwrap();
        for (boot, start, expected) in [
            (boot_id(), ourselves.start, 1),
            (boot_id(), 1, 0),
            ("b".into(), ourselves.start, 0),
        ] {
            let text = include_str!("confined-v1.txt")
                .replace("BOOT", &boot)
                .replace("PID", &ourselves.pid.to_string())
                .replace("START", &start.to_string());
            fs::write(path(dir.path(), ourselves), text).unwrap();
            assert_eq!(read_all(dir.path()).len(), expected);
        }
    }
}
