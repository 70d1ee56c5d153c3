//! Every kind of record.
//!
//! Field order matters: [`super::Summary`] reads only the start of a line.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantNames};

use super::call::{CallRecord, OutcomeRecord, Party, Verdict};
use super::effect::EffectRecord;
use super::finding::FindingRecord;
use super::head::Head;
use super::mask;
use crate::identity::{
    Caller, Container, Miss, MissReason, ProcessId, ServerName, SessionInfo, Transport,
};

const MAX_DIFF_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, VariantNames)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[expect(clippy::large_enum_variant, reason = "most events are calls")]
pub enum Event {
    /// Read by [`super::Record::parse`], since serde's tagged enums cannot hold raw JSON.
    #[serde(skip_deserializing)]
    Call(CallRecord),
    Outcome(OutcomeRecord),
    Refusal(RefusalRecord),
    SessionStart(SessionStart),
    SessionEnd(SessionEnd),
    Miss(MissRecord),
    Approval(ApprovalRecord),
    ToolChanged(ToolChange),
    ToolsAccepted(ToolsAccepted),
    Policy(PolicyRecord),
    Start(StartRecord),
    Stop(StopRecord),
    Gap(GapRecord),
    Off(SwitchRecord),
    On(SwitchRecord),
    Prune(PruneRecord),
    Recovery(RecoveryRecord),
    Loss(LossRecord),
    StateLoss(StateLoss),
    Hosted(HostedRecord),
    Finding(FindingRecord),
    Effect(EffectRecord),
}

impl Event {
    /// The values of `kind`. A new one goes at the end, so that each keeps its index.
    pub const KINDS: [&str; 22] = *Self::VARIANTS.as_array().unwrap();

    /// Masks and clips each text that a client, a server or a user may have chosen.
    pub fn sanitize(&mut self) {
        match self {
            Self::Call(call) => {
                call.sanitize();
                clean([&mut call.tool, &mut call.method]);
                clean(&mut call.reason);
                clean(&mut call.client_name);
                clean(call.observed.iter_mut().flat_map(|seen| &mut seen.reason));
            }
            Self::Refusal(refusal) => clean([&mut refusal.reason]),
            Self::SessionEnd(end) => {
                clean(&mut end.client_name);
                clean(&mut end.server_name);
                clean(&mut end.protocol);
            }
            Self::Finding(found) => clean(found.tool.iter_mut().chain(&mut found.evidence)),
            Self::Effect(effect) => clean(effect.texts()),
            Self::Miss(miss) => clean([&mut miss.detail]),
            Self::Hosted(hosted) => clean(hosted.command.iter_mut().chain(&mut hosted.reason)),
            Self::Approval(approval) => {
                clean([&mut approval.tool]);
                clean(&mut approval.note);
            }
            Self::ToolChanged(change) => {
                clean([&mut change.tool]);
                mask::in_place(&mut change.diff, MAX_DIFF_BYTES);
            }
            Self::ToolsAccepted(accepted) => clean([&mut accepted.tool]),
            Self::Policy(policy) => clean(&mut policy.error),
            _ => {}
        }
    }
}

fn clean<'a>(texts: impl IntoIterator<Item = &'a mut String>) {
    for text in texts {
        mask::in_place(text, mask::MAX_TEXT_BYTES);
    }
}

/// A message that its readers would not all read alike, or that cannot be inspected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalRecord {
    #[serde(flatten)]
    pub party: Party,
    /// `deny` when it was refused, `allow` when it was only observed.
    pub verdict: Verdict,
    /// A short fixed name for the kind of ambiguity.
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionStart {
    #[serde(flatten)]
    pub party: Party,
    pub transport: Transport,
    /// Under way before we joined it, so its first calls have no record.
    pub adopted: bool,
    /// Taken over from the previous run of the daemon.
    pub resumed: bool,
    pub client: Option<ProcessId>,
    pub command: Option<String>,
    pub cgroup: Option<String>,
    pub server_process: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_program: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// The server's, or else the client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
    /// The process that leads to a server in a container, such as `docker run -i`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub engine_client: Option<ProcessId>,
}

impl SessionStart {
    pub fn new(info: &SessionInfo, resumed: bool) -> Self {
        Self {
            party: info.into(),
            transport: info.transport,
            adopted: info.adopted,
            resumed,
            client: info.caller.process,
            command: info.caller.command.clone(),
            cgroup: info.caller.cgroup.clone(),
            server_process: info.server_process,
            client_program: info.caller.program.clone(),
            instance: info.instance.as_ref().map(|it| it.id.clone()),
            container: info.any_container(),
            engine_client: info.engine_client(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionEnd {
    #[serde(flatten)]
    pub party: Party,
    pub calls: u64,
    pub denied: u64,
    pub duration_us: u64,
    /// What the two sides said of themselves.
    pub client_name: Option<String>,
    pub server_name: Option<String>,
    pub protocol: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MissRecord {
    #[serde(flatten)]
    pub party: Party,
    pub reason: MissReason,
    pub transport: Transport,
    pub server_process: Option<ProcessId>,
    pub killed: bool,
    pub detail: String,
    /// The client's, or else the server's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The server's, or else the client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
}

impl From<&Miss> for MissRecord {
    fn from(miss: &Miss) -> Self {
        Self {
            party: Party {
                uid: miss.caller.uid,
                user: miss.caller.user.clone(),
                server: miss.server.as_ref().map(ToString::to_string),
                session: None,
            },
            reason: miss.reason,
            transport: miss.transport,
            server_process: miss.server_process,
            killed: miss.killed,
            detail: miss.detail.clone(),
            cgroup: miss.caller.cgroup.clone(),
            container: miss.caller.container.clone(),
        }
    }
}

/// A client opened TLS to a known MCP host. What passed between them was not read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostedRecord {
    #[serde(flatten)]
    pub party: Party,
    /// `deny` if the connection was refused.
    pub verdict: Verdict,
    /// Absent if the client ended before it could be looked at.
    pub client_program: Option<ServerName>,
    pub client: Option<ProcessId>,
    pub command: Option<String>,
    pub cgroup: Option<String>,
    /// The host serves more than MCP, so the connection may have been for something else.
    pub shared: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
}

impl HostedRecord {
    pub fn new(server: &ServerName, caller: &Caller, verdict: Verdict) -> Self {
        Self {
            party: Party {
                uid: caller.uid,
                user: caller.user.clone(),
                server: Some(server.to_string()),
                session: None,
            },
            verdict,
            client_program: caller.program.clone(),
            client: caller.process,
            command: caller.command.clone(),
            cgroup: caller.cgroup.clone(),
            shared: false,
            reason: None,
            container: caller.container.clone(),
        }
    }
}

/// The fate of a request for approval. The request and its use are `call` records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalRecord {
    /// The caller, not the approver.
    #[serde(flatten)]
    pub party: Party,
    pub tool: String,
    pub approval: String,
    pub state: ApprovalState,
    pub by: Option<String>,
    pub by_uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The id of the server's instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// Present for a grant, which covers any arguments until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted_until: Option<Timestamp>,
    /// The public key that signed a decision from another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalState {
    Approved,
    Rejected,
    Expired,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolChange {
    #[serde(flatten)]
    pub party: Party,
    pub tool: String,
    /// Hashes of the two definitions.
    pub old: String,
    pub new: String,
    pub diff: String,
    /// The tool is hidden and denied until the new definition is accepted.
    pub pinned: bool,
}

/// One tool's new definition was accepted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolsAccepted {
    #[serde(flatten)]
    pub party: Party,
    pub tool: String,
    pub new: String,
    pub by: String,
    pub by_uid: Option<u32>,
}

/// A policy was loaded or, with `error`, refused, and then `policy` is the one that stays.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyRecord {
    pub policy: Option<String>,
    pub previous: Option<String>,
    pub files: Vec<String>,
    pub by: Option<String>,
    pub error: Option<String>,
    /// The serial of the signed bundle that is part of `policy`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StartRecord {
    pub version: String,
    pub pid: u32,
    /// `host`, or a cgroup's directory.
    pub scope: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopRecord {
    pub reason: String,
}

/// A span that ends with this record, in which new servers started ungoverned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GapRecord {
    pub since: Option<Timestamp>,
    /// Such as `crash`, `stopped` or `stalled`.
    pub reason: String,
    pub sessions_resumed: u64,
    pub sessions_closed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SwitchRecord {
    pub by: String,
    pub reason: Option<String>,
}

/// Old records were removed. The newest of these says what the trail must still hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PruneRecord {
    /// `size` or `age`.
    pub reason: String,
    pub removed: u64,
    /// Since the trail began.
    pub removed_in_all: u64,
    /// The chain is unbroken after this record.
    pub base: Head,
    /// The files of older records that were spared, oldest first.
    pub kept: Vec<KeptFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeptFile {
    pub file: String,
    pub records: u64,
    pub sha256: String,
}

/// The trail was not as the last run should have left it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecoveryRecord {
    pub file: String,
    /// The length of a half-written last line, which was removed.
    pub torn_bytes: u64,
    /// Records that had been synced and are gone.
    pub missing: u64,
}

/// Some of what the judge had stored is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLoss {
    pub file: String,
    pub reason: String,
    /// Where the file was kept as it was found, if it was damaged.
    pub copy: Option<String>,
}

/// Records that could not be written, from `since` up to this one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LossRecord {
    pub since: Timestamp,
    pub records: u64,
    /// How many of them were calls.
    pub calls: u64,
    pub reason: String,
}
