//! Who may approve.

use jiff::Timestamp;
use mcpfence_core::policy::Selection;
use serde::{Deserialize, Serialize};

use crate::engine::settings::FleetApprover;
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

/// Someone who decides on a request, here or from another machine.
pub(crate) struct Reviewer {
    pub name: String,
    pub rights: Approver,
    /// Of someone on this host.
    pub uid: Option<u32>,
    /// Of someone elsewhere.
    pub key: Option<String>,
}

impl From<&Viewer> for Reviewer {
    fn from(viewer: &Viewer) -> Self {
        Self {
            name: viewer.user.clone(),
            rights: viewer.into(),
            uid: Some(viewer.uid),
            key: None,
        }
    }
}

impl From<&FleetApprover> for Reviewer {
    fn from(approver: &FleetApprover) -> Self {
        /// No process can have it, so it is never the caller's.
        const NO_USER: u32 = u32::MAX;
        Self {
            name: approver.name.clone(),
            rights: Approver {
                uid: if approver.groups.is_some() {
                    NO_USER
                } else {
                    0
                },
                groups: approver.groups.clone().unwrap_or_default(),
            },
            uid: None,
            key: Some(approver.key.clone().into()),
        }
    }
}

impl Approver {
    /// `approvers` has one list for each file that asks, and no file can speak for another. The
    /// caller is left out because the socket cannot tell a person from their agent's shell,
    /// and an unknown caller could be the approver.
    pub(crate) fn may_approve(&self, caller: Option<u32>, approvers: &[Vec<String>]) -> bool {
        if self.uid == 0 {
            return true;
        }
        caller.is_some_and(|caller| caller != self.uid)
            && !approvers.is_empty()
            && approvers
                .iter()
                .all(|groups| groups.iter().any(|it| self.groups.contains(it)))
    }
}

/// Who may accept a changed tool. As with an approval, the agent's own shell must not be enough.
pub(crate) fn may_accept(
    by: &Viewer,
    selection: &Selection,
    owner: Option<u32>,
    is_poisoned: bool,
) -> bool {
    let pinning = selection.pinning(Timestamp::now());
    let hiding = selection.hiding_poisoned().filter(|_| is_poisoned);
    let groups: Vec<_> = pinning
        .chain(hiding)
        .map(|file| file.approvers().to_vec())
        .collect();
    Approver::from(by).may_approve(owner, &groups)
}
