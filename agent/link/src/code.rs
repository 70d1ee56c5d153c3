//! The exchange with a process that examines one server's code, with that server's rights.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::process::{Account, Invocation};

/// How long a reader may take.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// The reader's only message from the monitor. Enclosed is the server's root directory. It answers
/// with what it found, and exits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodeOrder {
    pub account: Account,
    pub groups: Vec<u32>,
    pub invocation: Invocation,
    pub started: SystemTime,
    /// The server's `HOME`, `PATH` and `PYTHONPATH`.
    pub home: Option<String>,
    pub search_path: Option<String>,
    pub python_path: Option<String>,
    /// It has namespaces in which a user can make any file look like root's.
    pub is_isolated: bool,
    /// From the gate. The monitor passes it on unread.
    pub question: Vec<u8>,
}
