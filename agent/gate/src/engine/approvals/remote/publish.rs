//! The host's side: puts waiting requests in the store, and follows the decisions that are signed.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpfence_core::judge::CallKind;
use mcpfence_core::record::{KeepValues, Kept, mask};
use mcpfence_core::text::printable;
use redis::RedisResult;

use super::messages::{
    DECISION_KEY, Decision, FleetRequest, LIFE_SECONDS, MAX_DECISION_BYTES, RECEIPT_KEY,
    REQUEST_KEY, SignedDecision, hash_of_receipt, receipt_position,
};
use crate::engine::approvals::ask::MAX_CALL_BYTES;
use crate::engine::approvals::requests::{ApprovalRequest, after};
use crate::engine::approvals::review::Review;
use crate::engine::limits::fleet::Fleet;
use crate::engine::shared::Shared;
use crate::engine::view::{ActionError, ApprovalStage, ApprovalView};
use crate::signature;

const TICK: Duration = Duration::from_secs(1);
/// This also mends a request that a failover has lost, or that someone has changed.
const REWRITE_AFTER: Duration = Duration::from_secs(LIFE_SECONDS / 3);
/// A full store denies every fleet limit, so a user's further requests wait for their turn.
const MAX_BYTES_PER_USER: usize = 256 << 10;

struct Published {
    request: Arc<ApprovalRequest>,
    json: Vec<u8>,
    receipts: [String; 2],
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
        // One key of the wrong type must not keep us from the others.
        let mut reads = redis::pipe();
        reads.ignore_errors();
        for (id, it) in &mut self.published {
            if it.written.is_none_or(|time| now - time > REWRITE_AFTER) {
                commands
                    .set_ex(format!("{REQUEST_KEY}{id}"), &it.json, LIFE_SECONDS)
                    .ignore();
                written.push(&mut it.written);
            }
            reads.getrange(
                format!("{DECISION_KEY}{id}"),
                0,
                MAX_DECISION_BYTES as isize,
            );
        }
        let decisions: Vec<RedisResult<Vec<u8>>> = fleet.store.send(|store| {
            if !commands.is_empty() {
                commands.exec(store)?;
            }
            if reads.is_empty() {
                return Ok(Vec::new());
            }
            reads.query(store)
        })?;
        for time in written {
            *time = Some(now);
        }
        fleet.note_approvals_reply(None);

        let mut receipts = redis::pipe();
        for ((id, published), decision) in self.published.iter().zip(decisions) {
            if decision.as_ref().is_ok_and(Vec::is_empty) {
                continue;
            }
            let receipt = match decision
                .map_err(Into::into)
                .and_then(|it| follow(shared, id, &published.request, &it))
            {
                Ok(state) => {
                    receipts.del(format!("{REQUEST_KEY}{id}"));
                    published.receipts[receipt_position(state)].clone()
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
        let mut bytes_by_user: BTreeMap<Option<u32>, usize> = BTreeMap::new();
        for it in self.published.values() {
            *bytes_by_user.entry(it.request.view.uid).or_default() += it.json.len();
        }
        for request in pending.into_values() {
            let bytes = bytes_by_user.entry(request.view.uid).or_default();
            if *bytes >= MAX_BYTES_PER_USER {
                continue;
            }
            let receipts = [random_receipt()?, random_receipt()?];
            let (view, is_masked) = masked(shared, &request);
            let shown = FleetRequest {
                host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
                receipt_hashes: receipts.each_ref().map(|it| hash_of_receipt(it)),
                is_masked,
                view,
            };
            let json = serde_json::to_vec(&shown)?;
            *bytes += json.len();
            let id = shown.fleet_id(&json);
            let published = Published {
                request,
                json,
                receipts,
                written: None,
            };
            self.published.insert(id, published);
        }
        Ok(ended)
    }
}

fn random_receipt() -> Result<String> {
    Ok(hex::encode(crate::crypto::random_bytes::<16>()?))
}

/// Also whether it shows less than the whole call. It keeps back what the trail would.
fn masked(shared: &Shared, request: &ApprovalRequest) -> (ApprovalView, bool) {
    let mut view = request.view.clone();
    // A mask can be longer than what it hides.
    let (arguments, mut is_masked) = Kept::masked_whole(&view.arguments, 2 * MAX_CALL_BYTES);
    view.arguments = arguments.json().to_owned();
    view.tool = mask::text(&view.tool).into_owned();
    view.reason = mask::text(&view.reason).into_owned();
    if request.holds_own_secret || shared.recorder.keeps() == KeepValues::None {
        view.arguments = format!("\"{}\"", mask::MASK);
        is_masked = true;
    }
    // A resource's name is its URI.
    if request.holds_own_secret && view.kind == CallKind::Resource {
        view.tool = mask::MASK.into();
    }
    is_masked |= view.tool != request.view.tool;
    (view, is_masked)
}

fn follow(
    shared: &Shared,
    id: &str,
    request: &Arc<ApprovalRequest>,
    stored: &[u8],
) -> Result<ApprovalStage> {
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
    Ok(decision.state)
}
