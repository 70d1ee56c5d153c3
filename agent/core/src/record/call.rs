//! The record of one call, and of how it ended.
//!
//! Field order matters: [`super::Summary`] reads only the start of a line.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::kept::Kept;
use super::mask;
use crate::code::CodeFacts;
use crate::identity::{Container, ProcessId, ServerName, SessionInfo, Transport};
use crate::json::Json;
use crate::policy::{KeptArguments, Mount, Origins};

/// Arguments beyond this many are counted, not named.
const MAX_ARG_NAMES: usize = 64;
const MAX_NAME_BYTES: usize = 128;
const MAX_RESOLVED: usize = 16;
const MAX_PATH_BYTES: usize = 1024;
const MAX_SHORT_VALUE_BYTES: usize = 1024;
const MAX_ORIGINS_BYTES: usize = 2048;

/// Whose record this is. The uid decides who may read it, and whose share of the trail it uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Party {
    pub uid: Option<u32>,
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

impl From<&SessionInfo> for Party {
    fn from(info: &SessionInfo) -> Self {
        Self {
            uid: info.caller.uid,
            user: info.caller.user.clone(),
            server: Some(info.server.as_str().to_owned()),
            session: Some(info.id.clone()),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    #[default]
    Allow,
    Pending,
    Deny,
}

impl Verdict {
    pub const ALL: [Self; 3] = *Self::VARIANTS.as_array().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What a file in observe mode would have done, had it been enforced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observed {
    pub verdict: Verdict,
    pub rule: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallRecord {
    #[serde(flatten)]
    pub party: Party,
    /// The tool's or prompt's name, or the resource's URI.
    pub tool: String,
    pub verdict: Verdict,
    /// The rule that decided, if one did.
    pub rule: Option<String>,
    /// The strictest verdict in `observed`. The recorder fills it in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would: Option<Verdict>,
    /// The client, named as a server would be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_program: Option<ServerName>,
    /// What the client says of itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_name: Option<String>,
    /// The hash of the policy in force, if there was one.
    pub policy: Option<String>,
    /// The serial of the signed bundle in force, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub method: String,
    /// The JSON-RPC id as the client wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Kept>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub class: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// The client's process, by which a replay rebuilds `agent.called[]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<ProcessId>,
    /// The id of the server's instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// What version 0.1.0 called the server, by which a replay finds the files written for that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_name: Option<ServerName>,
    /// The other names of a server that is named by its image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<ServerName>,
    /// The server's, or else the client's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
    /// What was known of the server's code, if a rule or a replay needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<CodeFacts>,
    /// What `${home}` and `${project}` stood for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// What a path that is not absolute started from. Fill it with [`Self::keep_origins`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origins: Option<Origins>,
    /// The approval that this call asked for or used up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    /// A retry that the server asked for, as with `input_required` or a redirect; it is not
    /// charged again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continuation: bool,
    /// The `seq` of this same call's record at an earlier hop, where it was charged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop_of: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<Observed>,
    /// Fill these two with [`Self::name_args`].
    pub arg_names: Vec<String>,
    #[serde(skip_serializing_if = "is_zero")]
    pub unnamed_args: u64,
    /// [`super::Recorder::digest`] of the arguments in canonical form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// What rules read, by policy path such as `args.path`. Fill it with [`Self::keep_value`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<String, Kept>,
    /// Where each path that `path_under` looked at led; `None` if it could not be resolved.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resolved: BTreeMap<String, Option<String>>,
    /// The container's mounts in which those paths lay.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<Mount>,
    /// Where the tops of trees led on the host, if elsewhere, for a server in a container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resolved_on_host: BTreeMap<String, String>,
    /// All arguments, if the operator asked for them. Fill it with [`Self::keep_args`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Kept>,
    /// The paths whose kept value was masked or clipped, so that a replay must not trust it.
    /// `args` stands for the `args` field, and `resolved` for the three before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub altered: Vec<String>,
}

impl CallRecord {
    /// An allowed call, with all that the session knows filled in.
    pub fn new(info: &SessionInfo, method: &str, tool: &str) -> Self {
        Self {
            party: info.into(),
            tool: mask::bounded(tool, mask::MAX_TEXT_BYTES).into_owned(),
            method: method.to_owned(),
            transport: Some(info.transport),
            groups: info.caller.groups.clone(),
            cgroup: info.caller.cgroup.clone(),
            client: info.caller.process,
            client_program: info.caller.program.clone(),
            instance: info.instance.as_ref().map(|it| it.id.clone()),
            former_name: info.former_name.clone().filter(|it| !it.may_hold_secret()),
            other_names: Vec::from_iter(
                info.other_names
                    .iter()
                    .filter(|it| !it.may_hold_secret())
                    .cloned(),
            ),
            container: info.any_container(),
            ..Self::default()
        }
    }

    pub fn name_args(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        for name in names {
            if self.arg_names.len() < MAX_ARG_NAMES {
                let name = mask::bounded(name.as_ref(), MAX_NAME_BYTES);
                self.arg_names.push(name.into_owned());
            } else {
                self.unnamed_args += 1;
            }
        }
    }

    /// Keeps the valid JSON text that a rule found at `path`, masked and within the record's size.
    pub fn keep_value(&mut self, path: &str, json: &str) {
        if self.values.contains_key(path) {
            return;
        }
        let used: usize = self.values.values().map(|kept| kept.json().len()).sum();
        let (kept, altered) = Kept::masked(path, json, Kept::MAX_BYTES.saturating_sub(used));
        if altered {
            self.altered.push(path.to_owned());
        }
        self.values.insert(path.to_owned(), kept);
    }

    /// Keeps each argument that is short and has no line break: a path or an amount, not a document.
    pub fn keep_short_values(&mut self, args: Json<'_>) {
        for (name, value) in args.entries().take(MAX_ARG_NAMES) {
            let json = value.raw();
            let is_short = json.len() <= MAX_SHORT_VALUE_BYTES && !json.contains("\\n");
            if is_short
                && mask::bounded(&name, MAX_NAME_BYTES) == name
                && let Some(path) = KeptArguments::path_of(&name)
            {
                self.keep_value(&path, json);
            }
        }
    }

    /// Call it after the values are kept: the names of variables matter only to one with a `$`.
    pub fn keep_origins(&mut self, mut origins: Origins) {
        let mut kept = self.values.values().chain(&self.args);
        if !kept.any(|value| value.json().contains('$')) {
            origins.variables = None;
        }
        let json = serde_json::to_string(&origins).unwrap_or_default();
        if mask::bounded(&json, MAX_ORIGINS_BYTES) == json {
            self.origins = Some(origins);
        }
    }

    /// Keeps all arguments, given as valid JSON text.
    pub fn keep_args(&mut self, json: &str) {
        let (kept, altered) = Kept::masked("", json, Kept::MAX_BYTES);
        if altered {
            self.altered.push("args".to_owned());
        }
        self.args = Some(kept);
    }

    /// Keeps the request's id, given as valid JSON text.
    pub fn keep_id(&mut self, json: &str) {
        self.id = Some(Kept::masked("", json, MAX_NAME_BYTES).0);
    }

    pub(super) fn sanitize(&mut self) {
        self.would = self.observed.iter().map(|seen| seen.verdict).max();
        let found = self.path_count();
        self.resolved
            .retain(|literal, real| is_plain(literal) && real.as_deref().is_none_or(is_plain));
        while self.resolved.len() > MAX_RESOLVED {
            self.resolved.pop_last();
        }
        self.resolved_on_host
            .retain(|top, real| is_plain(top) && is_plain(real));
        while self.resolved_on_host.len() > MAX_RESOLVED {
            self.resolved_on_host.pop_last();
        }
        self.mounts
            .retain(|it| is_plain(&it.inside) && is_plain(&it.outside.concat()));
        self.mounts.truncate(MAX_RESOLVED);
        if self.path_count() < found {
            self.altered.push("resolved".to_owned());
        }
    }

    fn path_count(&self) -> usize {
        self.resolved.len() + self.resolved_on_host.len() + self.mounts.len()
    }
}

/// Whether a path is short and holds no secret.
fn is_plain(path: &str) -> bool {
    mask::bounded(path, MAX_PATH_BYTES) == path
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutcomeRecord {
    #[serde(flatten)]
    pub party: Party,
    /// The `seq` of the call's record.
    pub call: u64,
    /// `ok`, `tool_error`, `error`, `input_required`, `cancelled` or `unanswered`.
    pub outcome: String,
    pub duration_us: u64,
}
