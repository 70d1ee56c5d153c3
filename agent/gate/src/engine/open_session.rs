//! The part of a session that other threads read.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::judge::Introduction;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::followed::Followed;
use super::tools::shown::ShownTools;

pub(crate) struct OpenSession {
    pub info: SessionInfo,
    pub tally: Mutex<Tally>,
    /// Absent for a server whose process is not known.
    pub followed: Option<Arc<Followed>>,
    pub code: Arc<OnceLock<CodeIdentity>>,
    /// The client's ancestors and the server's peers are looked up once, to recognise a hop.
    pub client_lineage: OnceLock<Vec<ProcessId>>,
    pub server_peers: OnceLock<Vec<ProcessId>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub calls: u64,
    pub denied: u64,
    pub last_call: Option<Timestamp>,
    pub said: Introduction,
    /// Filled in only while the session is suspended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roots: Vec<String>,
    /// Filled in only while the session is suspended.
    #[serde(default, skip_serializing_if = "ShownTools::is_empty")]
    pub shown: ShownTools,
    /// Filled in only while the session is suspended: the files may be upgraded meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<Box<CodeIdentity>>,
}
