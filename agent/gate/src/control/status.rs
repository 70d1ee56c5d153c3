//! The daemon's state in one object, for `status` and the metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcpfence_core::histogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::audit::Health;
use crate::engine;
use crate::export::ExportStatus;
use crate::hosted::HostedSettings;

/// What only the kernel side of the daemon knows. It is asked on the event loop.
pub trait DaemonView: Send + Sync {
    fn status(&self) -> DaemonStatus;

    fn hosted_settings(&self) -> HostedSettings {
        HostedSettings::default()
    }

    /// The process that signals for the daemon go to.
    fn pid(&self) -> u32 {
        std::process::id()
    }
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
    /// The unprivileged process that carries the sessions.
    pub gate_pid: u32,
    /// How often the monitor has had to replace it.
    pub gate_restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// What needs an operator's attention.
    pub problems: Vec<String>,
    #[serde(flatten)]
    pub judge: engine::Status,
    pub capture: DaemonStatus,
    pub audit: Health,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub export: Option<ExportStatus>,
}

impl Status {
    /// Messages can quote a policy file or name a server, which not every user may know of.
    pub(super) fn withhold_details(&mut self) {
        let fleet = self.judge.fleet.iter_mut().map(|fleet| &mut fleet.error);
        let export = self.export.iter_mut().map(|export| &mut export.error);
        let bundle = self.judge.bundle.iter_mut().map(|bundle| &mut bundle.error);
        for error in fleet
            .chain(export)
            .chain(bundle)
            .chain([&mut self.judge.policy.error])
            .flatten()
        {
            "root can see why".clone_into(error);
        }
        self.judge.policy.warnings.clear();
        self.capture.listeners.clear();
    }

    pub(super) fn find_problems(&self) -> Vec<String> {
        let judge = &self.judge;
        let mut problems = Vec::new();
        if let Some(why) = &judge.policy.error {
            problems.push(format!("the policy on disk is not in force: {why}"));
        }
        if let Some(bundle) = &judge.bundle {
            problems.extend(bundle_problems(bundle));
        }
        if let Some(why) = &self.audit.failing {
            problems.push(format!("the audit trail cannot be written: {why}"));
        }
        if let Some(why) = judge.fleet.as_ref().and_then(|fleet| fleet.error.as_ref()) {
            problems.push(format!("the fleet store does not answer: {why}"));
        }
        let export = self.export.clone().unwrap_or_default();
        if let Some(why) = export.error {
            problems.push(format!("the audit trail cannot be exported: {why}"));
        }
        for copy in &judge.damaged_state {
            problems.push(format!(
            "stored state was damaged; `mcpfence audit --kind state_loss` says what may be lost\nto clear this, remove {copy}"
        ));
        }
        let misses = judge.misses.values().sum();
        let kernel_losses = self.capture.kernel_losses.values().sum();
        let changed = judge.tools_changed;
        let refused = judge.fleet.as_ref().map_or(0, |it| it.refused_decisions);
        for (what, count) in [
            ("misses, which `mcpfence audit --kind miss` lists", misses),
            ("events lost in the kernel", kernel_losses),
            ("audit records lost", self.audit.lost_records),
            ("audit records that were not exported", export.lost_records),
            ("failed writes of counters or approvals", judge.state_errors),
            (
                "refused decisions from the fleet store, which the log explains",
                refused,
            ),
            ("changed tools, which `mcpfence tools` shows", changed),
        ] {
            if count > 0 {
                problems.push(format!("{what}: {count}"));
            }
        }
        problems.extend_from_slice(&self.capture.warnings);
        problems
    }
}

fn bundle_problems(bundle: &engine::BundleStatus) -> Vec<String> {
    let mut problems = Vec::new();
    if let Some(why) = &bundle.error {
        problems.push(format!(
            "the published policy bundle is not in force: {why}"
        ));
    }
    match bundle.expires {
        None => problems.push("no policy bundle is in force, so only the local files are".into()),
        Some(expires) if expires <= Timestamp::now() => problems.push(format!(
            "the policy bundle expired at {expires}, and stays in force until a newer one comes"
        )),
        Some(_) => {}
    }
    problems
}
