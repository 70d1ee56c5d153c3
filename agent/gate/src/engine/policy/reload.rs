//! Changes to the policy that the control socket asks for.

use std::path::Path;

use anyhow::bail;
use mcpfence_core::record::Event;

use super::overlay::Overlay;
use super::seen::compare_with_seen;
use crate::engine::shared::Engine;
use crate::engine::view::{PolicyStatus, Viewer};

impl Engine {
    /// Open sessions follow the new policy from their next message. A bad one changes nothing.
    pub fn reload(&self, by: &str) -> anyhow::Result<PolicyStatus> {
        let record = self.0.policy.reload(Some(by));
        let error = record.error.clone();
        self.0.record(Event::Policy(record));
        if let Some(error) = error {
            bail!("{error}\nthe last good policy stays in force");
        }
        // The new policy may hide tools for what is found in them.
        self.0.read_all_tools();
        self.0.list_reviews.send_replace(());
        // These name other users' tools, so they stay out of the status that everyone reads.
        let root = Viewer::root();
        let policy = &self.0.policy.current().policy;
        let mut status = self.0.policy.status();
        for warning in compare_with_seen(policy, &self.servers(&root), self.tools(&root)) {
            tracing::warn!("{warning}");
            status.warnings.push(warning);
        }
        Ok(status)
    }

    /// Adds a policy for a cgroup and those below it, in place of any earlier one there.
    /// It can loosen nothing.
    pub fn overlay(&self, cgroup: &str, policy: &Path) -> anyhow::Result<Overlay> {
        let shared = &self.0;
        shared
            .overlays
            .add(&shared.policy, &*shared.recorder, cgroup, policy)
    }
}
