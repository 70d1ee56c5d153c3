//! A call that is judged away from the daemon: made up, or taken from the audit trail.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{KeptArguments, Mount, Origins};
use crate::code::CodeFacts;
use crate::identity::{Caller, ServerName};
use crate::judge::CallKind;
use crate::record::{CallRecord, Verdict};
use crate::risk::Class;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Example {
    pub server: Option<ServerName>,
    pub former_name: Option<ServerName>,
    pub other_names: Vec<ServerName>,
    pub code: Option<CodeFacts>,
    /// Its `home` is `${home}`, and its `process` tells clients apart for `agent.called[]`.
    pub caller: Caller,
    pub session: String,
    pub kind: CallKind,
    pub name: String,
    pub args: ExampleArgs,
    /// If absent, the tool is classified by its name.
    pub class: Option<Class>,
    /// Earlier calls of this client, besides those that the simulator saw.
    pub called: Vec<String>,
    pub project: Option<String>,
    /// If absent, only an absolute path can be judged.
    pub origins: Option<Origins>,
    /// Where paths lead.
    pub resolved: BTreeMap<String, Option<String>>,
    /// For a server in a container.
    pub mounts: Vec<Mount>,
    pub resolved_on_host: BTreeMap<String, String>,
    pub time: Timestamp,
    pub approved: bool,
    /// It was charged before: an `input_required` retry, or a later hop.
    pub continuation: bool,
    /// The tool's definition differs from the accepted one.
    pub changed: bool,
    /// Its definition has a finding.
    pub poisoned: bool,
    /// Why its server could not be confined.
    pub unconfined: Option<String>,
    /// The kinds of secret that this client has been shown.
    pub secrets: Vec<String>,
    /// The text that the server answers with.
    pub result: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExampleArgs {
    /// JSON text.
    Whole(String),
    Recorded {
        /// JSON text, if the record has all arguments as they were.
        whole: Option<String>,
        kept: KeptArguments,
    },
}

impl Default for Example {
    fn default() -> Self {
        Self {
            server: None,
            former_name: None,
            other_names: Vec::new(),
            code: None,
            caller: Caller::default(),
            session: String::new(),
            kind: CallKind::Tool,
            name: String::new(),
            args: ExampleArgs::Whole("{}".into()),
            class: None,
            called: Vec::new(),
            project: None,
            origins: None,
            resolved: BTreeMap::new(),
            mounts: Vec::new(),
            resolved_on_host: BTreeMap::new(),
            time: Timestamp::UNIX_EPOCH,
            approved: false,
            continuation: false,
            changed: false,
            poisoned: false,
            unconfined: None,
            secrets: Vec::new(),
            result: None,
        }
    }
}

impl Example {
    /// The server's name, then its former one, and then the others.
    pub fn names(&self) -> Vec<ServerName> {
        let names = self.server.iter().chain(&self.former_name);
        names.chain(&self.other_names).cloned().collect()
    }

    pub fn from_record(record: &CallRecord, time: Timestamp) -> Self {
        let values = record
            .values
            .iter()
            .filter(|(path, _)| !record.altered.contains(path));
        let kept = KeptArguments {
            had_secret: has_fired(record, "#/inspect/arguments"),
            had_placeholder: has_fired(record, "#/inspect/placeholder"),
            values: values
                .map(|(path, kept)| (path.clone(), kept.json().into()))
                .collect(),
            names: match record.unnamed_args {
                0 => Some(record.arg_names.clone()),
                _ => None,
            },
        };
        let is_intact = !record.altered.iter().any(|field| field == "args");
        let whole = record.args.as_ref().filter(|_| is_intact);

        let continuation = record.continuation || record.hop_of.is_some();
        Self {
            server: record.party.server.as_deref().map(ServerName::new),
            former_name: record.former_name.clone(),
            other_names: record.other_names.clone(),
            code: record.code.clone(),
            caller: Caller {
                uid: record.party.uid,
                user: record.party.user.clone(),
                groups: record.groups.clone(),
                cgroup: record.cgroup.clone(),
                home: record.home.clone(),
                process: record.client,
                command: None,
                program: record.client_program.clone(),
                container: None,
            },
            session: record.party.session.clone().unwrap_or_default(),
            kind: match record.method.as_str() {
                "tools/call" => CallKind::Tool,
                "prompts/get" => CallKind::Prompt,
                other => CallKind::of_server_request(other).unwrap_or(CallKind::Resource),
            },
            name: record.tool.clone(),
            args: ExampleArgs::Recorded {
                whole: whole.map(|args| args.json().into()),
                kept,
            },
            class: record.class.as_deref().and_then(|it| it.parse().ok()),
            called: Vec::new(),
            project: record.project.clone(),
            origins: record.origins.clone(),
            resolved: record.resolved.clone(),
            mounts: record.mounts.clone(),
            resolved_on_host: record.resolved_on_host.clone(),
            time,
            // A continuation that passed names no approval, but had whatever its first round had.
            approved: record.verdict == Verdict::Allow
                && (record.approval.is_some() || continuation),
            continuation,
            changed: has_fired(record, "#/pin"),
            poisoned: has_fired(record, "#/inspect/definitions"),
            unconfined: Some("as recorded".to_owned()).filter(|_| has_fired(record, "#/confine")),
            secrets: Vec::new(),
            result: None,
        }
    }
}

/// Whether a rule with this end to its id stopped the call, or would have.
fn has_fired(record: &CallRecord, ending: &str) -> bool {
    let observed = record.observed.iter().map(|seen| &seen.rule);
    let mut rules = record.rule.iter().chain(observed);
    rules.any(|rule| rule.ends_with(ending))
}
