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
/// The receipt of a decision that was followed. Any other says why not.
pub(super) const FOLLOWED: &str = "followed";
pub(super) const MAX_DECISION_BYTES: usize = 64 << 10;

/// Too many for anyone to make up a harmless request with the id of a harmful one.
const HASH_DIGITS: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetRequest {
    pub host: String,
    /// Random for each time that it is put up, so that no earlier decision fits.
    pub(super) nonce: String,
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
