//! What a policy does with a tool, before any arguments are known.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::RuleId;
use super::condition::{Condition, Context, NoFacts, PathRoot, Quantifier, Selected, Truth};
use super::file::{Effect, Rule};
use super::selection::{AppliedFile, Selection};
use crate::code::CodeFacts;
use crate::judge::CallKind;
use crate::risk::Class;

/// Ordered from the most lenient to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ToolVerdict {
    #[default]
    Allow,
    /// Allowed within a limit.
    Limited,
    /// It depends on the arguments, or on what the agent called before.
    Conditional,
    Approval,
    Deny,
    Hidden,
}

impl ToolVerdict {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub verdict: ToolVerdict,
    pub rule: Option<String>,
    /// What files in observe mode would do, if that is stricter.
    pub would: Option<ToolVerdict>,
}

impl Selection {
    pub fn standing(&self, tool: &str, class: Class, changed: bool, now: Timestamp) -> Standing {
        let id = self.server.as_ref().map(|it| format!("{it}/{tool}"));
        let tool = ToolFacts {
            name: tool,
            id: id.as_deref(),
            class,
            code: self.code(),
        };
        let (enforcing, observing): (Vec<_>, Vec<_>) =
            self.applied.iter().partition(|it| it.file.enforced);
        let enforced = tool.strictest(&enforcing, changed, now);
        let verdict = enforced.map_or(ToolVerdict::Allow, |(verdict, _)| verdict);
        let would = tool
            .strictest(&observing, changed, now)
            .filter(|(would, _)| *would > verdict);
        Standing {
            verdict,
            rule: enforced.or(would).map(|(_, rule)| rule.as_str().into()),
            would: would.map(|(would, _)| would),
        }
    }
}

struct ToolFacts<'a> {
    name: &'a str,
    id: Option<&'a str>,
    class: Class,
    code: Option<&'a CodeFacts>,
}

impl ToolFacts<'_> {
    /// The first of the strictest verdicts that these files give.
    fn strictest<'p>(
        &self,
        files: &[&'p AppliedFile],
        changed: bool,
        now: Timestamp,
    ) -> Option<(ToolVerdict, &'p RuleId)> {
        let verdicts = files.iter().flat_map(|it| self.verdicts(it, changed, now));
        verdicts.min_by_key(|(verdict, _)| std::cmp::Reverse(*verdict))
    }

    fn verdicts<'p>(
        &self,
        applied: &'p AppliedFile,
        changed: bool,
        now: Timestamp,
    ) -> Vec<(ToolVerdict, &'p RuleId)> {
        let blocks = applied.file.blocks(CallKind::Tool, self.name);
        let is_listed = blocks.iter().any(|block| block.lists);
        let hidden = applied.hiding(self.name, changed, now);
        let unlisted = applied.file.default_deny.iter().filter(|_| !is_listed);
        let unverified = applied.unmet_identity(self.code);
        let rules = blocks.iter().flat_map(|block| &block.rules);
        let limits = blocks.iter().flat_map(|block| &block.limits);
        (hidden.into_iter().map(|rule| (ToolVerdict::Hidden, rule)))
            .chain(unverified.map(|rule| (ToolVerdict::Deny, &rule.id)))
            .chain(unlisted.map(|rule| (ToolVerdict::Deny, rule)))
            .chain(rules.filter_map(|rule| Some((self.verdict(rule)?, &rule.id))))
            .chain(limits.map(|limit| (ToolVerdict::Limited, &limit.id)))
            .filter(|(_, rule)| !applied.waives(rule, now))
            .collect()
    }

    /// `None` if the rule cannot fire for this tool.
    fn verdict(&self, rule: &Rule) -> Option<ToolVerdict> {
        let truths = rule.conditions.iter().map(|it| self.truth(it, rule.effect));
        let truth = Quantifier::All.over(truths);
        let may_be_skipped = rule.conditions.iter().any(|condition| condition.optional);
        match rule.effect {
            _ if !rule.effect.fires_on(truth) => None,
            _ if truth == Truth::Unknown || may_be_skipped => Some(ToolVerdict::Conditional),
            Effect::ApprovalIf => Some(ToolVerdict::Approval),
            Effect::Require | Effect::DenyIf => Some(ToolVerdict::Deny),
        }
    }

    fn truth(&self, condition: &Condition, effect: Effect) -> Truth {
        let found = condition.paths.iter().map(|path| match path.root {
            PathRoot::Name => Some(Selected::Fact(self.name)),
            PathRoot::Id => self.id.map(Selected::Fact),
            PathRoot::Risk => Some(Selected::Fact(self.class.as_str())),
            PathRoot::Args | PathRoot::Called | PathRoot::Secrets => None,
        });
        found
            .collect::<Option<Vec<_>>>()
            .map_or(Truth::Unknown, |found| {
                condition.truth(&found, &mut Context::new(effect.quantifier(), &mut NoFacts))
            })
    }
}
