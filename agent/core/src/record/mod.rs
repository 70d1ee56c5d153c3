//! What the audit trail holds: the events, their form as a chained line, and secret masking.

mod call;
mod effect;
mod event;
mod finding;
mod head;
mod kept;
pub mod line;
pub mod mask;
mod summary;

pub use call::{CallRecord, Observed, OutcomeRecord, Party, Verdict};
pub use effect::{Attempt, EffectAct, EffectRecord};
pub use event::{
    ApprovalRecord, ApprovalState, Event, GapRecord, HostedRecord, KeptFile, LossRecord,
    MissRecord, PolicyRecord, PruneRecord, RecoveryRecord, RefusalRecord, SessionEnd, SessionStart,
    StartRecord, StateLoss, StopRecord, SwitchRecord, ToolChange, ToolsAccepted,
};
pub use finding::{Concern, FindingRecord, Remedy, Treatment};
pub use kept::Kept;
pub use line::{Head, Record};
pub use summary::{Owner, Summary};

use serde::{Deserialize, Serialize};

/// Where events go. It masks and clips every text field itself.
pub trait Recorder: Send + Sync {
    /// Writes the event before it returns, and gives its sequence number.
    fn record(&self, event: Event) -> Result<u64, RecordError>;

    /// Queues the event for the next write, about 100 ms away. A failure is counted as a loss.
    fn record_soon(&self, event: Event);

    /// A keyed digest: equal inputs can be recognised, but not guessed from the trail alone.
    fn digest(&self, bytes: &[u8]) -> String;

    fn keeps(&self) -> KeepValues;
}

/// Which argument values a call's record holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeepValues {
    None,
    /// Those that a rule read.
    Read,
    All,
    /// Those that a rule read, and the short ones too while no policy is enforced on the session.
    #[default]
    Auto,
}

/// What happens to a call whose record cannot be written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnFailure {
    #[default]
    DenyWhenEnforcing,
    Continue,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("the audit trail cannot be written: {cause}")]
pub struct RecordError {
    pub cause: String,
    pub on_failure: OnFailure,
}

impl RecordError {
    /// Whether the call that went unrecorded must be denied.
    pub fn denies(&self, enforcing: bool) -> bool {
        enforcing && self.on_failure == OnFailure::DenyWhenEnforcing
    }
}
