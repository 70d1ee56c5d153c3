//! A policy file, checked and ready to judge with.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::condition::{Condition, Quantifier, Truth};
use super::confine::Confine;
use super::document::Scope;
use super::glob::Globs;
use super::limit::{Counter, Limit};
use super::syntax::LineColumn;
use super::who::Who;
use super::{At, RuleId};
use crate::code::Level;
use crate::judge::CallKind;
use crate::record::Treatment;
use crate::secret::OwnFormat;

#[derive(Debug, Default)]
pub struct File {
    pub(super) name: String,
    pub(super) path: String,
    pub(super) enforced: bool,
    pub(super) matches: Option<Who>,
    pub(super) unless: Option<Who>,
    pub(super) exceptions: Vec<Exception>,
    pub(super) approvers: Vec<String>,
    /// The same, with their places.
    pub(super) written_approvers: Vec<At<String>>,
    pub(super) pin: Option<RuleId>,
    pub(super) identity: Option<IdentityRule>,
    pub(super) confine: Option<Arc<Confine>>,
    pub(super) hide: Globs,
    /// One for each pattern of `hide`.
    pub(super) hide_rules: Vec<RuleId>,
    pub(super) default_deny: Option<RuleId>,
    pub(super) tools: Globs,
    /// One for each pattern of `tools`.
    pub(super) tool_blocks: Vec<Block>,
    pub(super) all_tools: Option<Block>,
    pub(super) prompts: Option<Block>,
    pub(super) resources: Option<Block>,
    /// In the order of [`CallKind::SERVER_REQUESTS`].
    pub(super) server_requests: [Option<Block>; 3],
    pub(super) inspect: Inspect,
    pub(super) counters: Vec<Counter>,
    /// Where the first of Intercept's `rules` is, in a file that has any.
    pub(super) intercept: Option<LineColumn>,
    pub(super) resolves_paths: bool,
    pub(super) reads_history: bool,
    pub(super) reads_code: bool,
}

impl File {
    /// The file's stem, as in rule ids.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn enforced(&self) -> bool {
        self.enforced
    }

    pub fn approvers(&self) -> &[String] {
        &self.approvers
    }

    pub fn uses_fleet(&self) -> bool {
        self.counters
            .iter()
            .any(|counter| counter.scope == Scope::Fleet)
    }

    pub(super) fn hides_poisoned(&self) -> bool {
        let check = self.inspect.definitions.as_ref();
        self.enforced && check.is_some_and(|it| it.treatment == Treatment::Hidden)
    }

    /// Every limit, with the counter that it reads.
    pub fn limits(&self) -> impl Iterator<Item = (&Limit, &Counter)> {
        let others = [&self.all_tools, &self.prompts, &self.resources];
        let others = others.into_iter().chain(&self.server_requests);
        let blocks = self.tool_blocks.iter().chain(others.flatten());
        blocks
            .flat_map(|block| &block.limits)
            .map(|limit| (limit, &self.counters[limit.counter]))
    }

    /// The blocks that govern a call, in order.
    pub(super) fn blocks(&self, kind: CallKind, name: &str) -> Vec<&Block> {
        let (fitting, last) = match kind {
            CallKind::Tool => (self.tools.fitting(name), &self.all_tools),
            CallKind::Prompt => (Vec::new(), &self.prompts),
            CallKind::Resource => (Vec::new(), &self.resources),
            CallKind::Sampling => (Vec::new(), &self.server_requests[0]),
            CallKind::Elicitation => (Vec::new(), &self.server_requests[1]),
            CallKind::Roots => (Vec::new(), &self.server_requests[2]),
        };
        let fitting = fitting.into_iter().map(|at| &self.tool_blocks[at]);
        fitting.chain(last).collect()
    }
}

#[derive(Debug)]
pub(super) struct IdentityRule {
    pub id: RuleId,
    pub level: Level,
    pub digests: BTreeSet<String>,
}

#[derive(Debug, Default)]
pub(super) struct Inspect {
    pub results: Option<Check>,
    pub arguments: Option<Check>,
    pub definitions: Option<Check>,
    /// Denies a call that would write a placeholder.
    pub placeholder: Option<RuleId>,
    /// The tools whose secrets are only recorded.
    pub except: Globs,
    pub formats: Vec<OwnFormat>,
}

#[derive(Debug)]
pub(super) struct Check {
    pub id: RuleId,
    pub treatment: Treatment,
}

#[derive(Debug)]
pub(super) struct Exception {
    pub who: Who,
    /// Whole rule ids.
    pub waive: Vec<String>,
    pub expires: Timestamp,
    pub reason: String,
    pub at: LineColumn,
}

#[derive(Debug)]
pub(super) struct Block {
    /// Whether a tool that it fits counts as listed under `default: deny`.
    pub lists: bool,
    /// In the order in which they are judged. An `action` is a rule with no condition.
    pub rules: Vec<Rule>,
    pub limits: Vec<Limit>,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub id: RuleId,
    pub effect: Effect,
    pub conditions: Vec<Condition>,
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    Require,
    DenyIf,
    ApprovalIf,
}

impl Effect {
    pub fn quantifier(self) -> Quantifier {
        match self {
            Self::Require => Quantifier::All,
            Self::DenyIf | Self::ApprovalIf => Quantifier::Any,
        }
    }

    /// Unknown always fires.
    pub fn fires_on(self, truth: Truth) -> bool {
        truth != (self == Self::Require).into()
    }
}
