//! The copy of the local policy that stands in when its files do not load.

use std::path::Path;
use std::{fs, io};

use mcpfence_core::policy::{self, Policy, Source};
use serde::{Deserialize, Serialize};

use super::files::SavedFiles;
use crate::engine::bundle::stored::StoredBundle;
use crate::engine::store::{lines, replace, state_log};

pub(super) const FILE: &str = "last-good-policy.json";

#[derive(Serialize, Deserialize)]
struct LastGood {
    version: u32,
    /// Absent if version 0.1.0 wrote the file.
    checksum: Option<String>,
    files: SavedFiles,
}

/// The policy that was last in force with this state directory, with that of any bundle.
pub fn saved_policy(state_dir: &Path) -> Option<Policy> {
    let directory = state_dir.join(state_log::DIRECTORY);
    let local = read(&directory.join(FILE)).0;
    let stored = StoredBundle::read(&directory).ok().flatten();
    match stored.and_then(|it| it.open().ok()) {
        Some((_, bundled)) => Some(bundled.joined(&local.unwrap_or_default())),
        None => local,
    }
}

/// The policy, if the file still gives one, and whether the file is damaged.
pub(super) fn read(path: &Path) -> (Option<Policy>, bool) {
    let Ok(bytes) = fs::read(path) else {
        return (None, false);
    };
    let Ok(saved) = serde_json::from_slice::<LastGood>(&bytes) else {
        return (None, true);
    };
    if state_log::check_version(path, saved.version).is_err() {
        return (None, false);
    }
    let is_damaged = saved
        .checksum
        .is_some_and(|it| it != checksum(&saved.files));
    (policy::load(&saved.files.sources()).policy, is_damaged)
}

pub(super) fn write(path: &Path, sources: &[Source]) -> io::Result<()> {
    let files = SavedFiles::of(sources);
    let copy = LastGood {
        version: 1,
        checksum: Some(checksum(&files)),
        files,
    };
    replace::file(path, &serde_json::to_vec(&copy)?)
}

fn checksum(files: &SavedFiles) -> String {
    lines::checksum(&serde_json::to_vec(files).unwrap_or_default())
}
