//! Checks that a condition's value suits its operator.

use std::cmp::Ordering;

use super::go_regex;
use crate::json::{Json, Kind};
use crate::policy::At;
use crate::policy::condition::{Condition, Host, Literal, Path, Pattern, Test, Tree};
use crate::policy::document::{self, Op};
use crate::policy::number::Number;
use crate::policy::syntax::Problem;
use crate::text;

/// How much of its value a condition shows in a denial.
const MAX_SHOWN_BYTES: usize = 160;

pub(super) fn compile(written: &At<document::Condition>) -> Result<Condition, Problem> {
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
    let op = serde_json::json!(written.op);
    let op = op.as_str().unwrap_or_default();
    let value = Json::parse(json.as_bytes()).map_err(|error| at.problem(error.to_string()))?;
    let mut test = test(written, op, value).map_err(|problem| problem.or_at(at))?;
    let mut text = format!("{} {op} {}", written.path.0.join(", "), shown(json));
    if let Some(except) = &written.except {
        test =
            with_exception(test, written, op, &except.0).map_err(|it| it.or_at(except.place()))?;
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

fn with_exception(
    main: Test,
    written: &document::Condition,
    op: &str,
    json: &str,
) -> Result<Test, Problem> {
    let value = Json::parse(json.as_bytes()).map_err(|error| Problem::new(error.to_string()))?;
    match (main, test(written, op, value)?) {
        (
            Test::Regex { pattern, .. },
            Test::Regex {
                pattern: except, ..
            },
        ) => Ok(Test::Regex {
            pattern,
            except: Some(except),
        }),
        (Test::Under { trees, .. }, Test::Under { trees: except, .. }) => {
            Ok(Test::Under { trees, except })
        }
        _ => Err(Problem::new("only `regex` and `path_under` take `except`")),
    }
}

fn test(written: &document::Condition, name: &str, value: Json<'_>) -> Result<Test, Problem> {
    let op = written.op;
    let needs = |what: &str| Problem::new(format!("`{name}` needs {what}, not {value}"));
    let literal = |value: Json<'_>| {
        Literal::of(value).ok_or_else(|| {
            needs("text, a number, true or false").fix(match value.kind() {
                Kind::Null => "use `exists` to test for a missing value",
                _ => "use `in` or `not_in` with one flat list",
            })
        })
    };
    let list = || match value.kind() {
        Kind::Array => Ok(value.items()),
        _ => Err(needs("a list").fix("write it in [brackets]")),
    };
    let texts = || {
        if let Some(only) = value.as_str().filter(|text| !text.contains(", ")) {
            return Ok(vec![only]);
        }
        let texts = list()?.map(|item| item.as_str().ok_or_else(|| needs("a list of text")));
        texts.collect::<Result<Vec<_>, _>>()
    };
    let compare = |side, or_equal| {
        let fix = "write it as 1000.50, with no separator, unit or leading zero";
        let bound = Number::of(value).ok_or_else(|| needs("a decimal number").fix(fix))?;
        Ok(Test::Compare {
            bound,
            side,
            or_equal,
        })
    };
    let negated = matches!(op, Op::Neq | Op::NotIn);
    match op {
        Op::Eq | Op::Neq => Ok(Test::Among {
            values: vec![literal(value)?],
            negated,
        }),
        Op::In | Op::NotIn => {
            let values = list()?.map(literal).collect::<Result<_, _>>()?;
            Ok(Test::Among { values, negated })
        }
        Op::Lt | Op::Lte => compare(Ordering::Less, op == Op::Lte),
        Op::Gt | Op::Gte => compare(Ordering::Greater, op == Op::Gte),
        Op::Regex => regex(
            &value
                .as_str()
                .ok_or_else(|| needs("text").fix("put it in single quotes"))?,
            written.is_intercept,
        ),
        Op::Contains => literal(value).map(Test::Contains),
        Op::Exists => value
            .as_bool()
            .map(Test::Exists)
            .ok_or_else(|| needs("true or false")),
        Op::PathUnder => texts()?
            .iter()
            .map(|text| Tree::parse(text))
            .collect::<Result<_, _>>()
            .map(|trees| Test::Under {
                trees,
                except: Vec::new(),
            }),
        Op::HostIn => texts()?
            .iter()
            .map(|text| Host::parse(text))
            .collect::<Result<_, _>>()
            .map(Test::HostIn),
    }
}

fn regex(pattern: &str, is_go: bool) -> Result<Test, Problem> {
    if pattern.contains('\u{8}') {
        return Err(Problem::new(
            "between double quotes, `\\b` is a backspace and not a word boundary",
        )
        .fix("double the backslash, or use single quotes in YAML"));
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
