//! Who may approve.

use jiff::Timestamp;
use mcpfence_core::policy::Selection;
use serde::{Deserialize, Serialize};

use crate::engine::view::Viewer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Approver {
    uid: u32,
    groups: Vec<String>,
}

impl From<&Viewer> for Approver {
    fn from(viewer: &Viewer) -> Self {
        Self {
            uid: viewer.uid,
            groups: viewer.groups.clone(),
        }
    }
}

impl Approver {
    /// `approvers` has one list for each file that asks, and no file can speak for another. The
    /// caller is left out because the socket cannot tell a person from their agent's shell,
    /// and an unknown caller could be the approver.
    pub(crate) fn may_approve(&self, caller: Option<u32>, approvers: &[Vec<String>]) -> bool {
        let is_member =
            |groups: &Vec<String>| groups.iter().any(|group| self.groups.contains(group));
        self.uid == 0
            || (caller.is_some_and(|caller| caller != self.uid)
                && !approvers.is_empty()
                && approvers.iter().all(is_member))
    }
}

/// As with an approval, the agent's own shell must not be enough.
pub(crate) fn may_accept(by: &Viewer, selection: &Selection, owner: Option<u32>) -> bool {
    let pinning = selection.pinning(Timestamp::now());
    let groups: Vec<_> = pinning.map(|file| file.approvers().to_vec()).collect();
    Approver::from(by).may_approve(owner, &groups)
}
