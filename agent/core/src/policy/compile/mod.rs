//! Checks a document and turns it into a [`File`], noting every mistake on the way.

mod condition;
mod go_regex;
mod intercept;
mod limit;
mod lint;
mod scope;

pub use lint::looks_like_mistake;

use std::collections::{HashMap, HashSet};

use super::condition::{Root, Test};
use super::document::{self, Action, Document, Fallback, Mode, Scope};
use super::file::{Block, Effect, File, Rule, RuleId};
use super::glob::Globs;
use super::syntax::{Place, Problem};
use super::{At, Severity};

/// The file, which is of no use if one of the problems is an error.
pub(super) fn compile(
    document: Document,
    name: &str,
    path: &str,
    realm: &str,
) -> (File, Vec<(Severity, Problem)>) {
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

struct Compiler {
    file: File,
    key_prefix: String,
    /// The position of each counter in the file.
    counters: HashMap<(String, Scope), usize>,
    ids: HashSet<String>,
    problems: Vec<(Severity, Problem)>,
}

impl Compiler {
    fn document(&mut self, mut document: Document) {
        if document.version.value != "1" {
            let message = format!("unknown version `{}`", document.version.value);
            self.error(
                document
                    .version
                    .place()
                    .problem(message)
                    .fix("write version: \"1\""),
            );
        }
        self.convert_intercept(&mut document);
        match &document.default {
            Some(default) if default.value == Fallback::Deny => {
                self.file.default_deny = Some(self.id("/default", default.place()));
            }
            None if self.file.intercept.is_none() => {
                let problem = document
                    .version
                    .place()
                    .problem("the key `default` is missing")
                    .fix("add `default: allow` or `default: deny`");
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
        self.file.approvers = document
            .approvers
            .iter()
            .map(|it| it.value.clone())
            .collect();
        self.file.written_approvers = document.approvers;
        self.hide(&document.hide.unwrap_or_default());
        self.tools(document.tools.unwrap_or_default().0);
        self.file.all_tools = document
            .all_tools
            .map(|block| self.block("/all_tools", block));
        self.file.prompts = document.prompts.map(|block| self.block("/prompts", block));
        self.file.resources = document
            .resources
            .map(|block| self.block("/resources", block));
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

    fn tools(&mut self, tools: Vec<(At<String>, document::Block)>) {
        self.file.tools = self.globs(tools.iter().map(|(pattern, _)| pattern));
        for (pattern, block) in tools {
            let mut block = self.block(&format!("/tools/{}", escape(&pattern)), block);
            block.lists = pattern.contains(|character| character != '*');
            self.lint_tool(&pattern, &block);
            self.file.tool_blocks.push(block);
        }
    }

    fn block(&mut self, pointer: &str, written: document::Block) -> Block {
        if let Some(rules) = &written.rules {
            let problem = rules
                .place()
                .problem("Intercept's `rules` belong under a key of `tools`");
            self.error(problem.fix("use `require`, `deny_if` and `limits` here"));
        }
        let mut action = |wanted: Action, effect: Effect| {
            let action = written
                .action
                .as_ref()
                .filter(|action| action.value == wanted)?;
            Some(Rule {
                id: self.id(&format!("{pointer}/action"), action.place()),
                effect,
                conditions: Vec::new(),
                message: message(written.reason.clone()),
            })
        };
        let denial = action(Action::Deny, Effect::DenyIf);
        let approval = action(Action::RequireApproval, Effect::ApprovalIf);
        let mut rules = Vec::from_iter(denial);
        rules.extend(self.rules(pointer, "require", Effect::Require, written.require));
        rules.extend(self.rules(pointer, "deny_if", Effect::DenyIf, written.deny_if));
        rules.extend(approval);
        rules.extend(self.rules(
            pointer,
            "approval_if",
            Effect::ApprovalIf,
            written.approval_if,
        ));
        Block {
            lists: false,
            rules,
            limits: self.limits(
                pointer,
                written.limits.unwrap_or_default(),
                written.rate_limit,
            ),
        }
    }

    fn rules(
        &mut self,
        pointer: &str,
        key: &str,
        effect: Effect,
        written: Option<Vec<At<document::Rule>>>,
    ) -> Vec<Rule> {
        let mut rules = Vec::new();
        for (index, rule) in written.into_iter().flatten().enumerate() {
            let name = rule
                .name
                .as_deref()
                .map_or_else(|| index.to_string(), escape);
            let id = self.id(&format!("{pointer}/{key}/{name}"), rule.place());
            let conditions = rule.conditions.iter().map(condition::compile);
            let conditions: Vec<_> = conditions.filter_map(|result| self.ok(result)).collect();
            for condition in &conditions {
                self.file.resolves_paths |= matches!(condition.test, Test::Under { .. });
                self.file.reads_history |= condition.reads(Root::Called);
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

    /// An exception names a rule by its id, so no two may have the same.
    fn id(&mut self, pointer: &str, at: Place) -> RuleId {
        let text = format!("{}#{pointer}", self.file.name);
        if !self.ids.insert(text.clone()) {
            let problem = at.problem(format!("two rules have the id `{pointer}`"));
            self.error(problem.fix("rename or remove one"));
        }
        RuleId { text, at }
    }

    fn globs<'a>(&mut self, patterns: impl IntoIterator<Item = &'a At<String>>) -> Globs {
        self.ok(Globs::new(patterns)).unwrap_or_default()
    }

    fn ok<T>(&mut self, result: Result<T, Problem>) -> Option<T> {
        result.map_err(|problem| self.error(problem)).ok()
    }

    fn error(&mut self, problem: Problem) {
        self.problems.push((Severity::Error, problem));
    }

    fn warn(&mut self, problem: Problem) {
        self.problems.push((Severity::Warning, problem));
    }
}

/// An empty text would leave the model with no reason.
fn message(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

/// One step of a JSON pointer.
fn escape(key: &str) -> String {
    crate::text::printable(key)
        .replace('~', "~0")
        .replace('/', "~1")
}
