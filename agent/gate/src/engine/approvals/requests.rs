//! The stored requests for approval.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::Call;
use mcpfence_core::record::{ApprovalRecord, ApprovalState, Event, Party};
use mcpfence_core::text;
use serde::{Deserialize, Serialize};

use super::approver::{Approver, Reviewer};
use crate::engine::store::state_log::State;
use crate::engine::view::{ActionError, ApprovalStage, ApprovalView, Viewer};

#[derive(Clone, Default)]
pub(crate) struct Approvals {
    pub requests: BTreeMap<String, Arc<ApprovalRequest>>,
    /// The ids on which a decision is being written to the audit trail. Until that is done, such
    /// a request lets no call pass, does not expire, and takes no other decision.
    pub under_review: BTreeSet<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApprovalRequest {
    pub view: ApprovalView,
    /// Of the server's instance, the tool and the arguments.
    pub digest: String,
    pub approver: Option<Approver>,
    /// The call fits one of the policy's own patterns, which masking does not know.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_own_secret: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalEntry {
    Put(Arc<ApprovalRequest>),
    Gone(String),
}

impl State for Approvals {
    const FILE: &str = "approvals.log";
    const IF_DAMAGED: &str = "requests may be lost, and every approval and grant is withdrawn";
    type Entry = ApprovalEntry;

    fn apply(&mut self, entry: ApprovalEntry) {
        match entry {
            ApprovalEntry::Put(request) => self.requests.insert(request.view.id.clone(), request),
            ApprovalEntry::Gone(id) => self.requests.remove(&id),
        };
    }

    fn removes_secret(entry: &ApprovalEntry) -> bool {
        matches!(entry, ApprovalEntry::Gone(_))
    }

    /// The lost line may be the one that used an approval up, or withdrew it.
    fn after_damage(&mut self) {
        self.requests
            .retain(|_, request| request.view.state != ApprovalStage::Approved);
    }

    fn snapshot(&self) -> impl Iterator<Item = ApprovalEntry> {
        self.requests.values().cloned().map(ApprovalEntry::Put)
    }
}

impl Approvals {
    pub(crate) fn pending(&self) -> usize {
        let views = self.requests.values().map(|request| &request.view);
        views
            .filter(|view| view.state == ApprovalStage::Pending)
            .count()
    }

    /// A grant of this tool on this instance, from someone who may still approve the call.
    pub(super) fn grant(
        &self,
        info: &SessionInfo,
        call: &Call<'_>,
        approvers: &[Vec<String>],
    ) -> Option<Arc<ApprovalRequest>> {
        let uid = info.caller.uid;
        let now = Timestamp::now();
        let grant = self.requests.values().find(|request| {
            let ApprovalRequest { view, approver, .. } = request.as_ref();
            let instance = view.instance.as_ref().map(|it| it.id.as_str());
            view.any_arguments
                && now < view.expires
                && view.uid == uid
                && instance.unwrap_or(view.server.as_str()) == info.instance_id()
                && view.kind == call.kind
                && view.tool == call.name
                && !self.under_review.contains(&view.id)
                && approver
                    .as_ref()
                    .is_some_and(|it| it.may_approve(uid, approvers))
        });
        grant.cloned()
    }

    /// The request with this id, or else the only one shown to the viewer whose id starts so.
    pub(super) fn find(
        &self,
        id: &str,
        viewer: &Viewer,
        now: Timestamp,
    ) -> Result<&ApprovalRequest, ActionError> {
        if let Some(request) = self.requests.get(id).filter(|it| now < it.view.expires) {
            return Ok(request);
        }
        let fitting: Vec<_> = self
            .requests
            .values()
            .filter(|it| !id.is_empty() && it.view.id.starts_with(id))
            .filter(|it| is_shown(&it.view, viewer, now))
            .collect();
        let id = text::printable(text::clipped(id, 64));
        match fitting[..] {
            [request] => Ok(request),
            [] => Err(ActionError::NotFound(format!(
                "there is no request {id}; it may have expired or been used"
            ))),
            [one, other, ..] => Err(ActionError::Conflict(format!(
                "{id} is ambiguous: {} ids start with it, such as {} and {}; give more of the id",
                fitting.len(),
                one.view.id,
                other.view.id
            ))),
        }
    }
}

pub(super) fn is_shown(view: &ApprovalView, viewer: &Viewer, now: Timestamp) -> bool {
    now < view.expires
        && (viewer.sees(view.uid) || Approver::from(viewer).may_approve(view.uid, &view.approvers))
}

pub(super) fn event(view: &ApprovalView, state: ApprovalState, by: Option<&Reviewer>) -> Event {
    Event::Approval(ApprovalRecord {
        party: Party {
            uid: view.uid,
            user: view.user.clone(),
            server: Some(view.server.to_string()),
            session: None,
        },
        tool: view.tool.clone(),
        approval: view.id.clone(),
        state,
        by: by.map(|by| by.name.clone()),
        by_uid: by.and_then(|by| by.uid),
        note: by.and(view.note.clone()),
        instance: view.instance.as_ref().map(|instance| instance.id.clone()),
        granted_until: Some(view.expires).filter(|_| view.any_arguments),
        by_key: by.and_then(|by| by.key.clone()),
    })
}

pub(super) fn after(time: Timestamp, seconds: u32) -> Timestamp {
    let later = time.checked_add(SignedDuration::from_secs(seconds.into()));
    later.unwrap_or(Timestamp::MAX)
}
