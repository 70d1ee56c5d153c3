//! The exchange with a process that reads one user's MCP settings, with that user's rights.

use serde::{Deserialize, Serialize};

use crate::process::Account;

/// The most that the monitor takes from one reader.
pub const MAX_FINDINGS_BYTES: usize = 256 << 10;

/// The reader's only message from the monitor. It answers with its findings, and exits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Home {
    pub account: Account,
    pub groups: Vec<u32>,
    pub directory: String,
    /// The `PATH` of one of the user's processes.
    pub search_path: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeReport {
    pub uid: u32,
    pub directory: String,
    /// What the reader sent, which the monitor passes on unread, or why it sent nothing.
    pub findings: Result<Vec<u8>, String>,
}
