//! The host's side: puts waiting requests in the store, and follows the decisions that are signed.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpfence_core::record::{Kept, mask};
use mcpfence_core::text::printable;

use super::messages::{
    DECISION_KEY, Decision, FOLLOWED, FleetRequest, LIFE_SECONDS, MAX_DECISION_BYTES, RECEIPT_KEY,
    REQUEST_KEY, SignedDecision,
};
use crate::engine::approvals::ask::MAX_CALL_BYTES;
use crate::engine::approvals::requests::{ApprovalRequest, after};
use crate::engine::approvals::review::Review;
use crate::engine::limits::fleet::Fleet;
use crate::engine::shared::Shared;
use crate::engine::view::{ActionError, ApprovalStage};
use crate::signature;

const TICK: Duration = Duration::from_secs(1);
/// This also mends a request that a failover has lost, or that someone has changed.
const REWRITE_AFTER: Duration = Duration::from_secs(LIFE_SECONDS / 3);

struct Published {
    request: Arc<ApprovalRequest>,
    json: Vec<u8>,
    written: Option<Instant>,
}

#[derive(Default)]
struct Publisher {
    /// By fleet id.
    published: BTreeMap<String, Published>,
}

pub(crate) fn run(shared: &Weak<Shared>) {
    let mut publisher = Publisher::default();
    while let Some(shared) = shared.upgrade() {
        if let Some(fleet) = &shared.fleet
            && let Err(error) = publisher.tick(&shared, fleet)
        {
            fleet.note_approvals_reply(Some(format!("{error:#}")));
        }
        drop(shared);
        std::thread::sleep(TICK);
    }
}

impl Publisher {
    fn tick(&mut self, shared: &Shared, fleet: &Fleet) -> Result<()> {
        let mut commands = redis::pipe();
        for id in self.follow_pending(shared)? {
            commands.del(format!("{REQUEST_KEY}{id}")).ignore();
        }
        if commands.is_empty() && self.published.is_empty() {
            fleet.note_approvals_reply(None);
            return Ok(());
        }
        let now = Instant::now();
        let mut written = Vec::new();
        for (id, it) in &mut self.published {
            if it.written.is_none_or(|time| now - time > REWRITE_AFTER) {
                commands
                    .set_ex(format!("{REQUEST_KEY}{id}"), &it.json, LIFE_SECONDS)
                    .ignore();
                written.push(&mut it.written);
            }
            commands.getrange(
                format!("{DECISION_KEY}{id}"),
                0,
                MAX_DECISION_BYTES as isize,
            );
        }
        let decisions: Vec<Vec<u8>> = fleet.store.send(|store| commands.query(store))?;
        for time in written {
            *time = Some(now);
        }
        fleet.note_approvals_reply(None);

        let mut receipts = redis::pipe();
        for ((id, published), decision) in self.published.iter().zip(decisions) {
            if decision.is_empty() {
                continue;
            }
            let receipt = match follow(shared, id, &published.request, &decision) {
                Ok(()) => {
                    receipts.del(format!("{REQUEST_KEY}{id}"));
                    FOLLOWED.to_owned()
                }
                Err(error) => {
                    let why =
                        mask::bounded(&format!("{error:#}"), mask::MAX_TEXT_BYTES).into_owned();
                    tracing::warn!("refused a decision on {id}: {}", printable(&why));
                    fleet.note_refused_decision();
                    why
                }
            };
            receipts.del(format!("{DECISION_KEY}{id}"));
            receipts.set_ex(format!("{RECEIPT_KEY}{id}"), receipt, LIFE_SECONDS);
        }
        if !receipts.is_empty() {
            fleet.store.send(|store| receipts.exec(store))?;
        }
        Ok(())
    }

    /// Takes in the new requests, and gives the fleet ids of those that no longer wait.
    fn follow_pending(&mut self, shared: &Shared) -> Result<Vec<String>> {
        let mut pending = shared.approvals.lock().requests.clone();
        pending.retain(|_, request| request.view.state == ApprovalStage::Pending);
        let mut ended = Vec::new();
        self.published.retain(|id, published| {
            let local_id = &published.request.view.id;
            let is_pending = pending
                .get(local_id)
                .is_some_and(|it| Arc::ptr_eq(it, &published.request));
            if is_pending {
                pending.remove(local_id);
            } else {
                ended.push(id.clone());
            }
            is_pending
        });
        for request in pending.into_values() {
            let shown = masked(shared, &request)?;
            let json = serde_json::to_vec(&shown)?;
            let id = shown.fleet_id(&json);
            let published = Published {
                request,
                json,
                written: None,
            };
            self.published.insert(id, published);
        }
        Ok(ended)
    }
}

fn masked(shared: &Shared, request: &ApprovalRequest) -> Result<FleetRequest> {
    let mut view = request.view.clone();
    // A mask can be longer than what it hides.
    let (arguments, mut is_masked) = Kept::masked_whole(&view.arguments, 2 * MAX_CALL_BYTES);
    view.arguments = arguments.json().to_owned();
    view.tool = mask::text(&view.tool).into_owned();
    view.reason = mask::text(&view.reason).into_owned();
    for policy in shared.policy.current().policies() {
        for text in [&mut view.arguments, &mut view.tool, &mut view.reason] {
            *text = policy.without_own_secrets(text);
        }
    }
    is_masked |= view.arguments != arguments.json() || view.tool != request.view.tool;
    let mut nonce = [0; 16];
    rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())?;
    Ok(FleetRequest {
        host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        nonce: hex::encode(nonce),
        is_masked,
        view,
    })
}

fn follow(shared: &Shared, id: &str, request: &Arc<ApprovalRequest>, stored: &[u8]) -> Result<()> {
    const NOT_ONE: &str = "it is not a signed decision";
    let signed: SignedDecision = serde_json::from_slice(stored).context(NOT_ONE)?;
    let approvers = &shared.settings.fleet_approvers;
    let approver = signature::verify(approvers, signed.text.as_bytes(), &signed.signature)?;
    let decision: Decision = serde_json::from_str(&signed.text).context(NOT_ONE)?;
    ensure!(decision.state != ApprovalStage::Pending, NOT_ONE);
    ensure!(
        decision.mcpfence_decision_on == id,
        "it is for another request"
    );
    let now = Timestamp::now();
    ensure!(
        now < after(decision.time, shared.settings.approval_valid_seconds),
        "it was signed at {}, which is too long before {now}",
        decision.time
    );
    // Once the daemon stops, the state directory is the next one's.
    let is_closed = shared.is_closed.lock();
    ensure!(!*is_closed, "the host's daemon is stopping");
    let review = Review {
        by: approver.into(),
        note: decision.note.as_deref(),
        stage: decision.state,
        grant_seconds: None,
    };
    shared.review(review, |approvals| {
        match approvals.requests.get(&request.view.id) {
            Some(stored) if Arc::ptr_eq(stored, request) && now < stored.view.expires => {
                Ok(ApprovalRequest::clone(stored))
            }
            _ => Err(ActionError::Conflict("the request no longer waits".into())),
        }
    })?;
    Ok(())
}
