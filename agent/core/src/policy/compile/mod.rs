//! Checks a document and turns it into a [`File`], noting every mistake on the way.

mod compiler;
mod condition;
mod confine;
mod go_regex;
mod identity;
mod inspect;
mod intercept;
mod limit;
mod lint;
mod scope;

pub use lint::looks_like_mistake;

use std::collections::{HashMap, HashSet};

use self::compiler::{Compiler, escape, message};
use super::condition::Test;
use super::document::{Action, Document, Fallback, Mode, WrittenBlock, WrittenRule};
use super::file::{Block, Effect, File, Rule};
use super::syntax::Mistake;
use super::{At, Severity};

/// The file, which is of no use if one of the problems is an error.
pub(super) fn compile(
    document: Document,
    name: &str,
    path: &str,
    realm: &str,
) -> (File, Vec<(Severity, Mistake)>) {
    let enforced = document.mode != Some(Mode::Observe);
    let mode = if enforced { "enforce" } else { "observe" };
    let mut compiler = Compiler {
        file: File {
            name: name.into(),
            path: path.into(),
            enforced,
            ..File::default()
        },
        key_prefix: format!("{realm}{mode}/{name}/"),
        counters: HashMap::new(),
        ids: HashSet::new(),
        problems: Vec::new(),
    };
    compiler.document(document);
    (compiler.file, compiler.problems)
}

impl Compiler {
    fn document(&mut self, mut document: Document) {
        if document.version.value != "1" {
            let message = format!("unknown version `{}`", document.version.value);
            self.error_at(document.version.place(), message, "write version: \"1\"");
        }
        self.convert_intercept(&mut document);
        match &document.default {
            Some(default) if default.value == Fallback::Deny => {
                self.file.default_deny = Some(self.id("/default", default.place()));
            }
            None if self.file.intercept.is_none() => {
                let at = document.version.place();
                let fix = "add `default: allow` or `default: deny`";
                let problem = at.problem("the key `default` is missing").fix(fix);
                // Intercept takes that for `allow`, but the author of this one may have forgotten.
                if intercept::could_be_its_file(&document) {
                    self.warn(problem);
                } else {
                    self.error(problem);
                }
            }
            _ => {}
        }
        let pin = document.pin.filter(|pin| pin.value);
        self.file.pin = pin.map(|pin| self.id("/pin", pin.place()));
        self.file.identity = document.identity.map(|it| self.identity(&it));
        self.file.confine = document.confine.map(|it| self.confine(&it).into());
        let approvers = document.approvers.iter().map(|it| it.value.clone());
        self.file.approvers = approvers.collect();
        self.file.written_approvers = document.approvers;
        self.hide(&document.hide.unwrap_or_default());
        self.tools(document.tools.unwrap_or_default().0);
        self.file.all_tools = document.all_tools.map(|it| self.block("/all_tools", it));
        self.file.prompts = document.prompts.map(|it| self.block("/prompts", it));
        self.file.resources = document.resources.map(|it| self.block("/resources", it));
        self.file.server_requests = [
            document.sampling.map(|it| self.block("/sampling", it)),
            document
                .elicitation
                .map(|it| self.block("/elicitation", it)),
            document.roots.map(|it| self.block("/roots", it)),
        ];
        if let Some(inspect) = document.inspect {
            self.file.inspect = self.inspect(inspect);
        }
        self.sessions(document.matches, document.unless);
        for exception in document.exceptions.into_iter().flatten() {
            self.exception(exception);
        }
    }

    fn hide(&mut self, patterns: &[At<String>]) {
        self.file.hide = self.globs(patterns);
        for pattern in patterns {
            self.lint_tool_name(pattern);
            let id = self.id(&format!("/hide/{}", escape(pattern)), pattern.place());
            self.file.hide_rules.push(id);
        }
    }

    fn tools(&mut self, tools: Vec<(At<String>, WrittenBlock)>) {
        self.file.tools = self.globs(tools.iter().map(|(pattern, _)| pattern));
        for (pattern, block) in tools {
            let mut block = self.block(&format!("/tools/{}", escape(&pattern)), block);
            block.lists = pattern.contains(|character| character != '*');
            self.lint_tool(&pattern, &block);
            self.file.tool_blocks.push(block);
        }
    }

    fn block(&mut self, pointer: &str, written: WrittenBlock) -> Block {
        if let Some(rules) = &written.rules {
            let message = "Intercept's `rules` belong under a key of `tools`";
            let fix = "use `require`, `deny_if` and `limits` here";
            self.error_at(rules.place(), message, fix);
        }
        // A denial is judged before every other rule, and an approval after those that can deny.
        let mut action = self.action(pointer, written.action, written.reason);
        let denial = action.take_if(|rule| rule.effect == Effect::DenyIf);
        let mut rules = Vec::from_iter(denial);
        rules.extend(self.rules(pointer, "require", Effect::Require, written.require));
        rules.extend(self.rules(pointer, "deny_if", Effect::DenyIf, written.deny_if));
        rules.extend(action);
        let asking = written.approval_if;
        rules.extend(self.rules(pointer, "approval_if", Effect::ApprovalIf, asking));
        let limits = written.limits.unwrap_or_default();
        Block {
            lists: false,
            rules,
            limits: self.limits(pointer, limits, written.rate_limit),
        }
    }

    /// A block's `action`, as a rule with no condition.
    fn action(
        &mut self,
        pointer: &str,
        action: Option<At<Action>>,
        reason: Option<String>,
    ) -> Option<Rule> {
        let action = action?;
        let effect = match action.value {
            Action::Allow => return None,
            Action::Deny => Effect::DenyIf,
            Action::RequireApproval => Effect::ApprovalIf,
        };
        Some(Rule {
            id: self.id(&format!("{pointer}/action"), action.place()),
            effect,
            conditions: Vec::new(),
            message: message(reason),
        })
    }

    fn rules(
        &mut self,
        pointer: &str,
        key: &str,
        effect: Effect,
        written: Option<Vec<At<WrittenRule>>>,
    ) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (index, rule) in written.into_iter().flatten().enumerate() {
            let name = rule.name.as_deref().map_or(index.to_string(), escape);
            let id = self.id(&format!("{pointer}/{key}/{name}"), rule.place());
            let conditions = rule.conditions.iter().map(condition::compile);
            let conditions: Vec<_> = conditions.filter_map(|result| self.ok(result)).collect();
            for condition in &conditions {
                self.file.resolves_paths |= matches!(condition.test, Test::Under { .. });
                self.file.reads_history |= condition.reads_history();
            }
            let is_whole = conditions.len() == rule.conditions.len();
            let rule = Rule {
                id,
                effect,
                conditions,
                message: message(rule.value.on_deny),
            };
            if is_whole {
                self.lint_rule(pointer, &rule);
            }
            rules.push(rule);
        }
        rules
    }
}
