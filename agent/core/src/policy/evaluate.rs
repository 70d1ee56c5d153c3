//! What each file says of one call, before any counter or approval is looked at.
//!
//! A call is judged in this order, after the rules that an exception waives are dropped:
//!
//! 1. `identity`, a `confine` that failed, `hide` and `pin`.
//! 2. `default: deny`.
//! 3. Each block that fits, then `all_tools`: `action: deny`, `require` and `deny_if`.
//! 4. Limits, and then `require_approval` and `approval_if`, which `settle` looks up.

mod contents;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::condition::{Arguments, Condition, Context, Facts, Path, PathRoot, Selected, Truth};
use super::explain::{ConditionTrace, Step};
use super::file::{Effect, File, Rule};
use super::finding::{Finding, Retry};
use super::limit::{Charge, Increment, Limit};
use super::number::{Amount, Number};
use super::rule_id::RuleId;
use super::selection::{AppliedFile, Selection};
use crate::code::CodeFacts;
use crate::json::Json;
use crate::judge::CallKind;
use crate::record::Remedy;
use crate::risk::Class;

/// A longer tool name goes into a counter's key as its hash.
const MAX_KEY_NAME_BYTES: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub kind: CallKind,
    pub name: &'a str,
    /// `<server>/<name>`.
    pub id: Option<&'a str>,
    pub class: Option<Class>,
    pub args: Arguments<'a>,
    /// The ids of the tools that this client has called.
    pub called: Option<&'a BTreeSet<String>>,
    /// The kinds of secret that this client has been shown.
    pub secrets: Option<&'a BTreeSet<String>>,
    /// The tool's definition differs from the accepted one.
    pub changed: bool,
    /// Its definition has a finding that nobody has accepted.
    pub poisoned: bool,
    /// Why the server could not be confined as enforced files ask.
    pub unconfined: Option<&'a str>,
    pub now: Timestamp,
}

#[derive(Debug, Default)]
pub struct Evaluation<'a> {
    /// One for each file that applies.
    pub rulings: Vec<Ruling<'a>>,
    /// The JSON text that each path found. For a path with `[]`, a list of it.
    pub values: Vec<(&'a str, Cow<'a, str>)>,
    /// The paths whose values a record did not keep.
    pub lacks: Vec<&'a str>,
    /// A path with `**` was read, and what it found is not in `values`.
    pub read_strings: bool,
    /// How many secrets of each kind the arguments hold, if a file looked.
    pub secrets: BTreeMap<String, u64>,
    /// What the files with `inspect.arguments` do about them.
    pub remedy: Remedy,
}

#[derive(Debug)]
pub struct Ruling<'a> {
    pub file: &'a File,
    pub denial: Option<Finding<'a>>,
    pub approval: Option<Finding<'a>>,
    pub charges: Vec<Charge<'a>>,
    pub(super) steps: Vec<Step>,
}

impl Selection {
    pub fn evaluate<'a>(&'a self, request: Request<'a>, facts: &mut dyn Facts) -> Evaluation<'a> {
        self.evaluate_tracing(request, facts, false)
    }

    pub(super) fn evaluate_tracing<'a>(
        &'a self,
        request: Request<'a>,
        facts: &mut dyn Facts,
        tracing: bool,
    ) -> Evaluation<'a> {
        let mut evaluator = Evaluator {
            request,
            code: self.code(),
            facts,
            members: OnceCell::new(),
            found: Vec::new(),
            tracing,
            steps: Vec::new(),
            result: Evaluation::default(),
        };
        for applied in &self.applied {
            let mut ruling = Ruling {
                file: &applied.file,
                denial: None,
                approval: None,
                charges: Vec::new(),
                steps: Vec::new(),
            };
            ruling.denial = evaluator.file(applied, &mut ruling).err();
            ruling.steps = std::mem::take(&mut evaluator.steps);
            evaluator.result.rulings.push(ruling);
        }
        evaluator.result
    }
}

type Members<'a> = Vec<(Cow<'a, str>, Json<'a>)>;

struct Evaluator<'a, 'f> {
    request: Request<'a>,
    code: Option<&'a CodeFacts>,
    facts: &'f mut dyn Facts,
    members: OnceCell<Option<Members<'a>>>,
    /// What the condition at hand selects.
    found: Vec<Selected<'a>>,
    /// Whether `steps` is filled, for `policy explain`.
    tracing: bool,
    steps: Vec<Step>,
    result: Evaluation<'a>,
}

/// What one condition came to.
#[derive(Clone, Copy)]
struct Tested<'c> {
    condition: &'c Condition,
    truth: Truth,
    /// Why it is unknown.
    doubt: Option<&'static str>,
}

impl<'a> Evaluator<'a, '_> {
    /// Judges the call by one file. The error is its denial; the rest is added to `ruling`.
    fn file(
        &mut self,
        applied: &'a AppliedFile,
        ruling: &mut Ruling<'a>,
    ) -> Result<(), Finding<'a>> {
        let Request { kind, name, .. } = self.request;
        let file = &*applied.file;
        let blocks = file.blocks(kind, name);
        // Before any rule can deny the call, since its record must not keep a secret.
        let inspected = self.inspect(applied);
        if let Some(rule) = applied.unmet_identity(self.code)
            && self.is_in_force(applied, &rule.id)
        {
            self.trace(&rule.id, "fired", Vec::new());
            let reason = format!(
                "This server's code is not verified as `{}`; `mcpfence record` says why.",
                rule.level
            );
            return Err(Finding::new(&rule.id, reason, Retry::Never));
        }
        if let Some(why) = self.request.unconfined
            && let Some(rule) = file.confine.as_ref().filter(|it| it.enforced)
            && self.is_in_force(applied, &rule.id)
        {
            self.trace(&rule.id, "fired", Vec::new());
            let reason = format!("This server cannot be confined: {why}.");
            return Err(Finding::new(&rule.id, reason, Retry::Never));
        }
        if kind == CallKind::Tool {
            if let Some(rule) = applied.hiding(name, self.request.changed, self.request.now) {
                self.trace(rule, "fired", Vec::new());
                return Err(if file.pin.as_ref() == Some(rule) {
                    let reason = "This tool's definition has changed, and waits for review.";
                    Finding::new(rule, reason, Retry::Never)
                } else {
                    Finding::new(rule, "This tool is not available.", Retry::Never)
                });
            }
            if let Some(rule) = &file.default_deny
                && !blocks.iter().any(|block| block.lists)
                && self.is_in_force(applied, rule)
            {
                self.trace(rule, "fired", Vec::new());
                let reason = "This tool is not among the allowed ones.";
                return Err(Finding::new(rule, reason, Retry::Never));
            }
        }
        inspected?;
        for rule in blocks.iter().flat_map(|block| &block.rules) {
            if !self.is_in_force(applied, &rule.id) {
                continue;
            }
            match self.rule(rule) {
                Some(finding) if rule.effect != Effect::ApprovalIf => return Err(finding),
                finding => ruling.approval = ruling.approval.take().or(finding),
            }
        }
        for limit in blocks.iter().flat_map(|block| &block.limits) {
            if self.is_in_force(applied, &limit.id) {
                let charge = self.charge(file, limit)?;
                add_charge(&mut ruling.charges, charge);
            }
        }
        Ok(())
    }

    fn is_in_force(&mut self, applied: &AppliedFile, rule: &RuleId) -> bool {
        let waived = applied.waives(rule, self.request.now);
        if waived {
            self.trace(rule, "waived", Vec::new());
        }
        !waived
    }

    /// `Some` if the rule fires.
    fn rule(&mut self, rule: &'a Rule) -> Option<Finding<'a>> {
        // The conditions must all hold, so the least true of them decides.
        let mut weakest: Option<Tested<'_>> = None;
        let mut skipped = false;
        let mut traces = Vec::new();
        let lacked = self.result.lacks.len();
        for condition in &rule.conditions {
            self.select(&condition.paths);
            skipped |= condition.optional && !self.found.iter().any(Selected::is_present);
            if skipped || weakest.is_some_and(|it| it.truth == Truth::False) {
                continue;
            }
            let answer = self.answer(condition, rule.effect);
            if weakest.is_none_or(|least| answer.truth < least.truth) {
                weakest = Some(answer);
            }
            if self.tracing {
                traces.push(ConditionTrace::new(condition, answer.truth, answer.doubt));
            }
        }
        let truth = weakest.map_or(Truth::True, |it| it.truth);
        let fires = !skipped && rule.effect.fires_on(truth);
        let outcome = if skipped {
            "skipped"
        } else if fires {
            "fired"
        } else {
            "passed"
        };
        self.trace(&rule.id, outcome, traces);
        if fires {
            return Some(finding(rule, weakest));
        }
        // A value that was not kept counts against the call, so here it made no difference.
        self.result.lacks.truncate(lacked);
        None
    }

    fn answer<'c>(&mut self, condition: &'c Condition, effect: Effect) -> Tested<'c> {
        let mut context = Context::new(effect.quantifier(), self.facts);
        context.is_uri = self.request.kind == CallKind::Resource;
        let truth = condition.truth(&self.found, &mut context);
        Tested {
            condition,
            truth,
            doubt: context.doubt.filter(|_| truth == Truth::Unknown),
        }
    }

    fn select(&mut self, paths: &'a [Path]) {
        self.found.clear();
        let request = self.request;
        for path in paths {
            let history = match path.root {
                PathRoot::Secrets => request.secrets,
                _ => request.called,
            };
            match (path.root, history) {
                (PathRoot::Args, _) => self.select_arguments(path, paths),
                (PathRoot::Name, _) => self.found.push(Selected::Fact(request.name)),
                (PathRoot::Id, _) => self.found.push(fact(request.id)),
                (PathRoot::Risk, _) => self.found.push(fact(request.class.map(Class::as_str))),
                (PathRoot::Called | PathRoot::Secrets, Some(ids)) => {
                    self.found.extend(ids.iter().map(|id| Selected::Fact(id)))
                }
                (PathRoot::Called | PathRoot::Secrets, None) => self.found.push(Selected::Unclear),
            }
        }
    }

    fn select_arguments(&mut self, path: &'a Path, siblings: &[Path]) {
        let start = self.found.len();
        let args = self.request.args;
        let key = path.first_key();
        let members = self.members.get_or_init(|| few_members(args));
        let members = members.as_deref().filter(|_| !key.is_empty());
        if let Some(members) = members {
            path.select_among(members, siblings, &mut self.found);
        } else if !path.select(args, siblings, &mut self.found) {
            self.result.lacks.push(&path.text);
        }
        let found = &self.found[start..];
        self.result.read_strings |= path.selects_strings();
        // A record names the arguments, so that one is absent needs no note.
        let is_absent = matches!(found, [Selected::Missing])
            && match (members, args) {
                (Some(members), _) => members.iter().all(|(name, _)| name != key),
                (None, Arguments::Whole(Some(args))) => args.get(key).is_none(),
                (None, _) => true,
            };
        let values = &mut self.result.values;
        let is_new = values.iter().all(|(seen, _)| *seen != path.text);
        if !is_absent
            && is_new
            && let Some(json) = path.to_json(found)
        {
            values.push((&path.text, json));
        }
    }

    fn charge(&mut self, file: &'a File, limit: &'a Limit) -> Result<Charge<'a>, Finding<'a>> {
        let amount = match &limit.increment {
            Increment::Fixed(amount) => *amount,
            Increment::From(path) => {
                self.select(std::slice::from_ref(path));
                sum(&self.found).ok_or_else(|| {
                    self.trace(&limit.id, "fired", Vec::new());
                    let reason = format!("{} must be a number that is not negative.", path.text);
                    Finding::new(&limit.id, reason, Retry::WithOtherArguments)
                })?
            }
        };
        let counter = &file.counters[limit.counter];
        let key = match self.request.name {
            _ if !counter.per_tool => Cow::Borrowed(counter.key.as_str()),
            name if name.len() <= MAX_KEY_NAME_BYTES => [&counter.key, " ", name].concat().into(),
            name => format!("{} {}", counter.key, blake3::hash(name.as_bytes())).into(),
        };
        Ok(Charge {
            limit,
            counter,
            key,
            amount,
            repeats: false,
        })
    }

    fn trace(&mut self, rule: &RuleId, outcome: &str, conditions: Vec<ConditionTrace>) {
        if self.tracing {
            self.steps.push(Step::new(rule, outcome, conditions));
        }
    }
}

/// Rules try many names, and each try would read through every long value.
fn few_members(args: Arguments<'_>) -> Option<Members<'_>> {
    const MAX_MEMBERS: usize = 256;
    let Arguments::Whole(Some(args)) = args else {
        return None;
    };
    let members = Vec::from_iter(args.entries().take(MAX_MEMBERS));
    Some(members).filter(|it| !it.is_empty() && it.len() < MAX_MEMBERS)
}

fn fact(text: Option<&str>) -> Selected<'_> {
    text.map_or(Selected::Unclear, Selected::Fact)
}

/// One call adds to a counter once, by the largest amount that any of its limits asks.
fn add_charge<'a>(charges: &mut Vec<Charge<'a>>, mut charge: Charge<'a>) {
    for earlier in charges.iter_mut() {
        if std::ptr::eq(earlier.counter, charge.counter) {
            charge.repeats = true;
            charge.amount = charge.amount.max(earlier.amount);
            earlier.amount = charge.amount;
        }
    }
    charges.push(charge);
}

fn sum(found: &[Selected<'_>]) -> Option<Amount> {
    let amounts = found.iter().map(|found| match found {
        Selected::Value(value) | Selected::Argument(value) => Number::of(*value)?.amount(),
        _ => None,
    });
    amounts.reduce(|sum, amount| Some(sum?.plus(amount?)))?
}

fn finding<'a>(rule: &'a Rule, weakest: Option<Tested<'_>>) -> Finding<'a> {
    let reason = if let Some(answer) = weakest
        && let Some(why) = answer.doubt
    {
        unknown_reason(rule, answer.condition, why).into()
    } else if let Some(message) = &rule.message {
        Cow::Borrowed(message.as_str())
    } else {
        default_reason(rule, weakest).into()
    };
    let retry = if rule.conditions.iter().any(|it| it.reads(PathRoot::Args)) {
        Retry::WithOtherArguments
    } else {
        Retry::Never
    };
    Finding::new(&rule.id, reason, retry)
}

/// For a rule that has no text of its own.
fn default_reason(rule: &Rule, weakest: Option<Tested<'_>>) -> String {
    let texts: Vec<_> = rule.conditions.iter().map(|it| it.text.as_str()).collect();
    match (weakest, rule.effect) {
        (None, Effect::ApprovalIf) => "This call needs a person's approval.".into(),
        (None, _) => "This is not allowed.".into(),
        (Some(answer), Effect::Require) => format!("Required: {}.", answer.condition.text),
        (_, Effect::DenyIf) => format!("Not allowed: {}.", texts.join(" and ")),
        (_, Effect::ApprovalIf) => format!("Needs approval: {}.", texts.join(" and ")),
    }
}

/// The author's text is for a rule that is known to fire, so it never stands alone here.
fn unknown_reason(rule: &Rule, condition: &Condition, why: &str) -> String {
    match &rule.message {
        None => format!("Cannot tell whether {}: {why}.", condition.text),
        Some(message) if rule.effect == Effect::Require => {
            format!("Cannot tell whether this rule is met: {why}. {message}")
        }
        Some(message) => {
            format!("Cannot tell whether this rule applies: {why}. If it does: {message}")
        }
    }
}
