//! `limits` and `rate_limit`.

use std::collections::HashMap;

use jiff::{Span, SpanRelativeTo, Unit};

use super::{Compiler, escape, message};
use crate::policy::condition::{Path, PathRoot};
use crate::policy::document::{RateLimit, Scope, WrittenLimit};
use crate::policy::limit::{Counter, Increment, Limit};
use crate::policy::number::{Amount, Number};
use crate::policy::syntax::Mistake;
use crate::policy::{At, RuleId};

const MAX_WINDOW_SECONDS: u32 = 366 * 86_400;

impl Compiler {
    pub(super) fn limits(
        &mut self,
        pointer: &str,
        written: Vec<At<WrittenLimit>>,
        rate_limit: Option<At<RateLimit>>,
    ) -> Vec<Limit> {
        let mut limits = Vec::new();
        let mut uses = HashMap::new();
        for limit in written {
            let mut name = escape(&limit.counter);
            let nth = uses.entry(name.clone()).or_insert(0);
            *nth += 1;
            if *nth > 1 {
                name = format!("{name}/{nth}");
            }
            let id = self.id(&format!("{pointer}/limits/{name}"), limit.place());
            let limit = self.limit(id, limit.value, false);
            limits.extend(self.ok(limit));
        }
        if let Some(rate) = rate_limit {
            let id = self.id(&format!("{pointer}/rate_limit"), rate.place());
            let (max, window) = RateLimit::parts(&rate);
            let limit = WrittenLimit {
                scope: Some(Scope::Session),
                ..WrittenLimit::new(format!("{pointer}/rate_limit"), max, window)
            };
            // A resource's name is its URI, and a count for each of those would limit nothing.
            let limit = self.limit(id, limit, pointer != "/resources");
            limits.extend(self.ok(limit));
        }
        limits
    }

    fn limit(
        &mut self,
        id: RuleId,
        written: WrittenLimit,
        per_tool: bool,
    ) -> Result<Limit, Mistake> {
        let window = window(&written.window)?;
        let increment = match (&written.increment_from, &written.increment) {
            (Some(path), _) => Increment::From(argument(path)?),
            (None, Some(fixed)) => Increment::Fixed(amount(fixed)?),
            (None, None) => Increment::Fixed(Amount::ONE),
        };
        let max = match (amount(&written.max)?, &increment) {
            (max, _) if !written.exclusive => max,
            (max, Increment::Fixed(Amount::ONE)) if max.is_whole() => max.minus(Amount::ONE),
            (max, _) => max.minus(Amount::SMALLEST),
        };
        if matches!(increment, Increment::Fixed(each) if each > max) {
            let problem = written.max.place().problem("this limit admits no call");
            self.warn(problem.fix("use `action: deny` if that is meant"));
        }
        let scope = written.scope.unwrap_or(Scope::Grant);
        let counters = &mut self.file.counters;
        let position = *self
            .counters
            .entry((written.counter.clone(), scope))
            .or_insert_with(|| {
                counters.push(Counter {
                    key: format!("{}{}", self.key_prefix, written.counter),
                    name: written.counter,
                    scope,
                    windows: Vec::new(),
                    per_tool,
                });
                counters.len() - 1
            });
        let windows = &mut counters[position].windows;
        if let Err(at) = windows.binary_search(&window) {
            windows.insert(at, window);
        }
        Ok(Limit {
            id,
            max,
            window,
            counter: position,
            increment,
            message: message(written.on_deny),
        })
    }
}

impl WrittenLimit {
    pub(super) fn new(counter: String, max: At<String>, window: At<String>) -> Self {
        Self {
            counter,
            max,
            window,
            scope: None,
            increment_from: None,
            on_deny: None,
            increment: None,
            exclusive: false,
        }
    }
}

fn window(text: &At<String>) -> Result<u32, Mistake> {
    let seconds = match amount(text) {
        Ok(seconds) => seconds.to_string().parse().ok(),
        Err(_) => span_seconds(text),
    };
    seconds
        .filter(|seconds| (1..=MAX_WINDOW_SECONDS).contains(seconds))
        .ok_or_else(|| {
            text.place()
                .problem(format!("`{}` is not a window", text.value))
                .fix("use minute, hour, day, a span such as 90s, 15m or 7d, or whole seconds; at most 366 days")
        })
}

/// Reads `hour`, `1h` or `15 minutes`. A month has no one length, and `1M` may mean one.
fn span_seconds(text: &str) -> Option<u32> {
    if text.ends_with('M') {
        return None;
    }
    let mut text = text.to_ascii_lowercase();
    if text.starts_with(char::is_alphabetic) {
        text.insert(0, '1');
    }
    let span: Span = text.parse().ok()?;
    let seconds = span.total((Unit::Second, SpanRelativeTo::days_are_24_hours()));
    seconds.ok()?.to_string().parse().ok()
}

fn amount(text: &At<String>) -> Result<Amount, Mistake> {
    let amount = Number::parse(text).and_then(|number| number.exact_amount());
    amount.ok_or_else(|| {
        text.place()
            .problem(format!("`{}` is not an amount", text.value))
            .fix("write it as 1000.50: not negative, below 1e24, with at most nine decimals")
    })
}

fn argument(text: &At<String>) -> Result<Path, Mistake> {
    match Path::parse(text) {
        Ok(path) if path.root == PathRoot::Args => Ok(path),
        Ok(_) => Err(text
            .place()
            .problem("`increment_from` takes a path under `args.`")),
        Err(problem) => Err(problem.or_at(text.place())),
    }
}
