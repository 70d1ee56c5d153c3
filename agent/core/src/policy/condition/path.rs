//! Paths such as `args.edits[].file`, and the values that they select.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::json::{self, Json, Kind};
use crate::policy::syntax::{Problem, suggest};

/// What a path selects beyond this many values is unknown.
const MAX_VALUES: usize = 10_000;
const MAX_STEPS: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::policy) struct Path {
    pub text: String,
    pub root: Root,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::policy) enum Root {
    Args,
    Name,
    Id,
    Risk,
    Called,
}

#[derive(Debug, PartialEq, Eq)]
enum Step {
    Key(String),
    Each,
}

/// A call's arguments, or what its record kept of them.
#[derive(Clone, Copy, Debug)]
pub enum Arguments<'a> {
    Whole(Option<Json<'a>>),
    Kept(&'a KeptArguments),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeptArguments {
    /// JSON text by path, as in [`crate::policy::Evaluation::values`].
    pub values: BTreeMap<String, String>,
    /// The names of all arguments, if none was left out.
    pub names: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::policy) enum Found<'a> {
    Value(Json<'a>),
    /// A whole argument that is a string. Python servers parse one that looks like JSON.
    Argument(Json<'a>),
    Fact(&'a str),
    /// Absent or null.
    Missing,
    /// A value of the wrong type stands in the way.
    WrongType,
    /// There may be a value, and we cannot tell which.
    Unclear,
    /// A key that some servers would take for the one in the path.
    CaseVariant,
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        const FACTS: [(&str, Root); 4] = [
            ("tool.name", Root::Name),
            ("tool.id", Root::Id),
            ("tool.risk", Root::Risk),
            ("agent.called[]", Root::Called),
        ];
        let bad = |fix: String| Problem::new(format!("`{text}` is not a path")).fix(fix);
        let (root, steps) = match FACTS.iter().find(|(name, _)| *name == text) {
            Some((_, root)) => (*root, Vec::new()),
            None => match text.strip_prefix("args.") {
                Some(rest) => {
                    let fix = "write args.a.b, or args.a[].b for each element of a list";
                    (Root::Args, steps(rest).ok_or_else(|| bad(fix.into()))?)
                }
                None => {
                    let as_argument = format!(
                        "args.{}",
                        text.split_once('.').map_or(text, |(_, rest)| rest)
                    );
                    let facts = FACTS.iter().map(|(name, _)| *name);
                    let is_fact = text.starts_with("tool") || text.starts_with("agent");
                    return Err(bad(match is_fact {
                        true => suggest(text, facts),
                        false => format!("did you mean `{as_argument}`?"),
                    }));
                }
            },
        };
        Ok(Self {
            text: text.into(),
            root,
            steps,
        })
    }

    pub fn selects_many(&self) -> bool {
        self.root == Root::Called || self.steps.contains(&Step::Each)
    }

    pub fn first_key(&self) -> &str {
        match self.steps.first() {
            Some(Step::Key(key)) => key,
            _ => "",
        }
    }

    /// Appends what the path finds, and returns false if a record did not keep it. A case
    /// variant that one of `siblings` reads is no surprise.
    pub fn select<'a>(
        &self,
        args: Arguments<'a>,
        siblings: &[Self],
        out: &mut Vec<Found<'a>>,
    ) -> bool {
        match args {
            Arguments::Whole(None) => out.push(Found::Missing),
            Arguments::Whole(Some(args)) => self.walk(args, 0, siblings, out),
            Arguments::Kept(kept) => return self.recall(kept, siblings, out),
        }
        true
    }

    fn walk<'a>(&self, value: Json<'a>, depth: usize, siblings: &[Self], out: &mut Vec<Found<'a>>) {
        match (self.steps.get(depth), value.kind()) {
            (None, _) | (_, Kind::Null) => out.push(self.found(value)),
            (Some(Step::Key(key)), Kind::Object) => {
                let mut member = None;
                for (name, value) in value.entries() {
                    if name == key.as_str() {
                        member = Some(value);
                    } else if self.is_surprise(&name, depth, siblings) {
                        return out.push(Found::CaseVariant);
                    }
                }
                match member {
                    Some(member) => self.walk(member, depth + 1, siblings, out),
                    None => out.push(Found::Missing),
                }
            }
            (Some(Step::Each), Kind::Array) => {
                for item in value.items() {
                    if out.len() >= MAX_VALUES {
                        return out.push(Found::Unclear);
                    }
                    self.walk(item, depth + 1, siblings, out);
                }
            }
            _ if value.as_str().is_some_and(|text| inner(&text).is_some()) => {
                out.push(Found::Unclear);
            }
            _ => out.push(Found::WrongType),
        }
    }

    fn found<'a>(&self, value: Json<'a>) -> Found<'a> {
        match value.kind() {
            Kind::Null => Found::Missing,
            Kind::String if self.steps.len() == 1 => Found::Argument(value),
            _ => Found::Value(value),
        }
    }

    fn is_surprise(&self, name: &str, depth: usize, siblings: &[Self]) -> bool {
        let reads_it = |other: &Self| {
            other.steps.get(..depth) == self.steps.get(..depth)
                && matches!(other.steps.get(depth), Some(Step::Key(key)) if key == name)
        };
        matches!(self.steps.get(depth), Some(Step::Key(key)) if json::is_case_variant(name, key))
            && !siblings.iter().any(reads_it)
    }

    fn recall<'a>(
        &self,
        kept: &'a KeptArguments,
        siblings: &[Self],
        out: &mut Vec<Found<'a>>,
    ) -> bool {
        let value = kept.values.get(&self.text);
        let mut names = kept.names.iter().flatten();
        match value.and_then(|text| Json::parse(text.as_bytes()).ok()) {
            _ if names
                .clone()
                .any(|name| self.is_surprise(name, 0, siblings)) =>
            {
                out.push(Found::CaseVariant);
            }
            Some(list) if self.selects_many() => out.extend(list.items().map(|v| self.found(v))),
            Some(value) => out.push(self.found(value)),
            None if kept.names.is_some() && !names.any(|name| name == self.first_key()) => {
                out.push(Found::Missing);
            }
            None => {
                out.push(Found::Unclear);
                return false;
            }
        }
        true
    }

    /// What [`Self::select`] found, as JSON text from which it can be found again.
    pub fn memo<'a>(&self, found: &[Found<'a>]) -> Option<Cow<'a, str>> {
        let mut texts = found.iter().map(|found| match found {
            Found::Value(value) | Found::Argument(value) => Some(value.raw()),
            Found::Missing => Some("null"),
            _ => None,
        });
        if self.selects_many() {
            Some(format!("[{}]", texts.collect::<Option<Vec<_>>>()?.join(",")).into())
        } else {
            texts.next()?.map(Cow::Borrowed)
        }
    }
}

fn steps(text: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    for part in text.split('.') {
        let key = part.trim_end_matches("[]");
        let is_odd = key.contains(['[', ']', '*', ',']) || key.trim() != key;
        if key.is_empty() || is_odd || crate::text::printable(key) != key {
            return None;
        }
        steps.push(Step::Key(key.into()));
        steps.extend((key.len()..part.len()).step_by(2).map(|_| Step::Each));
    }
    (steps.len() <= MAX_STEPS).then_some(steps)
}

/// The list, object or null that a Python server would make of a string argument.
pub(super) fn inner(text: &str) -> Option<Json<'_>> {
    let start = text.trim_start();
    if !start.starts_with(['[', '{']) && start.trim_end() != "null" {
        return None;
    }
    Json::parse_lenient(text.as_bytes()).ok()
}
