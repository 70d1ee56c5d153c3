//! Paths such as `args.edits[].file`, and the values that they select.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::json::{self, Json, Kind};
use crate::policy::syntax::{Mistake, suggest};

/// What a path selects beyond this many values is unknown.
const MAX_VALUES: usize = 10_000;
const MAX_STEPS: usize = 32;
/// How deep `**` looks.
const MAX_DEPTH: usize = 64;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::policy) struct Path {
    pub text: String,
    pub root: PathRoot,
    steps: Vec<PathStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::policy) enum PathRoot {
    Args,
    Name,
    Id,
    Risk,
    Called,
    Secrets,
}

#[derive(Debug, PartialEq, Eq)]
enum PathStep {
    Key(String),
    Each,
    /// Every string at any depth. It is the last step.
    Strings,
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
    /// A record keeps no secret, so these two are known only from the rule that fired then.
    pub had_secret: bool,
    pub had_placeholder: bool,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::policy) enum Selected<'a> {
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
    /// Whether there is a value depends on whether the server ignores the case of a key.
    CaseVariant,
}

impl Path {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        const FACTS: [(&str, PathRoot); 5] = [
            ("tool.name", PathRoot::Name),
            ("tool.id", PathRoot::Id),
            ("tool.risk", PathRoot::Risk),
            ("agent.called[]", PathRoot::Called),
            ("agent.secrets[]", PathRoot::Secrets),
        ];
        let problem = Mistake::new(format!("`{text}` is not a path"));
        let (root, steps) = if let Some((_, root)) = FACTS.iter().find(|(name, _)| *name == text) {
            (*root, Vec::new())
        } else if let Some(rest) = text.strip_prefix("args.") {
            let fix = "write args.a.b, args.a[].b for each element of a list, or args.** for every string";
            (PathRoot::Args, steps(rest).ok_or_else(|| problem.fix(fix))?)
        } else if text.starts_with("tool") || text.starts_with("agent") {
            return Err(problem.fix(suggest(text, FACTS.map(|(name, _)| name))));
        } else {
            let name = text.split_once('.').map_or(text, |(_, rest)| rest);
            return Err(problem.fix(format!("did you mean `args.{name}`?")));
        };
        Ok(Self {
            text: text.into(),
            root,
            steps,
        })
    }

    pub fn selects_many(&self) -> bool {
        matches!(self.root, PathRoot::Called | PathRoot::Secrets)
            || self.steps.contains(&PathStep::Each)
            || self.selects_strings()
    }

    pub fn selects_strings(&self) -> bool {
        self.steps.last() == Some(&PathStep::Strings)
    }

    /// The names in it, without `[]` and `**`.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(|step| match step {
            PathStep::Key(key) => Some(key.as_str()),
            PathStep::Each | PathStep::Strings => None,
        })
    }

    pub fn first_key(&self) -> &str {
        match self.steps.first() {
            Some(PathStep::Key(key)) => key,
            _ => "",
        }
    }

    /// Appends what the path finds, and returns false if a record did not keep it. A key in
    /// another case is read too, unless one of `siblings` reads it.
    pub fn select<'a>(
        &self,
        args: Arguments<'a>,
        siblings: &[Self],
        out: &mut Vec<Selected<'a>>,
    ) -> bool {
        match args {
            Arguments::Whole(None) => out.push(Selected::Missing),
            Arguments::Whole(Some(args)) => self.walk(args, 0, siblings, out),
            Arguments::Kept(kept) => return self.select_from_record(kept, siblings, out),
        }
        true
    }

    /// The same for whole arguments whose `members` were listed already.
    pub fn select_among<'a>(
        &self,
        members: &[(Cow<'a, str>, Json<'a>)],
        siblings: &[Self],
        out: &mut Vec<Selected<'a>>,
    ) {
        self.walk_members(members.iter().cloned(), 0, siblings, out);
    }

    fn walk<'a>(
        &self,
        value: Json<'a>,
        depth: usize,
        siblings: &[Self],
        out: &mut Vec<Selected<'a>>,
    ) {
        match (self.steps.get(depth), value.kind()) {
            (None, _) | (_, Kind::Null) => out.push(self.found(value)),
            (Some(PathStep::Strings), _) => strings(value, depth, out),
            (Some(PathStep::Key(_)), Kind::Object) => {
                self.walk_members(value.entries(), depth, siblings, out);
            }
            (Some(PathStep::Each), Kind::Array) => {
                for item in value.items() {
                    if out.len() >= MAX_VALUES {
                        return out.push(Selected::Unclear);
                    }
                    self.walk(item, depth + 1, siblings, out);
                }
            }
            _ if value.as_str().is_some_and(|text| inner(&text).is_some()) => {
                out.push(Selected::Unclear);
            }
            _ => out.push(Selected::WrongType),
        }
    }

    fn walk_members<'a>(
        &self,
        members: impl Iterator<Item = (Cow<'a, str>, Json<'a>)>,
        depth: usize,
        siblings: &[Self],
        out: &mut Vec<Selected<'a>>,
    ) {
        let mut exact = None;
        let mut variants = Vec::new();
        for (name, value) in members {
            if self.has_key(&name, depth) {
                exact = Some(value);
            } else if self.is_variant(&name, depth, siblings) {
                variants.push(value);
            }
        }
        let start = out.len();
        match exact {
            Some(value) => self.walk(value, depth + 1, siblings, out),
            None => out.push(Selected::Missing),
        }
        if variants.is_empty() {
            return;
        }
        let was_present = out[start..].iter().any(Selected::is_present);
        for value in variants {
            let start = out.len();
            if start >= MAX_VALUES {
                return out.push(Selected::Unclear);
            }
            self.walk(value, depth + 1, siblings, out);
            if out[start..].iter().any(Selected::is_present) != was_present {
                out.push(Selected::CaseVariant);
            }
        }
    }

    fn found<'a>(&self, value: Json<'a>) -> Selected<'a> {
        match value.kind() {
            Kind::Null => Selected::Missing,
            Kind::String if self.steps.len() == 1 => Selected::Argument(value),
            _ => Selected::Value(value),
        }
    }

    fn has_key(&self, name: &str, depth: usize) -> bool {
        matches!(self.steps.get(depth), Some(PathStep::Key(key)) if key == name)
    }

    fn is_variant(&self, name: &str, depth: usize, siblings: &[Self]) -> bool {
        matches!(self.steps.get(depth), Some(PathStep::Key(key)) if json::is_case_variant(name, key))
            && !siblings.iter().any(|other| {
                other.steps.get(..depth) == self.steps.get(..depth) && other.has_key(name, depth)
            })
    }

    /// From the whole arguments that the path leads into, or else from what it found then.
    fn select_from_record<'a>(
        &self,
        kept: &'a KeptArguments,
        siblings: &[Self],
        out: &mut Vec<Selected<'a>>,
    ) -> bool {
        let reads_all = self.steps == [PathStep::Strings];
        let mut names: Vec<&String> = kept.names.iter().flatten().collect();
        names.retain(|it| reads_all || self.has_key(it, 0) || self.is_variant(it, 0, siblings));
        let members: Option<Vec<_>> = names.iter().map(|name| kept.member(name)).collect();
        let has_variant = names.iter().any(|name| !self.has_key(name, 0));
        match (members, kept.value(&self.text)) {
            (Some(members), _) if kept.names.is_some() && reads_all => {
                for (_, value) in members {
                    strings(value, 1, out);
                }
            }
            (Some(members), _) if kept.names.is_some() => {
                self.walk_members(members.into_iter(), 0, siblings, out);
            }
            (_, Some(list)) if self.selects_many() && !has_variant => {
                out.extend(list.items().map(|value| self.found(value)));
            }
            (_, Some(value)) if !has_variant => out.push(self.found(value)),
            _ => {
                out.push(Selected::Unclear);
                return false;
            }
        }
        true
    }

    /// What [`Self::select`] found, as JSON text from which it can be found again.
    pub fn to_json<'a>(&self, found: &[Selected<'a>]) -> Option<Cow<'a, str>> {
        let mut texts = found.iter().map(|found| match found {
            Selected::Value(value) | Selected::Argument(value) => Some(value.raw()),
            Selected::Missing => Some("null"),
            _ => None,
        });
        if self.selects_strings() {
            // Without their names, the secrets among them could not be masked.
            None
        } else if self.selects_many() {
            Some(format!("[{}]", texts.collect::<Option<Vec<_>>>()?.join(",")).into())
        } else if found.len() == 1 {
            texts.next()?.map(Cow::Borrowed)
        } else {
            None
        }
    }
}

impl Selected<'_> {
    pub fn is_present(&self) -> bool {
        !matches!(self, Self::Missing | Self::CaseVariant)
    }
}

impl KeptArguments {
    fn value(&self, path: &str) -> Option<Json<'_>> {
        Json::parse(self.values.get(path)?.as_bytes()).ok()
    }

    fn member<'a>(&'a self, name: &'a str) -> Option<(Cow<'a, str>, Json<'a>)> {
        Some((name.into(), self.value(&Self::path_of(name)?)?))
    }

    /// The path that selects a whole argument, if one can be written.
    pub fn path_of(name: &str) -> Option<String> {
        match steps(name)?.as_slice() {
            [PathStep::Key(_)] => Some(format!("args.{name}")),
            _ => None,
        }
    }
}

/// `depth` is 1 for a whole argument.
fn strings<'a>(value: Json<'a>, depth: usize, out: &mut Vec<Selected<'a>>) {
    match value.kind() {
        Kind::String if depth == 1 => out.push(Selected::Argument(value)),
        Kind::String => out.push(Selected::Value(value)),
        _ => {
            for part in value.items().chain(value.entries().map(|(_, part)| part)) {
                if depth >= MAX_DEPTH || out.len() >= MAX_VALUES {
                    return out.push(Selected::Unclear);
                }
                strings(part, depth + 1, out);
            }
        }
    }
}

fn steps(text: &str) -> Option<Vec<PathStep>> {
    let mut steps = Vec::new();
    for part in text.split('.') {
        if steps.last() == Some(&PathStep::Strings) {
            return None;
        } else if part == "**" {
            steps.push(PathStep::Strings);
            continue;
        }
        let key = part.trim_end_matches("[]");
        let is_odd = key.contains(['[', ']', '*', ',']) || key.trim() != key;
        if key.is_empty() || is_odd || crate::text::printable(key) != key {
            return None;
        }
        steps.push(PathStep::Key(key.into()));
        steps.extend((key.len()..part.len()).step_by(2).map(|_| PathStep::Each));
    }
    if steps.len() > MAX_STEPS {
        return None;
    }
    Some(steps)
}

/// The list, object or null that a Python server would make of a string argument.
pub(super) fn inner(text: &str) -> Option<Json<'_>> {
    let start = text.trim_start();
    if !start.starts_with(['[', '{']) && start.trim_end() != "null" {
        return None;
    }
    Json::parse_lenient(text.as_bytes()).ok()
}
