//! A policy file as it is written. The doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::fmt;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use strum::{Display, IntoStaticStr};

pub(super) use super::rate::RateLimit;
use super::rate::{amount, window};
use super::{At, JsonText};
use crate::code::Level;

/// The JSON Schema of a policy file, for editors.
pub fn schema() -> serde_json::Value {
    // An optional key may be left out, but may not be null.
    let without_null = RecursiveTransform(|schema: &mut Schema| {
        for key in ["type", "anyOf"] {
            if let Some(choices) = schema.get_mut(key).and_then(|value| value.as_array_mut()) {
                choices.retain(|choice| choice != "null" && choice["type"] != "null");
            }
        }
    });
    let settings = SchemaSettings::draft07().with_transform(without_null);
    let generator = settings.into_generator();
    generator.into_root_schema_for::<Document>().to_value()
}

/// Every file that fits a session applies to it, so no file can loosen another.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "mcpfence policy")]
pub(super) struct Document {
    /// Where an editor finds this schema. It has no effect.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    #[schemars(schema_with = "version")]
    pub version: At<String>,
    /// What happens to a tool that no key under `tools` fits. Only Intercept's files may omit it.
    pub default: Option<At<Fallback>>,
    #[serde(rename = "description")]
    _description: Option<String>,
    /// The sessions that the file applies to. All, if absent.
    #[serde(rename = "match")]
    pub matches: Option<At<WrittenWho>>,
    /// The sessions that the file does not apply to.
    pub unless: Option<At<WrittenWho>>,
    pub mode: Option<Mode>,
    /// Hide and deny a tool whose definition has changed, until it is accepted.
    pub pin: Option<At<bool>>,
    pub identity: Option<At<WrittenIdentity>>,
    pub confine: Option<At<WrittenConfine>>,
    /// The groups whose members may approve other users' calls. Root always may.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub approvers: Vec<At<String>>,
    /// Globs of the tools to deny and to remove from `tools/list`.
    pub hide: Option<Vec<At<String>>>,
    /// Applies to every tool, and lists none.
    pub all_tools: Option<WrittenBlock>,
    /// Tool names or globs. Every key that fits a tool applies.
    #[schemars(with = "Option<BTreeMap<String, WrittenBlock>>")]
    pub tools: Option<Tools>,
    /// Applies to `prompts/get`.
    pub prompts: Option<WrittenBlock>,
    /// Applies to `resources/read` and to subscriptions, with `args.uri`.
    pub resources: Option<WrittenBlock>,
    /// Applies when a server asks the client's model for a reply. `args` is the request's `params`.
    pub sampling: Option<WrittenBlock>,
    /// Applies when a server asks the user for input.
    pub elicitation: Option<WrittenBlock>,
    /// Applies when a server asks for the client's folders.
    pub roots: Option<WrittenBlock>,
    pub inspect: Option<WrittenInspect>,
    pub exceptions: Option<Vec<At<WrittenException>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Fallback {
    Allow,
    Deny,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    Enforce,
    /// Record what the file would do, and change nothing.
    Observe,
}

/// Denies every call unless the server's code is known well enough.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Identity")]
pub(super) struct WrittenIdentity {
    /// The lowest level that passes. The default is `approved`.
    pub level: Option<Level>,
    /// The digests of approved code, as `mcpfence record` shows them.
    pub digests: Option<Vec<At<String>>>,
}

/// Has the kernel limit the server's processes. With neither `read` nor `write`, files are not limited.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Confine")]
pub(super) struct WrittenConfine {
    /// Files and folders that it may read and run. Each starts with /, ${home} or ${project}.
    pub read: Option<Vec<At<String>>>,
    /// Those that it may change too.
    pub write: Option<Vec<At<String>>>,
    /// Where it may connect, such as `api.github.com:443` or `10.0.0.0/8`. Anywhere, if absent.
    pub network: Option<Vec<At<String>>>,
}

/// Looks inside what passes.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Inspect")]
pub(super) struct WrittenInspect {
    /// Secrets in what a server sends.
    pub results: Option<At<ResultAction>>,
    /// Secrets in what the model sends.
    pub arguments: Option<At<ArgumentAction>>,
    /// Poisoned tools and server instructions.
    pub definitions: Option<At<DefinitionAction>>,
    /// Globs of the tools whose job is to handle secrets. Theirs are only recorded.
    pub except: Option<Vec<At<String>>>,
    /// More kinds of secret, each with its regex.
    pub patterns: Option<BTreeMap<String, At<String>>>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ResultAction {
    Record,
    Redact,
    Deny,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum ArgumentAction {
    Record,
    Deny,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum DefinitionAction {
    Record,
    Hide,
}

/// Lists of globs. Every key must fit, by any one of its items.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Who")]
pub(super) struct WrittenWho {
    /// Names as `mcpfence servers` shows them.
    pub server: Option<At<Vec<At<String>>>>,
    /// The server's version: a range such as `>=1.2 <1.4`, or a list of them.
    #[schemars(with = "Option<serde_json::Value>")]
    pub version: Option<At<JsonText>>,
    /// The client program, as `mcpfence sessions` shows it.
    pub client: Option<At<Vec<At<String>>>>,
    /// The client's account name or uid.
    #[schemars(with = "Option<Vec<Word>>")]
    pub user: Option<At<Vec<At<String>>>>,
    /// The names of the client's groups.
    pub group: Option<At<Vec<At<String>>>>,
    /// The client's cgroup v2 path.
    pub cgroup: Option<At<Vec<At<String>>>>,
}

/// Lifts rules of this file for some sessions, for a time.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Exception")]
pub(super) struct WrittenException {
    #[serde(rename = "match")]
    pub matches: WrittenWho,
    /// Rule ids, such as `/tools/merge_pull_request/action`.
    pub waive: Vec<At<String>>,
    /// An RFC 3339 time, such as `2030-01-15T00:00:00Z`, or a date, which means its start in UTC.
    pub expires: At<String>,
    pub reason: String,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Block")]
pub(super) struct WrittenBlock {
    pub action: Option<At<Action>>,
    /// What the model is told when `action` stops a call.
    pub reason: Option<String>,
    /// Denies unless each rule is true.
    pub require: Option<Vec<At<WrittenRule>>>,
    /// Denies unless each rule is false.
    pub deny_if: Option<Vec<At<WrittenRule>>>,
    /// Asks for approval unless each rule is false.
    pub approval_if: Option<Vec<At<WrittenRule>>>,
    pub limits: Option<Vec<At<WrittenLimit>>>,
    pub rate_limit: Option<At<RateLimit>>,
    /// Rules in Intercept's form. They stand alone in their block.
    pub rules: Option<At<Vec<At<InterceptRule>>>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Action {
    Allow,
    Deny,
    RequireApproval,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Rule")]
pub(super) struct WrittenRule {
    /// Stands in the rule's id in place of its position.
    pub name: Option<String>,
    /// True if all of them are.
    pub conditions: Vec<At<WrittenCondition>>,
    /// What the model is told.
    pub on_deny: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Condition")]
pub(super) struct WrittenCondition {
    /// `args.a.b`, `args.a[].b`, `args.**`, `tool.name`, `tool.id`, `tool.risk`, `agent.called[]` or `agent.secrets[]`.
    #[schemars(schema_with = "paths")]
    pub path: At<Paths>,
    pub op: Op,
    #[schemars(with = "Option<serde_json::Value>")]
    pub value: Option<At<JsonText>>,
    /// For `regex` and `path_under`: a second regex or list, for the values that do not count.
    #[schemars(with = "Option<serde_json::Value>")]
    pub except: Option<At<JsonText>>,
    /// Skip the rule when the path selects nothing.
    #[serde(default)]
    pub optional: bool,
    /// It comes from one of Intercept's `rules`, and keeps its meaning.
    #[serde(skip)]
    pub is_intercept: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(super) enum Op {
    Eq,
    Neq,
    In,
    NotIn,
    Lt,
    Lte,
    Gt,
    Gte,
    Regex,
    Contains,
    Exists,
    PathUnder,
    HostIn,
}

/// No span of time as long as the window admits more than `max`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Limit")]
pub(super) struct WrittenLimit {
    /// Limits of one file that have the same counter and scope count together.
    pub counter: String,
    #[schemars(schema_with = "amount")]
    pub max: At<String>,
    #[schemars(schema_with = "window")]
    pub window: At<String>,
    pub scope: Option<Scope>,
    /// Count this argument in place of 1.
    pub increment_from: Option<At<String>>,
    /// What the model is told.
    pub on_deny: Option<String>,
    /// Intercept's forms: a fixed increment, and a maximum that may not be reached.
    #[serde(skip)]
    pub increment: Option<At<String>>,
    #[serde(skip)]
    pub exclusive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// One user on one server. The default.
    Grant,
    Session,
    Host,
    /// Every host that shares the fleet store.
    Fleet,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InterceptRule {
    pub name: Option<String>,
    pub action: Option<InterceptAction>,
    pub conditions: Option<Vec<At<WrittenCondition>>>,
    pub on_deny: Option<String>,
    /// Such as `5/hour`.
    pub rate_limit: Option<At<RateLimit>>,
    pub state: Option<At<InterceptState>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum InterceptAction {
    Evaluate,
    Deny,
    RequireApproval,
    Allow,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct InterceptState {
    pub counter: String,
    #[schemars(schema_with = "window")]
    pub window: At<String>,
    #[schemars(with = "Option<f64>")]
    pub increment: Option<At<String>>,
    pub increment_from: Option<At<String>>,
}

/// The blocks in the order in which they were written.
#[derive(Debug, Default)]
pub(super) struct Tools(pub Vec<(At<String>, WrittenBlock)>);

impl<'de> Deserialize<'de> for Tools {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Tools {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("tool names with their blocks")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

/// One path, or a list of them.
#[derive(Debug, Default)]
pub(super) struct Paths(pub Vec<String>);

impl<'de> Deserialize<'de> for Paths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Paths {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path such as args.name, or a list of paths")
    }

    fn visit_str<E: serde::de::Error>(self, path: &str) -> Result<Self, E> {
        Ok(Self(vec![path.into()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(path) = list.next_element()? {
            self.0.push(path);
        }
        Ok(self)
    }
}

/// A name, or a number that stands for one.
#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it exists for its schema")]
enum Word {
    Name(String),
    Id(u32),
}

fn version(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": ["1", 1]})
}

fn paths(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "array"], "items": {"type": "string"}, "minItems": 1})
}
