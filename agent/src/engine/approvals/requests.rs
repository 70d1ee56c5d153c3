//! The stored requests for approval.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::Call;
use mcpfence_core::record::{ApprovalRecord, ApprovalState, Event, Party};
use mcpfence_core::text;
use serde::{Deserialize, Serialize};

use super::approver::Approver;
use crate::engine::store::state_log::State;
use crate::engine::view::{ActionError, ApprovalStage, ApprovalView, Viewer};

#[derive(Default)]
pub(crate) struct Approvals(pub BTreeMap<String, ApprovalRequest>);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ApprovalRequest {
    pub view: ApprovalView,
    /// Of the server's instance, the tool and the arguments.
    pub digest: String,
    pub approver: Option<Approver>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ApprovalEntry {
    Put(Box<ApprovalRequest>),
    Gone(String),
}

impl State for Approvals {
    const FILE: &str = "approvals.log";
    const IF_DAMAGED: &str = "requests may be lost, and every approval and grant is withdrawn";
    type Entry = ApprovalEntry;

    fn apply(&mut self, entry: ApprovalEntry) {
        match entry {
            ApprovalEntry::Put(request) => self.0.insert(request.view.id.clone(), *request),
            ApprovalEntry::Gone(id) => self.0.remove(&id),
        };
    }

    /// The lost line may be the one that used an approval up, or withdrew it.
    fn distrust(&mut self) {
        self.0
            .retain(|_, request| request.view.state != ApprovalStage::Approved);
    }

    fn snapshot(&self) -> impl Iterator<Item = ApprovalEntry> {
        self.0
            .values()
            .cloned()
            .map(Box::new)
            .map(ApprovalEntry::Put)
    }
}

impl Approvals {
    pub(crate) fn pending(&self) -> usize {
        let views = self.0.values().map(|request| &request.view);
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
    ) -> Option<Box<ApprovalRequest>> {
        let uid = info.caller.uid;
        let now = Timestamp::now();
        let grant = self
            .0
            .values()
            .find(|ApprovalRequest { view, approver, .. }| {
                let instance = view
                    .instance
                    .as_ref()
                    .map_or(view.server.as_str(), |it| &it.id);
                view.any_arguments
                    && now < view.expires
                    && view.uid == uid
                    && instance == info.instance_id()
                    && view.kind == call.kind
                    && view.tool == call.name
                    && approver
                        .as_ref()
                        .is_some_and(|it| it.may_approve(uid, approvers))
            })?;
        Some(Box::new(grant.clone()))
    }

    /// The request with this id, or else the only one shown to the viewer whose id starts so.
    pub(super) fn find(
        &self,
        id: &str,
        viewer: &Viewer,
        now: Timestamp,
    ) -> Result<&ApprovalRequest, ActionError> {
        if let Some(request) = self.0.get(id).filter(|it| now < it.view.expires) {
            return Ok(request);
        }
        let fitting: Vec<_> = self
            .0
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

pub(super) fn event(view: &ApprovalView, state: ApprovalState, by: Option<&Viewer>) -> Event {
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
        by: by.map(|by| by.user.clone()),
        by_uid: by.map(|by| by.uid),
        note: by.and(view.note.clone()),
        instance: view.instance.as_ref().map(|instance| instance.id.clone()),
        granted_until: Some(view.expires).filter(|_| view.any_arguments),
    })
}

pub(super) fn after(time: Timestamp, seconds: u32) -> Timestamp {
    let later = time.checked_add(SignedDuration::from_secs(seconds.into()));
    later.unwrap_or(Timestamp::MAX)
}
