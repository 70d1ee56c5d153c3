//! A stdio session as the monitor keeps it: four descriptors, and a description that only the gate
//! can read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::Account;

/// Never used twice by one monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SessionId(pub u64);

/// Which way bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Toward {
    Server,
    Client,
}

impl Toward {
    pub const BOTH: [Self; 2] = [Self::Server, Self::Client];
}

/// A session that was open before this gate started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredSession {
    pub id: SessionId,
    /// The index of its cell.
    pub slot: usize,
    #[serde(with = "serde_bytes")]
    pub description: Vec<u8>,
    /// Which descriptors are enclosed: the source and the sink towards the server, and then those
    /// towards the client.
    pub ends: [bool; 4],
}

/// The copier's first message, with the cells enclosed. Each stored session follows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopierStart {
    pub account: Account,
    /// How long to wait for the next daemon before a byte is copied unjudged.
    pub pause: Duration,
    pub stored_sessions: usize,
}

/// The values of a session's cell. They are part of the handover format.
pub mod cell {
    /// The gate holds bytes that exist nowhere else.
    pub const BUSY: u8 = 0;
    pub const IDLE: u8 = 1;
    /// The description holds all that the gate does.
    pub const SAVED: u8 = 2;
    /// Idle, and its process was taken for a bystander.
    pub const IDLE_BYSTANDER: u8 = 3;
    /// Idle, and its process has yet to show what it is.
    pub const IDLE_UNDECIDED: u8 = 4;
}
