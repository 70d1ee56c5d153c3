//! Converts the `rules` of PolicyLayer's Intercept. What has no equivalent is an error.
//!
//! | Intercept | Becomes |
//! |---|---|
//! | `action: evaluate` | `require` |
//! | `action: deny` | `action: deny` |
//! | `action: require_approval` | `approval_if`, with the rule's conditions if it has any |
//! | `action: allow` | Nothing |
//! | `rate_limit`, or `state` with one `lt` or `lte` on its own counter | A `host` limit for that tool |
//! | `"*"` | `all_tools` |
//!
//! Conditions keep Intercept's meaning: `"5"` equals `5`, and `lt` and the like take no string.
//! `neq` and `not_in` are unknown for a list, an object or null.

use super::Compiler;
use crate::policy::At;
use crate::policy::document::{
    Action, Document, InterceptAction, InterceptRule, InterceptState, Op, RateLimit, Scope,
    WrittenBlock, WrittenCondition, WrittenLimit, WrittenRule,
};
use crate::policy::syntax::Mistake;

impl Compiler {
    pub(super) fn convert_intercept(&mut self, document: &mut Document) {
        let Some(tools) = &mut document.tools else {
            return;
        };
        let mut wildcard = None;
        for (position, (name, block)) in tools.0.iter_mut().enumerate() {
            let Some(rules) = block.rules.take() else {
                continue;
            };
            self.file.intercept.get_or_insert(rules.place());
            if !is_empty(block) {
                let message = "`rules` cannot stand beside other keys";
                self.error_at(name.place(), message, "write this block in one form");
            }
            let owner = if name.value == "*" {
                "_global"
            } else {
                name.as_str()
            };
            if name.value == "*" {
                wildcard.get_or_insert(position);
            }
            for rule in rules.value {
                let at = rule.place();
                let converted = convert(rule, owner, block);
                self.ok(converted.map_err(|problem| problem.or_at(at)));
            }
        }
        if let Some(position) = wildcard.filter(|_| document.all_tools.is_none()) {
            document.all_tools = Some(tools.0.remove(position).1);
        }
    }
}

/// Whether a file with no `rules` has only what Intercept's files have.
pub(super) fn could_be_its_file(document: &Document) -> bool {
    let blocks = [
        &document.all_tools,
        &document.prompts,
        &document.resources,
        &document.sampling,
        &document.elicitation,
        &document.roots,
    ];
    let mut tools = document.tools.iter().flat_map(|tools| &tools.0);
    (document.hide.is_some() || document.tools.is_some())
        && document.inspect.is_none()
        && blocks.iter().all(|block| block.is_none())
        && tools.all(|(_, block)| is_empty(block))
}

fn is_empty(block: &WrittenBlock) -> bool {
    let rules = [&block.require, &block.deny_if, &block.approval_if];
    rules.iter().all(|rules| rules.is_none())
        && block.action.is_none()
        && block.limits.is_none()
        && block.rate_limit.is_none()
}

fn convert(
    written: At<InterceptRule>,
    owner: &str,
    block: &mut WrittenBlock,
) -> Result<(), Mistake> {
    let here = written.with(());
    let rule = written.value;
    let conditions = rule.conditions.into_iter().flatten();
    let (counted, mut conditions): (Vec<_>, Vec<_>) =
        conditions.partition(|it| it.path.0.iter().any(|path| path.starts_with("state.")));
    let has_conditions = !counted.is_empty() || !conditions.is_empty();
    for condition in &mut conditions {
        condition.value.is_intercept = true;
    }
    let is_bare = !has_conditions && rule.rate_limit.is_none();
    let converted = here.with(WrittenRule {
        name: rule.name,
        conditions,
        on_deny: rule.on_deny.clone(),
    });
    match rule.action {
        Some(InterceptAction::Deny) if is_bare => {
            if block.action.is_none() {
                block.action = Some(here.with(Action::Deny));
            }
            block.reason = block.reason.take().or(rule.on_deny);
            return Ok(());
        }
        Some(InterceptAction::Deny) => {
            return Err(Mistake::new(
                "a `deny` rule takes no conditions or `rate_limit`",
            ));
        }
        Some(InterceptAction::RequireApproval) => {
            if !counted.is_empty() || rule.rate_limit.is_some() || rule.state.is_some() {
                return Err(Mistake::new("a `require_approval` rule takes no counter")
                    .fix("give the limit a rule of its own"));
            }
            add(block.approval_if.get_or_insert_default(), converted);
            return Ok(());
        }
        Some(InterceptAction::Allow) if is_bare && rule.state.is_none() => return Ok(()),
        _ => {}
    }
    let limit = match (rule.rate_limit, rule.state, counted.as_slice()) {
        (Some(rate), None, _) if !has_conditions => Some(rate_limit(&rate, owner)),
        (Some(_), ..) => return Err(Mistake::new("`rate_limit` takes no conditions or `state`")),
        (None, Some(state), [cap]) => Some(counter(state.value, cap, owner)?),
        (None, None, []) if has_conditions => None,
        (None, None, []) => return Err(Mistake::new("this rule has no conditions")),
        _ => return Err(not_a_cap(owner, "<counter>")),
    };
    if let Some(limit) = limit {
        block
            .limits
            .get_or_insert_default()
            .push(here.with(WrittenLimit {
                scope: Some(Scope::Host),
                on_deny: rule.on_deny,
                ..limit
            }));
    }
    if !converted.conditions.is_empty() {
        add(block.require.get_or_insert_default(), converted);
    }
    Ok(())
}

/// Intercept lets rules share a name. Here the later one goes by its position.
fn add(rules: &mut Vec<At<WrittenRule>>, mut rule: At<WrittenRule>) {
    if rules.iter().any(|other| other.name == rule.name) {
        rule.value.name = None;
    }
    rules.push(rule);
}

fn rate_limit(rate: &At<RateLimit>, owner: &str) -> WrittenLimit {
    let (max, window) = RateLimit::parts(rate);
    WrittenLimit::new(format!("{owner}._rate_{}", window.value), max, window)
}

/// Intercept compares a counter after it has added the call, as a limit does.
fn counter(
    state: InterceptState,
    cap: &At<WrittenCondition>,
    owner: &str,
) -> Result<WrittenLimit, Mistake> {
    let name = format!("{owner}.{}", state.counter);
    let is_cap = cap.path.0 == [format!("state.{name}")] && matches!(cap.op, Op::Lt | Op::Lte);
    let max = cap.value.value.as_ref().filter(|_| is_cap && !cap.optional);
    let max = max.ok_or_else(|| not_a_cap(owner, &state.counter).or_at(cap.place()))?;
    Ok(WrittenLimit {
        increment_from: state.increment_from,
        // Intercept takes an increment of 0 for one that was left out.
        increment: state.increment.filter(|it| it.value != "0"),
        exclusive: cap.op == Op::Lt,
        ..WrittenLimit::new(name, max.with(max.0.clone()), state.window)
    })
}

fn not_a_cap(owner: &str, counter: &str) -> Mistake {
    Mistake::new("this use of a counter cannot be converted to a limit").fix(format!(
        "give the rule a `state` and one `lt` or `lte` condition on state.{owner}.{counter}"
    ))
}
