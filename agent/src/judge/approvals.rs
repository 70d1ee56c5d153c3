//! Requests for approval, from the denial that opens one to the retry that uses it up.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::{Call, CallKind};
use mcpfence_core::policy::Finding;
use mcpfence_core::record::{ApprovalRecord, ApprovalState, Event, Party};
use mcpfence_core::text;
use serde::{Deserialize, Serialize};

use super::approver::Approver;
use super::journal::State;
use super::{ActionError, ApprovalStage, ApprovalView, Engine, Shared, Viewer};

const MAX_REQUESTS_PER_USER: usize = 64;
/// The approver sees all of a call, so a larger one cannot be approved.
const MAX_CALL_BYTES: usize = 256 << 10;
const MAX_NOTE_BYTES: usize = 1024;
const ID_DIGITS: usize = 12;

#[derive(Default)]
pub(super) struct Approvals(BTreeMap<String, Request>);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Request {
    pub view: ApprovalView,
    /// Of the server's instance, the tool and the arguments.
    digest: String,
    pub approver: Option<Approver>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Put(Box<Request>),
    Gone(String),
}

impl State for Approvals {
    const FILE: &str = "approvals.log";
    const IF_DAMAGED: &str = "requests may be lost, and every approval and grant is withdrawn";
    type Entry = Entry;

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Put(request) => self.0.insert(request.view.id.clone(), *request),
            Entry::Gone(id) => self.0.remove(&id),
        };
    }

    /// The lost line may be the one that used an approval up, or withdrew it.
    fn distrust(&mut self) {
        self.0
            .retain(|_, request| request.view.state != ApprovalStage::Approved);
    }

    fn snapshot(&self) -> impl Iterator<Item = Entry> {
        self.0.values().cloned().map(Box::new).map(Entry::Put)
    }
}

impl Approvals {
    pub fn pending(&self) -> usize {
        let views = self.0.values().map(|request| &request.view);
        views
            .filter(|view| view.state == ApprovalStage::Pending)
            .count()
    }

    /// A grant of this tool on this instance, from someone who may still approve the call.
    fn grant(
        &self,
        info: &SessionInfo,
        call: &Call<'_>,
        approvers: &[Vec<String>],
    ) -> Option<Answer> {
        let uid = info.caller.uid;
        let now = Timestamp::now();
        let grant = self.0.values().find(|Request { view, approver, .. }| {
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
        Some(Answer::Granted(Box::new(grant.clone())))
    }

    /// The request with this id, or else the only one shown to the viewer whose id starts so.
    fn find(&self, id: &str, viewer: &Viewer, now: Timestamp) -> Result<&Request, ActionError> {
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

pub(super) enum Answer {
    /// An approval of one call is used up, unless it is given back. A grant stays.
    Granted(Box<Request>),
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
    pub fn ask_approval(
        &self,
        info: &SessionInfo,
        call: &Call<'_>,
        why: &Finding<'_>,
        approvers: Vec<Vec<String>>,
    ) -> Answer {
        if call.name.len() + call.args.map_or(0, |args| args.raw().len()) > MAX_CALL_BYTES {
            let grant = self.approvals.lock().grant(info, call, &approvers);
            return grant.unwrap_or(Answer::TooLarge);
        }
        let arguments = arguments(call);
        let digest = digest(info, call);
        let former_name = info.former_name.as_ref().unwrap_or(&info.server);
        let former_digest = digest_for(former_name.as_str(), call, &arguments);
        let (uid, now) = (info.caller.uid, Timestamp::now());

        let mut approvals = self.approvals.lock();
        let own = approvals
            .0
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
            return grant;
        }
        let id = match same {
            None if own.count() >= MAX_REQUESTS_PER_USER => return Answer::TooMany,
            None => new_id(&digest, uid, now),
            Some(request) => match (request.view.state, &request.approver) {
                (ApprovalStage::Rejected, _) => {
                    let ApprovalView { id, note, .. } = request.view;
                    return Answer::Rejected { id, note };
                }
                (ApprovalStage::Approved, Some(approver))
                    if approver.may_approve(uid, &approvers) =>
                {
                    approvals.commit([Entry::Gone(request.view.id.clone())]);
                    approvals.purge();
                    return Answer::Granted(Box::new(request));
                }
                (ApprovalStage::Pending, _) if request.view.approvers == approvers => {
                    return Answer::Pending(request.view.id);
                }
                // A reload has changed who may approve, so it is asked again.
                _ => request.view.id,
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
        approvals.commit([Entry::Put(Box::new(Request {
            view,
            digest,
            approver: None,
        }))]);
        Answer::Pending(id)
    }

    /// For a call that was approved, and then not forwarded.
    pub fn return_approval(&self, request: Box<Request>) {
        // A grant was not used up, and may have been revoked since.
        if request.view.any_arguments {
            return;
        }
        let mut approvals = self.approvals.lock();
        // A second retry may have asked anew in between, and would hide this one.
        let is_twin = |other: &&Request| {
            (other.view.uid, other.view.state, &other.digest)
                == (request.view.uid, ApprovalStage::Pending, &request.digest)
        };
        let twin = approvals
            .0
            .values()
            .find(is_twin)
            .map(|twin| Entry::Gone(twin.view.id.clone()));
        approvals.commit(twin.into_iter().chain([Entry::Put(request)]));
    }

    pub fn expire_approvals(&self, now: Timestamp) {
        let mut approvals = self.approvals.lock();
        let views = approvals.0.values().map(|request| &request.view);
        let expired: Vec<_> = views.filter(|view| view.expires <= now).cloned().collect();
        if expired.is_empty() {
            return;
        }
        approvals.commit(expired.iter().map(|view| Entry::Gone(view.id.clone())));
        approvals.purge();
        drop(approvals);
        for view in expired
            .iter()
            .filter(|view| view.state != ApprovalStage::Rejected)
        {
            self.record(event(view, ApprovalState::Expired, None));
            self.notify("expired", view);
        }
    }

    fn notify(&self, event: &str, view: &ApprovalView) {
        self.webhook
            .iter()
            .for_each(|webhook| webhook.notify(event, view));
    }
}

impl Engine {
    /// The viewer's own requests and those that they may decide, oldest first.
    pub fn approvals(&self, viewer: &Viewer) -> Vec<ApprovalView> {
        let (approvals, now) = (self.0.approvals.lock(), Timestamp::now());
        let views = approvals.0.values().map(|request| &request.view);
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
        self.settle(id, by, note, ApprovalStage::Approved, None)
    }

    /// Grants the request's tool to its user on its instance, whatever the arguments.
    pub fn approve_for(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
        seconds: NonZeroU32,
    ) -> Result<ApprovalView, ActionError> {
        self.settle(id, by, note, ApprovalStage::Approved, Some(seconds.get()))
    }

    /// Also withdraws an approval that has not been used yet, and revokes a grant.
    pub fn reject(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
    ) -> Result<ApprovalView, ActionError> {
        self.settle(id, by, note, ApprovalStage::Rejected, None)
    }

    fn settle(
        &self,
        id: &str,
        by: &Viewer,
        note: Option<&str>,
        stage: ApprovalStage,
        grant_seconds: Option<u32>,
    ) -> Result<ApprovalView, ActionError> {
        let (mut approvals, now) = (self.0.approvals.lock(), Timestamp::now());
        let mut request = approvals.find(id, by, now)?.clone();
        let (view, approver) = (&mut request.view, Approver::from(by));
        if !approver.may_approve(view.uid, &view.approvers) {
            return Err(ActionError::Forbidden(match view.uid == Some(by.uid) {
                true => "you cannot decide on your own call; root or another approver must".into(),
                false => {
                    "only root, or a member of the policy's `approvers`, may decide on this call"
                        .into()
                }
            }));
        }
        if view.state == stage || view.state == ApprovalStage::Rejected {
            let (state, by) = (view.state.as_str(), view.by.as_deref().unwrap_or_default());
            return Err(ActionError::Conflict(format!(
                "request {} was already {state} by {by}",
                view.id
            )));
        }
        view.state = stage;
        view.any_arguments = grant_seconds.is_some();
        let seconds = grant_seconds.unwrap_or(self.0.settings.approval_valid_seconds);
        view.expires = after(now, seconds);
        view.by = Some(by.user.clone());
        view.note = note.map(|note| text::clipped(note, MAX_NOTE_BYTES).into());
        let view = view.clone();
        request.approver = Some(approver);

        // Recorded first, so that the trail never shows the retry ahead of its approval.
        let is_approval = stage == ApprovalStage::Approved;
        let state = if is_approval {
            ApprovalState::Approved
        } else {
            ApprovalState::Rejected
        };
        match self.0.recorder.record(event(&view, state, Some(by))) {
            Err(error) if error.denies(is_approval) => {
                return Err(ActionError::Conflict(error.to_string()));
            }
            _ => approvals.commit([Entry::Put(Box::new(request))]),
        }
        self.0.notify(stage.as_str(), &view);
        Ok(view)
    }
}

/// The arguments as the approver sees them.
fn arguments(call: &Call<'_>) -> String {
    let mut arguments = Vec::new();
    match call.args {
        // The rest of a resource's request is such as a progress token, which is new each time.
        _ if call.kind == CallKind::Resource => {
            arguments = serde_json::json!({"uri": call.name}).to_string().into();
        }
        Some(args) => args.canonical(&mut arguments),
        None => arguments.extend(b"{}"),
    }
    String::from_utf8_lossy(&arguments).into_owned()
}

/// By which a retry of this call to this instance is known.
pub(super) fn digest(info: &SessionInfo, call: &Call<'_>) -> String {
    digest_for(info.instance_id(), call, &arguments(call))
}

/// The same for a call to any server, however a hop has spelt it and whatever id it gave it.
pub(super) fn content_hash(call: &Call<'_>) -> blake3::Hash {
    blake3::hash(digest_for("", call, &arguments(call)).as_bytes())
}

/// `server` is an instance's id. In version 0.1.0, which had no instances, it was a name.
fn digest_for(server: &str, call: &Call<'_>, arguments: &str) -> String {
    let identity = serde_json::json!([server, call.method, call.name, arguments]);
    blake3::hash(identity.to_string().as_bytes()).to_string()
}

fn is_shown(view: &ApprovalView, viewer: &Viewer, now: Timestamp) -> bool {
    now < view.expires
        && (viewer.sees(view.uid) || Approver::from(viewer).may_approve(view.uid, &view.approvers))
}

fn event(view: &ApprovalView, state: ApprovalState, by: Option<&Viewer>) -> Event {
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

/// An id grants nothing, so it need only be unique.
fn new_id(digest: &str, uid: Option<u32>, now: Timestamp) -> String {
    blake3::hash(format!("{digest} {uid:?} {now}").as_bytes()).to_hex()[..ID_DIGITS].to_owned()
}

fn after(time: Timestamp, seconds: u32) -> Timestamp {
    let later = time.checked_add(SignedDuration::from_secs(seconds.into()));
    later.unwrap_or(Timestamp::MAX)
}
