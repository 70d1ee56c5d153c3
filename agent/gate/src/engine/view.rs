//! What the engine shows of itself, and what people may ask of it.
//!
//! Tool names, descriptions, arguments and diffs come from the wire and are not safe to print.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::confine::ConfinementView;
use mcpfence_core::histogram::Histogram;
use mcpfence_core::identity::{Container, Instance, MissReason, ServerName, Transport};
use mcpfence_core::judge::{CallKind, Outcome, RefusalRule};
use mcpfence_core::poison::Suspicion;
use mcpfence_core::policy::{Diagnostic, ToolVerdict};
use mcpfence_core::profile::Grade;
use mcpfence_core::record::Concern;
use mcpfence_core::record::Verdict;
use mcpfence_core::risk::{Class, Confidence};
use serde::{Deserialize, Serialize};

/// The person at the control socket, as the kernel tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Viewer {
    pub uid: u32,
    pub user: String,
    pub groups: Vec<String>,
    /// May see every user's sessions and calls.
    pub sees_all: bool,
}

impl Viewer {
    pub fn root() -> Self {
        Self {
            uid: 0,
            user: "root".into(),
            groups: Vec::new(),
            sees_all: true,
        }
    }

    pub fn sees(&self, owner: Option<u32>) -> bool {
        self.sees_all || owner == Some(self.uid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ActionError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    /// It was decided before, or is no longer what the person saw.
    #[error("{0}")]
    Conflict(String),
}

/// Counts are since the daemon started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub policy: PolicyStatus,
    pub sessions: u64,
    pub sessions_total: u64,
    pub calls: BTreeMap<Verdict, u64>,
    /// Forwarded calls that a file in observe mode would have stopped.
    pub would_stop: u64,
    pub outcomes: BTreeMap<Outcome, u64>,
    pub refusals: BTreeMap<RefusalRule, u64>,
    pub misses: BTreeMap<MissReason, u64>,
    #[serde(default)]
    pub findings: BTreeMap<Concern, u64>,
    pub approvals_pending: u64,
    /// Tools whose definition differs from the accepted one.
    pub tools_changed: u64,
    /// Hosted servers that clients have reached with no inspection. Restarts keep this count.
    #[serde(default)]
    pub hosted_uninspected: u64,
    /// Calls whose paths were not resolved within the deadline.
    pub resolve_timeouts: u64,
    /// Failed writes of counters, approvals or the inventory.
    pub state_errors: u64,
    /// The copies of state files that were found damaged, until someone removes them.
    #[serde(default)]
    pub damaged_state: Vec<String>,
    /// Notices that the webhook never took.
    pub webhook_failures: u64,
    pub fleet: Option<FleetStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleStatus>,
    /// The time to judge and record a call.
    pub latency: Histogram,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyStatus {
    pub path: Option<String>,
    /// Absent when there is no file, so that everything is allowed and recorded.
    pub hash: Option<String>,
    pub loaded: Timestamp,
    pub files: Vec<FileStatus>,
    /// Why the files on disk are not the ones in force.
    pub error: Option<String>,
    pub warnings: Vec<Diagnostic>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    /// The file's stem, as in rule ids.
    pub name: String,
    pub enforced: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FleetStatus {
    /// Why the last request to the store failed, if it did.
    pub error: Option<String>,
    pub failures: u64,
    /// Decisions in the store that no approver had signed for that request, or that came too late.
    #[serde(default)]
    pub refused_decisions: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BundleStatus {
    /// These two are absent until a bundle is in force.
    pub serial: Option<u64>,
    pub expires: Option<Timestamp>,
    /// Also absent while the bundle in force is from another URL or key than the settings name.
    pub key: Option<String>,
    /// When the last poll ended.
    pub polled: Option<Timestamp>,
    /// Why that poll failed, if it did.
    pub error: Option<String>,
    pub failures: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Coverage {
    Enforced,
    /// Calls are recorded, and no file in enforce mode applies.
    Observed,
    NotCovered,
}

impl Coverage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Enforced => "enforced",
            Self::Observed => "observed",
            Self::NotCovered => "not covered",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionView {
    pub id: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub server: ServerName,
    pub transport: Transport,
    pub coverage: Coverage,
    /// The server's, as its record gives it.
    #[serde(default)]
    pub grade: Option<Grade>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confinement: Option<ConfinementView>,
    /// The policy files that apply.
    pub files: Vec<String>,
    pub started: Timestamp,
    pub adopted: bool,
    pub server_pid: Option<u32>,
    pub client_pid: Option<u32>,
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_program: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
    pub cgroup: Option<String>,
    /// The server's, or else the client's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
    /// What the two sides say of themselves.
    pub client_name: Option<String>,
    pub server_name: Option<String>,
    pub protocol: Option<String>,
    pub calls: u64,
    pub denied: u64,
    pub last_call: Option<Timestamp>,
}

impl SessionView {
    /// The best name that the client has.
    pub fn client(&self) -> Option<&str> {
        let program = self.client_program.as_ref().map(ServerName::as_str);
        program
            .or(self.client_name.as_deref())
            .or(self.command.as_deref())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerView {
    /// The name that `match` takes.
    pub name: ServerName,
    /// Names that earlier versions gave it, which `match` takes too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_names: Vec<ServerName>,
    /// What the server calls itself.
    pub self_reported: Option<String>,
    pub users: Vec<String>,
    pub transports: Vec<Transport>,
    /// The policy files that apply to any of those users.
    pub files: Vec<String>,
    /// The weakest over those users.
    pub coverage: Coverage,
    /// The worst over those users. Absent until a tool is known.
    #[serde(default)]
    pub grade: Option<Grade>,
    /// Why it is not enforced.
    pub reason: Option<String>,
    pub misses: u64,
    pub sessions: u64,
    pub tools: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// Absent for a server whose traffic was read, or missed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_from: Option<KnownFrom>,
    /// The programs that reached it unread, or that have it in their settings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings_files: Vec<String>,
}

impl ServerView {
    pub(super) fn new(name: ServerName, seen: Timestamp) -> Self {
        Self {
            name,
            former_names: Vec::new(),
            self_reported: None,
            users: Vec::new(),
            transports: Vec::new(),
            files: Vec::new(),
            coverage: Coverage::Enforced,
            grade: None,
            reason: None,
            misses: 0,
            sessions: 0,
            tools: 0,
            first_seen: seen,
            last_seen: seen,
            known_from: None,
            clients: Vec::new(),
            settings_files: Vec::new(),
        }
    }

    /// Whether traffic that should have been governed was not.
    pub fn is_missed(&self) -> bool {
        self.coverage == Coverage::NotCovered && self.known_from.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KnownFrom {
    /// A client opened TLS to its host.
    Connection,
    /// Only a client's settings name it. Its times are those of the files.
    Settings,
}

/// The servers in clients' settings that their users have not been seen to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfiguredServers {
    pub servers: Vec<ServerView>,
    /// Each says which file or entry could not be read, and why.
    pub unread: Vec<String>,
}

/// One tool of one server, as one user was offered it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolView {
    pub name: String,
    pub server: ServerName,
    /// Whose pin it is, among unrelated code of one name. Absent for a pin that version 0.1.0 made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub class: Class,
    pub risk: String,
    #[serde(default)]
    pub confidence: Confidence,
    #[serde(default)]
    pub runs_any_code: bool,
    pub evidence: Vec<String>,
    /// The start of the description.
    pub description: Option<String>,
    /// The names in its input schema. Absent if it may take others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Vec<String>>,
    pub verdict: ToolVerdict,
    pub rule: Option<String>,
    /// What files in observe mode would do, if that is stricter.
    pub would: Option<ToolVerdict>,
    /// The hash of the latest definition. Absent if the tool was called and never listed.
    pub hash: Option<String>,
    /// From the accepted definition to the latest, if they differ.
    pub diff: Option<String>,
    /// Why the latest definition looks like an attack, unless it was accepted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Suspicion>,
}

impl ToolView {
    pub fn awaits_review(&self) -> bool {
        self.diff.is_some() || !self.findings.is_empty()
    }
}

/// Which changed definitions to accept. An absent field selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Acceptance {
    pub server: Option<String>,
    pub tool: Option<String>,
    pub user: Option<String>,
    /// Only the definition with this hash, so that a later change is not accepted unseen.
    pub hash: Option<String>,
    /// Also override their findings. Otherwise a poisoned tool stays hidden.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub findings: bool,
}

/// A counter on this host that has something in its window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LimitView {
    pub rule: String,
    pub counter: String,
    pub scope: String,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub server: Option<ServerName>,
    pub session: Option<String>,
    pub enforced: bool,
    pub window_seconds: u32,
    /// Exact decimals.
    pub used: String,
    pub max: String,
    /// `used` over `max`.
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ApprovalStage {
    Pending,
    /// Waiting for the retry that uses it up, or in force as a grant.
    Approved,
    Rejected,
}

impl ApprovalStage {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Approved => "approved",
            Self::Rejected => "rejected",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApprovalView {
    pub id: String,
    pub state: ApprovalStage,
    pub uid: Option<u32>,
    pub user: Option<String>,
    pub server: ServerName,
    /// The one instance that the approval is for. Absent in a request that version 0.1.0 stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_program: Option<ServerName>,
    pub kind: CallKind,
    pub tool: String,
    /// The whole of the arguments, as JSON text, so that no digit is lost.
    pub arguments: String,
    /// A grant: until it expires, the user may call this tool on this instance any number of times.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub any_arguments: bool,
    pub rule: String,
    pub reason: String,
    /// An approver other than root needs one group from each of these lists.
    pub approvers: Vec<Vec<String>>,
    pub requested: Timestamp,
    pub expires: Timestamp,
    pub by: Option<String>,
    pub note: Option<String>,
}
