//! What hosts and approvers leave for each other in the store.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::view::{ApprovalStage, ApprovalView};

/// Each is followed by a fleet id.
pub(super) const REQUEST_KEY: &str = "mcpfence:1:request:";
pub(super) const DECISION_KEY: &str = "mcpfence:1:decision:";
pub(super) const RECEIPT_KEY: &str = "mcpfence:1:receipt:";

/// How long the store keeps a key, unless it is written again.
pub(super) const LIFE_SECONDS: u64 = 60;
pub(super) const MAX_DECISION_BYTES: usize = 64 << 10;

/// Too many for anyone to make up a harmless request with the id of a harmful one.
const HASH_DIGITS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetRequest {
    pub host: String,
    /// The hashes of the receipts for an approval and for a rejection. They are random each time
    /// that a request is put up, so no earlier decision fits, and only the host can give a receipt.
    pub(super) receipt_hashes: [String; 2],
    /// Whether the approver sees less than the whole call.
    pub is_masked: bool,
    #[serde(flatten)]
    pub view: ApprovalView,
}

impl FleetRequest {
    /// The host's own id, and then a hash of `written`, which is this request as the store has it.
    pub(super) fn fleet_id(&self, written: &[u8]) -> String {
        let hash = blake3::hash(written).to_hex();
        format!("{}-{}", self.view.id, &hash[..HASH_DIGITS])
    }
}

pub(super) fn hash_of_receipt(receipt: &str) -> String {
    blake3::hash(receipt.as_bytes()).to_string()
}

/// Which of a request's two receipts a decision earns.
pub(super) fn receipt_position(state: ApprovalStage) -> usize {
    usize::from(state == ApprovalStage::Rejected)
}

/// What an approver signs.
#[derive(Serialize, Deserialize)]
pub(super) struct Decision {
    /// The fleet id. No other signed text has this field, so none can pass for a decision.
    pub mcpfence_decision_on: String,
    pub state: ApprovalStage,
    pub note: Option<String>,
    pub time: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SignedDecision {
    /// A [`Decision`] as JSON.
    pub text: String,
    pub signature: String,
}
