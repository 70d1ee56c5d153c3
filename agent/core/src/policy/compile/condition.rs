//! Checks that a condition's value suits its operator.

use std::cmp::Ordering;

use super::go_regex;
use crate::json::{Items, Json, Kind};
use crate::policy::At;
use crate::policy::condition::{Condition, HostPattern, Literal, Path, Pattern, Test, Tree, Trees};
use crate::policy::document::{Op, WrittenCondition};
use crate::policy::number::Number;
use crate::policy::syntax::Mistake;
use crate::text;

/// How much of its value a condition shows in a denial.
const MAX_SHOWN_BYTES: usize = 160;

pub(super) fn compile(written: &At<WrittenCondition>) -> Result<Condition, Mistake> {
    let paths = written.path.0.iter().map(|path| Path::parse(path));
    let paths = paths
        .collect::<Result<Vec<_>, _>>()
        .map_err(|problem| problem.or_at(written.path.place()))?;
    if paths.is_empty() {
        return Err(written.path.place().problem("the list of paths is empty"));
    }
    let (json, at) = match (&written.value.value, written.op) {
        (Some(value), _) => (value.0.as_str(), value.place()),
        (None, Op::Exists) => ("true", written.place()),
        (None, _) => return Err(written.place().problem("the key `value` is missing")),
    };
    let op = written.op;
    let value = Json::parse(json.as_bytes()).map_err(|error| at.problem(error.to_string()))?;
    let mut test = test(written, value).map_err(|problem| problem.or_at(at))?;
    let mut text = format!("{} {op} {}", written.path.0.join(", "), shown(json));
    if let Some(except) = &written.except {
        add_exception(&mut test, written, &except.0).map_err(|it| it.or_at(except.place()))?;
        text = format!("{text} except {}", shown(&except.0));
    }
    Ok(Condition {
        paths,
        test,
        optional: written.optional,
        is_intercept: written.is_intercept,
        text: text::printable(&text).into_owned(),
        at: written.place(),
    })
}

fn shown(json: &str) -> String {
    let shown = text::clipped(json, MAX_SHOWN_BYTES);
    let cut = if shown.len() < json.len() { "…" } else { "" };
    format!("{shown}{cut}")
}

fn add_exception(main: &mut Test, written: &WrittenCondition, json: &str) -> Result<(), Mistake> {
    let value = Json::parse(json.as_bytes()).map_err(|error| Mistake::new(error.to_string()))?;
    match (main, test(written, value)?) {
        (Test::Regex { except, .. }, Test::Regex { pattern, .. }) => *except = Some(pattern),
        (Test::Under { except, .. }, Test::Under { trees, .. }) => *except = trees,
        _ => return Err(Mistake::new("only `regex` and `path_under` take `except`")),
    }
    Ok(())
}

fn test(written: &WrittenCondition, value: Json<'_>) -> Result<Test, Mistake> {
    let op = written.op;
    let operand = Operand { op, value };
    let negated = matches!(op, Op::Neq | Op::NotIn);
    match op {
        Op::Eq | Op::Neq => {
            let values = vec![operand.literal(value)?];
            Ok(Test::Among { values, negated })
        }
        Op::In | Op::NotIn => {
            let values = operand.list()?.map(|item| operand.literal(item));
            let values = values.collect::<Result<_, _>>()?;
            Ok(Test::Among { values, negated })
        }
        Op::Lt | Op::Lte => operand.bound(Ordering::Less),
        Op::Gt | Op::Gte => operand.bound(Ordering::Greater),
        Op::Regex => match value.as_str() {
            Some(pattern) => regex(&pattern, written.is_intercept),
            None => Err(operand.needs("text").fix("put it in single quotes")),
        },
        Op::Contains => operand.literal(value).map(Test::Contains),
        Op::Exists => match value.as_bool() {
            Some(wanted) => Ok(Test::Exists(wanted)),
            None => Err(operand.needs("true or false")),
        },
        Op::PathUnder => Ok(Test::Under {
            trees: Trees::new(operand.texts(Tree::parse)?)?,
            except: Trees::default(),
        }),
        Op::HostIn => operand.texts(HostPattern::parse).map(Test::HostIn),
    }
}

/// A condition's `value`, read as its operator needs it.
struct Operand<'a> {
    op: Op,
    value: Json<'a>,
}

impl<'a> Operand<'a> {
    fn needs(&self, what: &str) -> Mistake {
        Mistake::new(format!("`{}` needs {what}, not {}", self.op, self.value))
    }

    /// `item` is the value, or an element of it.
    fn literal(&self, item: Json<'_>) -> Result<Literal, Mistake> {
        let fix = match item.kind() {
            Kind::Null => "use `exists` to test for a missing value",
            _ => "use `in` or `not_in` with one flat list",
        };
        Literal::of(item).ok_or_else(|| self.needs("text, a number, true or false").fix(fix))
    }

    fn list(&self) -> Result<Items<'a>, Mistake> {
        match self.value.kind() {
            Kind::Array => Ok(self.value.items()),
            _ => Err(self.needs("a list").fix("write it in [brackets]")),
        }
    }

    /// One text, or a list of them.
    fn texts<T>(&self, parse: fn(&str) -> Result<T, Mistake>) -> Result<Vec<T>, Mistake> {
        if let Some(only) = self.value.as_str().filter(|text| !text.contains(", ")) {
            return Ok(vec![parse(&only)?]);
        }
        let texts: Option<Vec<_>> = self.list()?.map(Json::as_str).collect();
        let texts = texts.ok_or_else(|| self.needs("a list of text"))?;
        texts.iter().map(|text| parse(text)).collect()
    }

    fn bound(&self, side: Ordering) -> Result<Test, Mistake> {
        let fix = "write it as 1000.50, with no separator, unit or leading zero";
        Ok(Test::Compare {
            bound: Number::of(self.value).ok_or_else(|| self.needs("a decimal number").fix(fix))?,
            side,
            or_equal: matches!(self.op, Op::Lte | Op::Gte),
        })
    }
}

fn regex(pattern: &str, is_go: bool) -> Result<Test, Mistake> {
    if pattern.contains('\u{8}') {
        let message = "between double quotes, `\\b` is a backspace and not a word boundary";
        return Err(Mistake::new(message).fix("double the backslash, or use single quotes in YAML"));
    }
    let pattern = if is_go {
        Pattern::new(&go_regex::translate(pattern))?
    } else {
        Pattern::new(pattern)?
    };
    Ok(Test::Regex {
        pattern,
        except: None,
    })
}
