//! The daemon's state in one object, for `status` and the metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcpfence_core::histogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Parts;
use crate::audit::Health;
use crate::judge;

/// What only the kernel side of the daemon knows. It is asked on the event loop.
pub trait DaemonView: Send + Sync {
    fn status(&self) -> DaemonStatus;
}

/// Counts are since the daemon started. The maps' keys become metric labels, so they are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DaemonStatus {
    /// `host`, or a cgroup's directory.
    pub scope: String,
    pub holds: u64,
    pub holds_open: u64,
    /// Holds of traffic that turned out not to be an MCP session.
    pub dismissed: u64,
    pub hold_time: Histogram,
    /// Channels on which a first request is looked for.
    pub watched: u64,
    pub kernel_losses: BTreeMap<String, u64>,
    /// The entries in each kernel table.
    pub maps: BTreeMap<String, u64>,
    /// The HTTP listeners that are steered.
    pub listeners: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// What needs an operator's attention.
    pub problems: Vec<String>,
    #[serde(flatten)]
    pub judge: judge::Status,
    pub capture: DaemonStatus,
    pub audit: Health,
}

impl Status {
    pub(super) fn gather(parts: &Parts, started: Timestamp, sees_all: bool) -> Self {
        let mut status = Self {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            started,
            problems: Vec::new(),
            judge: parts.engine.status(),
            capture: parts.daemon.status(),
            audit: parts.trail.health(),
        };
        if !sees_all {
            status.withhold_details();
        }
        status.problems = status.find_problems();
        status
    }

    /// Messages can quote a policy file or name a server, which not every user may know of.
    fn withhold_details(&mut self) {
        let fleet = self.judge.fleet.iter_mut().map(|fleet| &mut fleet.error);
        for error in fleet.chain([&mut self.judge.policy.error]).flatten() {
            "root can see why".clone_into(error);
        }
        self.judge.policy.warnings.clear();
        self.capture.listeners.clear();
    }

    fn find_problems(&self) -> Vec<String> {
        let (judge, audit) = (&self.judge, &self.audit);
        let fleet_error = judge.fleet.as_ref().and_then(|fleet| fleet.error.as_ref());
        let errors = [
            (
                "the policy on disk is not in force",
                judge.policy.error.as_ref(),
            ),
            ("the audit trail cannot be written", audit.failing.as_ref()),
            ("the fleet store does not answer", fleet_error),
        ];
        let counts = [
            (
                "misses, which `mcpfence audit --kind miss` lists",
                judge.misses.values().sum(),
            ),
            (
                "events lost in the kernel",
                self.capture.kernel_losses.values().sum(),
            ),
            ("audit records lost", audit.lost_records),
            ("failed writes of counters or approvals", judge.state_errors),
            (
                "changed tools, which `mcpfence tools` shows",
                judge.tools_changed,
            ),
        ];
        let errors = errors
            .iter()
            .filter_map(|(what, why)| Some(format!("{what}: {}", (*why)?)));
        let counts = counts.iter().filter(|(_, count)| *count > 0);
        let damage = judge.damaged_state.iter().map(|copy| {
            format!(
                "stored state was damaged; `mcpfence audit --kind state_loss` says what may be lost\nto clear this, remove {copy}"
            )
        });
        errors
            .chain(damage)
            .chain(counts.map(|(what, count)| format!("{what}: {count}")))
            .chain(self.capture.warnings.iter().cloned())
            .collect()
    }
}
