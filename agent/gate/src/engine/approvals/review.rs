//! What an approver can see and decide.

use std::num::NonZeroU32;
use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::record::ApprovalState;
use mcpfence_core::text;

use super::approver::Reviewer;
use super::requests::{ApprovalEntry, ApprovalRequest, Approvals, after, event, is_shown};
use crate::engine::shared::{Engine, Shared};
use crate::engine::view::{ActionError, ApprovalStage, ApprovalView, Viewer};

pub(super) const MAX_NOTE_BYTES: usize = 1024;

impl Engine {
    /// The viewer's own requests and those that they may decide, oldest first.
    pub fn approvals(&self, viewer: &Viewer) -> Vec<ApprovalView> {
        let now = Timestamp::now();
        let requests = self.0.approvals.lock().requests.clone();
        let views = requests.values().map(|request| &request.view);
        let mut views: Vec<_> = views
            .filter(|view| is_shown(view, viewer, now))
            .cloned()
            .collect();
        views.sort_by_key(|view| view.requested);
        views
    }

    pub fn approve(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
    ) -> Result<ApprovalView, ActionError> {
        self.review(id, by, note, ApprovalStage::Approved, None)
    }

    /// Grants the request's tool to its user on its instance, whatever the arguments.
    pub fn approve_for(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
        seconds: NonZeroU32,
    ) -> Result<ApprovalView, ActionError> {
        self.review(id, by, note, ApprovalStage::Approved, Some(seconds.get()))
    }

    /// Also withdraws an approval that has not been used yet, and revokes a grant.
    pub fn reject(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
    ) -> Result<ApprovalView, ActionError> {
        self.review(id, by, note, ApprovalStage::Rejected, None)
    }

    fn review(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
        stage: ApprovalStage,
        grant_seconds: Option<u32>,
    ) -> Result<ApprovalView, ActionError> {
        let review = Review {
            by: by.into(),
            note,
            stage,
            grant_seconds,
        };
        self.0.review(review, |approvals| {
            Ok(approvals.find(id, by, Timestamp::now())?.clone())
        })
    }
}

pub(super) struct Review<'a> {
    pub by: Reviewer,
    pub note: Option<&'a str>,
    pub stage: ApprovalStage,
    pub grant_seconds: Option<u32>,
}

impl Shared {
    /// `find` runs under the lock, so the request that it gives is the one that is decided.
    pub(super) fn review(
        &self,
        review: Review<'_>,
        find: impl FnOnce(&Approvals) -> Result<ApprovalRequest, ActionError>,
    ) -> Result<ApprovalView, ActionError> {
        let Review {
            by,
            note,
            stage,
            grant_seconds,
        } = review;
        let now = Timestamp::now();
        let mut approvals = self.approvals.lock();
        let mut request = find(&approvals)?;
        let view = &mut request.view;
        let is_own_from_elsewhere = by.key.is_some() && view.user.as_ref() == Some(&by.name);
        if is_own_from_elsewhere || !by.rights.may_approve(view.uid, &view.approvers) {
            let why = if is_own_from_elsewhere || by.uid.is_some() && view.uid == by.uid {
                "you cannot decide on your own call; root or another approver must"
            } else {
                "only root, or a member of the policy's `approvers`, may decide on this call"
            };
            return Err(ActionError::Forbidden(why.into()));
        }
        if view.state == stage || view.state == ApprovalStage::Rejected {
            let state = view.state.as_str();
            let by = view.by.as_deref().unwrap_or_default();
            let why = format!("request {} was already {state} by {by}", view.id);
            return Err(ActionError::Conflict(why));
        }
        if !approvals.under_review.insert(view.id.clone()) {
            let why = format!("request {} is being decided by someone else", view.id);
            return Err(ActionError::Conflict(why));
        }
        // The trail may have to wait for the disk.
        drop(approvals);

        view.state = stage;
        view.any_arguments = grant_seconds.is_some();
        let seconds = grant_seconds.unwrap_or(self.settings.approval_valid_seconds);
        view.expires = after(now, seconds);
        view.by = Some(by.name.clone());
        view.note = note.map(|note| text::clipped(note, MAX_NOTE_BYTES).into());
        let view = view.clone();
        request.approver = Some(by.rights.clone());

        // Recorded first, so that the trail never shows the retry ahead of its approval.
        let is_approval = stage == ApprovalStage::Approved;
        let state = if is_approval {
            ApprovalState::Approved
        } else {
            ApprovalState::Rejected
        };
        let recorded = self.recorder.record(event(&view, state, Some(&by)));
        let mut approvals = self.approvals.lock();
        approvals.under_review.remove(&view.id);
        if let Err(error) = recorded
            && error.denies(is_approval)
        {
            return Err(ActionError::Conflict(error.to_string()));
        }
        approvals.commit([ApprovalEntry::Put(Arc::new(request))]);
        self.notify(stage.as_str(), &view);
        Ok(view)
    }
}
