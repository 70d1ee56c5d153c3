//! What the kernel has seen governed servers do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::ProcessKey;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EffectBatch {
    /// All that happened before this time is in this batch or an earlier one.
    pub until: Duration,
    pub effects: Vec<Effect>,
    /// How many found no room in the kernel, by server.
    pub lost: Vec<(ProcessKey, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Effect {
    /// The server in whose tree it happened.
    pub server: ProcessKey,
    pub time: Duration,
    pub act: EffectAct,
    pub is_refused: bool,
    /// An address, or a path. A folder's ends in a slash, and one whose start is unknown begins
    /// with `…`.
    pub target: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EffectAct {
    Run,
    Read,
    Write,
    Remove,
    Connect,
}

/// The kernel programs' clock.
pub fn now() -> Duration {
    // Through libc: in the gate's sandbox rustix cannot find the vDSO, and makes a system call.
    let time = nix::time::ClockId::CLOCK_MONOTONIC.now();
    time.map(Duration::from).unwrap_or_default()
}
