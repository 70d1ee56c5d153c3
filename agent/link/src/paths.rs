//! What the monitor says of many paths at once.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resolutions {
    /// Where each path leads.
    pub real: Vec<Option<String>>,
    /// The folders on the way. While they keep these stamps, the paths lead where they did.
    /// Absent if a stamp could not be trusted to show a change.
    pub folders: Option<Vec<(String, FolderStamp)>>,
}

/// It changes whenever the folder is replaced, or gains, loses or swaps an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FolderStamp {
    pub device: u64,
    pub inode: u64,
    pub changed_seconds: i64,
    pub changed_nanos: u32,
    /// A server that changes its user may come to see what is in it.
    pub is_searchable: bool,
}
