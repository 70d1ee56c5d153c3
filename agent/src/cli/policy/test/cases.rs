//! The format of a test file. Nothing in it is looked up on this host, so it means the same anywhere.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use mcpfence_core::code::Level;
use mcpfence_core::identity::{Caller, ServerName};
use mcpfence_core::judge::CallKind;
use mcpfence_core::policy::{At, Example, Explanation, JsonText};
use mcpfence_core::record::{Treatment, Verdict};
use mcpfence_core::risk::Class;
use mcpfence_core::text::clipped;
use serde::{Deserialize, Serialize};

use crate::cli::policy::example;

/// Bounds the time that one test takes.
const MAX_AFTER: u32 = 1_000_000;

/// How much of the arguments stands in for a missing name.
const MAX_TITLE_BYTES: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Suite {
    pub policy: Option<String>,
    #[serde(default)]
    pub defaults: WrittenCase,
    pub tests: Vec<At<WrittenCase>>,
}

/// One test as it is written, or the defaults for all.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WrittenCase {
    name: Option<String>,
    tool: Option<String>,
    prompt: Option<String>,
    resource: Option<String>,
    /// What a server asks: a method.
    request: Option<String>,
    args: Option<JsonText>,
    description: Option<String>,
    result: Option<String>,
    expect_result: Option<ResultFate>,
    secrets: Option<Vec<String>>,
    expect: Option<Verdict>,
    rule: Option<String>,
    after: Option<u32>,
    approved: Option<bool>,
    server: Option<String>,
    server_version: Option<String>,
    level: Option<Level>,
    digest: Option<String>,
    client: Option<String>,
    user: Option<String>,
    groups: Option<Vec<String>>,
    cgroup: Option<String>,
    home: Option<String>,
    project: Option<String>,
    directory: Option<String>,
    folders: Option<Vec<String>>,
    risk: Option<Class>,
    called: Option<Vec<String>>,
    links: Option<BTreeMap<String, String>>,
    time: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, Serialize, Debug)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ResultFate {
    Unchanged,
    Redacted,
    Denied,
}

impl ResultFate {
    /// As if files in observe mode were enforced.
    pub fn of(explanation: &Explanation) -> Self {
        match explanation.result.as_ref().map(|it| it.remedy.strictest()) {
            None | Some(Treatment::Recorded) => Self::Unchanged,
            Some(Treatment::Redacted) => Self::Redacted,
            Some(Treatment::Hidden | Treatment::Denied) => Self::Denied,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Redacted => "redacted",
            Self::Denied => "denied",
        }
    }
}

pub(crate) struct PolicyTest {
    pub name: String,
    pub example: Example,
    /// How many times the same call is made first.
    pub after: u32,
    pub expect: Verdict,
    pub expect_result: Option<ResultFate>,
    /// The end of the id of the rule that must decide.
    pub rule: Option<String>,
}

impl WrittenCase {
    pub fn with(&self, defaults: &Self) -> anyhow::Result<PolicyTest> {
        macro_rules! given {
            ($field:ident) => {
                self.$field.as_ref().or(defaults.$field.as_ref())
            };
        }
        let (kind, target) = self
            .target()?
            .or(defaults.target()?)
            .context("this test needs a `tool`, a `prompt` or a `resource`")?;
        let expect = given!(expect).context("this test needs `expect`: allow, deny or pending")?;
        ensure!(
            given!(result).is_some() == given!(expect_result).is_some(),
            "`result` goes with `expect_result`: unchanged, redacted or denied"
        );
        let after = given!(after).copied().unwrap_or(0);
        ensure!(after <= MAX_AFTER, "`after` may be at most {MAX_AFTER}");
        let args = given!(args).map(|json| json.0.clone());
        let shown = clipped(args.as_deref().unwrap_or(""), MAX_TITLE_BYTES);
        let title = format!("{target} {shown}").trim_end().to_owned();
        let user = given!(user).map_or("nobody", String::as_str);
        let links = given!(links).into_iter().flatten();
        let mut example = Example {
            server: given!(server).map(|name| ServerName::new(name)),
            code: Some(example::code(
                given!(server_version).cloned(),
                given!(level).copied(),
                given!(digest),
            )?),
            caller: Caller {
                user: Some(user.to_owned()),
                groups: Some(given!(groups).cloned().unwrap_or_default()),
                cgroup: Some(given!(cgroup).map_or("/", String::as_str).to_owned()),
                home: Some(given!(home).cloned().unwrap_or(format!("/home/{user}"))),
                process: Some(example::CLIENT),
                program: given!(client).map(|name| ServerName::new(name)),
                ..Caller::default()
            },
            kind,
            name: target.to_owned(),
            args: example::arguments(kind, target, args)?,
            class: given!(risk).copied(),
            called: given!(called).cloned().unwrap_or_default(),
            secrets: given!(secrets).cloned().unwrap_or_default(),
            poisoned: example::is_poisoned(given!(description)),
            result: given!(result).cloned(),
            project: given!(project).cloned(),
            resolved: links
                .map(|(link, real)| (link.clone(), Some(real.clone())))
                .collect(),
            time: given!(time).copied().unwrap_or_else(Timestamp::now),
            approved: given!(approved) == Some(&true),
            ..Example::default()
        };
        if let Some(directory) = given!(directory).or(given!(project)) {
            example.origins = Some(example::origins(
                example.server.as_ref(),
                &example.caller,
                directory.clone(),
                given!(folders).cloned().unwrap_or_default(),
            ));
        }
        Ok(PolicyTest {
            name: self.name.clone().unwrap_or(title),
            example,
            after,
            expect: *expect,
            expect_result: given!(expect_result).copied(),
            rule: given!(rule).cloned(),
        })
    }

    fn target(&self) -> anyhow::Result<Option<(CallKind, &str)>> {
        if let Some(method) = &self.request {
            let is_alone = self.tool.is_none() && self.prompt.is_none() && self.resource.is_none();
            ensure!(
                is_alone,
                "`request` goes with no `tool`, `prompt` or `resource`"
            );
            let known = CallKind::SERVER_REQUESTS.map(|(_, name)| name).join(", ");
            let kind = CallKind::of_server_request(method)
                .with_context(|| format!("`request` is one of {known}"))?;
            return Ok(Some((kind, method)));
        }
        Ok(match (&self.tool, &self.prompt, &self.resource) {
            (None, None, None) => None,
            (Some(tool), None, None) => Some((CallKind::Tool, tool)),
            (None, Some(prompt), None) => Some((CallKind::Prompt, prompt)),
            (None, None, Some(uri)) => Some((CallKind::Resource, uri)),
            _ => bail!("give only one of `tool`, `prompt` and `resource`"),
        })
    }
}
