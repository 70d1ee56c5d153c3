//! Who may approve.

use serde::{Deserialize, Serialize};

use super::Viewer;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Approver {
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
    pub fn may_approve(&self, caller: Option<u32>, approvers: &[Vec<String>]) -> bool {
        let is_member =
            |groups: &Vec<String>| groups.iter().any(|group| self.groups.contains(group));
        self.uid == 0
            || (caller.is_some_and(|caller| caller != self.uid)
                && !approvers.is_empty()
                && approvers.iter().all(is_member))
    }
}
