//! Requests for approval, from the denial that opens one to the retry that uses it up.

use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::Call;
use mcpfence_core::policy::{Finding, Selection};
use mcpfence_core::record::ApprovalState;

use super::digest;
use super::requests::{ApprovalEntry, ApprovalRequest, after, event};
use crate::engine::shared::Shared;
use crate::engine::view::{ApprovalStage, ApprovalView};

const MAX_REQUESTS_PER_USER: usize = 64;
/// The approver sees all of a call, so a larger one cannot be approved.
pub(super) const MAX_CALL_BYTES: usize = 256 << 10;
const ID_DIGITS: usize = 12;

pub(crate) enum Answer {
    /// An approval of one call is used up, unless it is given back. A grant stays.
    Granted(Arc<ApprovalRequest>),
    Pending(String),
    Rejected {
        id: String,
        note: Option<String>,
    },
    TooLarge,
    TooMany,
}

impl Shared {
    /// Follows the decision on this very call, or else a grant, or else asks for approval.
    pub(crate) fn ask_approval(
        &self,
        info: &SessionInfo,
        call: &Call<'_>,
        why: &Finding<'_>,
        approvers: Vec<Vec<String>>,
        selection: &Selection,
    ) -> Answer {
        if call.name.len() + call.args.map_or(0, |args| args.raw().len()) > MAX_CALL_BYTES {
            let grant = self.approvals.lock().grant(info, call, &approvers);
            return grant.map_or(Answer::TooLarge, Answer::Granted);
        }
        let arguments = digest::arguments(call);
        let digest = digest::for_instance(info, call);
        let former_name = info.former_name.as_ref().unwrap_or(&info.server);
        let former_digest = digest::for_server(former_name.as_str(), call, &arguments);
        let uid = info.caller.uid;
        let now = Timestamp::now();
        let holds_own_secret = [call.name, &arguments]
            .iter()
            .any(|text| selection.without_own_secrets(text) != *text);

        let mut approvals = self.approvals.lock();
        let own = approvals
            .requests
            .values()
            .filter(|request| request.view.uid == uid && now < request.view.expires);
        let same = own
            .clone()
            .find(|request| request.digest == digest || request.digest == former_digest)
            .cloned();
        let is_decided = same.as_ref().is_some_and(|request| {
            request.view.state != ApprovalStage::Pending && !request.view.any_arguments
        });
        if !is_decided && let Some(grant) = approvals.grant(info, call, &approvers) {
            return Answer::Granted(grant);
        }
        let id = match same {
            None if own.count() >= MAX_REQUESTS_PER_USER => return Answer::TooMany,
            None => new_id(&digest, uid, now),
            Some(request) if approvals.under_review.contains(&request.view.id) => {
                return Answer::Pending(request.view.id.clone());
            }
            Some(request) => match (request.view.state, &request.approver) {
                (ApprovalStage::Rejected, _) => {
                    let ApprovalView { id, note, .. } = request.view.clone();
                    return Answer::Rejected { id, note };
                }
                (ApprovalStage::Approved, Some(approver))
                    if approver.may_approve(uid, &approvers) =>
                {
                    approvals.commit([ApprovalEntry::Gone(request.view.id.clone())]);
                    return Answer::Granted(request);
                }
                (ApprovalStage::Pending, _) if request.view.approvers == approvers => {
                    return Answer::Pending(request.view.id.clone());
                }
                // A reload has changed who may approve, so it is asked again.
                _ => request.view.id.clone(),
            },
        };
        let view = ApprovalView {
            id: id.clone(),
            state: ApprovalStage::Pending,
            uid,
            user: info.caller.user.clone(),
            server: info.server.clone(),
            instance: info.instance.clone(),
            client_program: info.caller.program.clone(),
            kind: call.kind,
            tool: call.name.into(),
            arguments,
            any_arguments: false,
            rule: why.rule.as_str().into(),
            reason: why.reason.to_string(),
            approvers,
            requested: now,
            expires: after(now, self.settings.approval_wait_seconds),
            by: None,
            note: None,
        };
        self.notify("requested", &view);
        approvals.commit([ApprovalEntry::Put(Arc::new(ApprovalRequest {
            view,
            digest,
            approver: None,
            holds_own_secret,
        }))]);
        Answer::Pending(id)
    }

    /// For a call that was approved, and then not forwarded.
    pub(crate) fn return_approval(&self, request: Arc<ApprovalRequest>) {
        // A grant was not used up, and may have been revoked since.
        if request.view.any_arguments {
            return;
        }
        let mut approvals = self.approvals.lock();
        // A second retry may have asked anew in between, and its request would hide this one.
        let duplicate = approvals.requests.values().find(|other| {
            other.view.uid == request.view.uid
                && other.view.state == ApprovalStage::Pending
                && other.digest == request.digest
        });
        let removal = duplicate.map(|it| ApprovalEntry::Gone(it.view.id.clone()));
        approvals.commit(removal.into_iter().chain([ApprovalEntry::Put(request)]));
    }

    pub(crate) fn expire_approvals(&self, now: Timestamp) {
        let mut approvals = self.approvals.lock();
        let mut expired = Vec::from_iter(approvals.requests.values().cloned());
        expired
            .retain(|it| it.view.expires <= now && !approvals.under_review.contains(&it.view.id));
        approvals.commit(
            expired
                .iter()
                .map(|it| ApprovalEntry::Gone(it.view.id.clone())),
        );
        drop(approvals);
        for request in expired {
            if request.view.state != ApprovalStage::Rejected {
                self.record(event(&request.view, ApprovalState::Expired, None));
                self.notify("expired", &request.view);
            }
        }
    }

    pub(super) fn notify(&self, event: &str, view: &ApprovalView) {
        if let Some(webhook) = &self.webhook {
            webhook.notify(event, view);
        }
    }
}

/// An id grants nothing, so it need only be unique.
fn new_id(digest: &str, uid: Option<u32>, now: Timestamp) -> String {
    blake3::hash(format!("{digest} {uid:?} {now}").as_bytes()).to_hex()[..ID_DIGITS].to_owned()
}
