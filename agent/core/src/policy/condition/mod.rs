//! Conditions, which are true, false or unknown.

mod host;
mod id;
mod path;
mod under;

use std::cmp::Ordering;

use regex::Regex;

pub(super) use host::Host;
pub use path::{Arguments, KeptArguments};
pub(super) use path::{Found, Path, Root};
pub(super) use under::Tree;

use super::number::Number;
use super::syntax::Place;
use crate::json::{Json, Kind};

/// How deep we look into a string that holds JSON.
const MAX_INNER_DEPTH: usize = 32;

/// What only the host can tell. Each is asked for when a condition needs it; `None` is unknown.
pub trait Facts {
    /// Where an absolute path leads for the server, after every link.
    fn resolve(&mut self, path: &str) -> Option<String>;
    /// The same for the top of a tree that a rule names. Here `None` means no other name is known.
    fn resolve_tree(&mut self, top: &str) -> Option<String> {
        self.resolve(top)
    }
    /// The other names that a server has had.
    fn former_names(&mut self, _server: &str) -> Vec<String> {
        Vec::new()
    }
    fn home(&mut self) -> Option<String>;
    fn project(&mut self) -> Option<String>;
}

/// In this order, AND is the minimum and OR is the maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Truth {
    False,
    Unknown,
    True,
}

impl Truth {
    fn negated_if(self, negated: bool) -> Self {
        match self {
            Self::True if negated => Self::False,
            Self::False if negated => Self::True,
            same => same,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::False => "false",
            Self::Unknown => "unknown",
            Self::True => "true",
        }
    }
}

impl From<bool> for Truth {
    fn from(truth: bool) -> Self {
        if truth { Self::True } else { Self::False }
    }
}

/// How several values make one answer. Each kind of rule takes the one that is stricter for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Quantifier {
    All,
    Any,
}

impl Quantifier {
    /// The answer that no further value can change.
    fn decisive(self) -> Truth {
        (self == Self::Any).into()
    }

    pub fn over(self, truths: impl IntoIterator<Item = Truth>) -> Truth {
        let mut answer = (self == Self::All).into();
        for truth in truths {
            if truth == self.decisive() {
                return truth;
            } else if truth == Truth::Unknown {
                answer = truth;
            }
        }
        answer
    }
}

#[derive(Debug)]
pub(super) struct Condition {
    pub paths: Vec<Path>,
    pub test: Test,
    pub optional: bool,
    /// As people read it, such as `args.amount lte 500`.
    pub text: String,
    pub at: Place,
}

#[derive(Debug)]
pub(super) enum Test {
    Among {
        values: Vec<Literal>,
        negated: bool,
    },
    Compare {
        bound: Number,
        side: Ordering,
        or_equal: bool,
    },
    Regex(Regex),
    Contains(Literal),
    Exists(bool),
    Under(Vec<Tree>),
    HostIn(Vec<Host>),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Literal {
    Text(String),
    Number(Number),
    Bool(bool),
}

impl Literal {
    pub fn of(value: Json<'_>) -> Option<Self> {
        match value.kind() {
            Kind::String => Some(Self::Text(value.as_str()?.into_owned())),
            Kind::Number => Number::of(value).map(Self::Number),
            _ => value.as_bool().map(Self::Bool),
        }
    }

    /// Unknown for a value of a type that no literal has, or one that spells a literal of
    /// another type: servers convert.
    fn is_among(&self, values: &[Self]) -> Truth {
        let same_type =
            |other: &Self| std::mem::discriminant(self) == std::mem::discriminant(other);
        let spells = |other: &Self| match (self, other) {
            (Self::Text(text), Self::Number(number)) | (Self::Number(number), Self::Text(text)) => {
                Number::parse(text.trim()).as_ref() == Some(number)
            }
            (Self::Text(text), Self::Bool(truth)) => text.eq_ignore_ascii_case(&truth.to_string()),
            _ => false,
        };
        if values.contains(self) {
            Truth::True
        } else if values.is_empty() || (values.iter().any(same_type) && !values.iter().any(spells))
        {
            Truth::False
        } else {
            Truth::Unknown
        }
    }
}

impl Condition {
    pub fn reads(&self, root: Root) -> bool {
        self.paths.iter().any(|path| path.root == root)
    }

    pub fn truth(&self, found: &[Found<'_>], over: Quantifier, facts: &mut dyn Facts) -> Truth {
        if let Test::Exists(wanted) = self.test {
            return exists(found, wanted, over);
        }
        let mut present = found.iter().filter(|found| is_present(found)).peekable();
        // An agent that has called nothing is known to have called nothing.
        if present.peek().is_none() && !self.reads(Root::Called) {
            return Truth::Unknown;
        }
        over.over(present.map(|found| match *found {
            Found::Fact(id) if self.reads(Root::Id) || self.reads(Root::Called) => {
                id::test(&self.test, id, over, facts)
            }
            Found::Fact(text) => self.test.on_text(text, over, facts),
            Found::Value(value) => self.test.on_value(value, over, facts),
            Found::Argument(value) => {
                let text = value.as_str().unwrap_or_default();
                let written = self.test.on_text(&text, over, facts);
                let parsed = path::inner(&text).map(|inner| self.test.on_inner(inner, over, facts));
                over.over(std::iter::once(written).chain(parsed))
            }
            _ => Truth::Unknown,
        }))
    }
}

pub(super) fn is_present(found: &Found<'_>) -> bool {
    !matches!(found, Found::Missing)
}

/// Never unknown: where servers would differ, it gives the answer that is stricter for the rule.
fn exists(found: &[Found<'_>], wanted: bool, over: Quantifier) -> Truth {
    let present = Quantifier::Any.over(found.iter().map(|found| match found {
        Found::Argument(text) if text.as_str().is_some_and(|text| text.trim() == "null") => {
            Truth::Unknown
        }
        Found::Value(_) | Found::Argument(_) | Found::Fact(_) => Truth::True,
        Found::Missing | Found::WrongType => Truth::False,
        Found::Unclear | Found::CaseVariant => Truth::Unknown,
    }));
    match present.negated_if(!wanted) {
        Truth::Unknown => over.decisive(),
        known => known,
    }
}

impl Test {
    fn on_value(&self, value: Json<'_>, over: Quantifier, facts: &mut dyn Facts) -> Truth {
        let among =
            |value, values| Literal::of(value).map_or(Truth::Unknown, |v| v.is_among(values));
        match (self, value.as_str()) {
            (_, Some(text)) => self.on_text(&text, over, facts),
            (Self::Among { values, negated }, _) => among(value, values).negated_if(*negated),
            (Self::Compare { .. }, _) => self.on_number(Number::of(value)),
            (Self::Contains(wanted), _) if value.kind() == Kind::Array => {
                let wanted = std::slice::from_ref(wanted);
                Quantifier::Any.over(value.items().map(|item| among(item, wanted)))
            }
            _ => Truth::Unknown,
        }
    }

    pub fn on_text(&self, text: &str, over: Quantifier, facts: &mut dyn Facts) -> Truth {
        match self {
            Self::Among { values, negated } => Literal::Text(text.into())
                .is_among(values)
                .negated_if(*negated),
            Self::Compare { .. } => self.on_number(Number::of_text(text)),
            Self::Regex(regex) => regex.is_match(text).into(),
            Self::Contains(Literal::Text(part)) => text.contains(part).into(),
            Self::Contains(_) => Truth::Unknown,
            Self::Exists(wanted) => (*wanted).into(),
            Self::Under(trees) => under::test(trees, text, over, facts),
            Self::HostIn(hosts) => host::test(hosts, text),
        }
    }

    fn on_number(&self, number: Option<Number>) -> Truth {
        match (self, number) {
            (
                Self::Compare {
                    bound,
                    side,
                    or_equal,
                },
                Some(number),
            ) => {
                let order = number.cmp(bound);
                (order == *side || (*or_equal && order.is_eq())).into()
            }
            _ => Truth::Unknown,
        }
    }

    /// The second reading of a string that holds JSON: the strings inside are values too.
    fn on_inner(&self, inner: Json<'_>, over: Quantifier, facts: &mut dyn Facts) -> Truth {
        match (self, inner.kind(), over) {
            (_, Kind::Null, _) => Truth::Unknown,
            (Self::Contains(_), Kind::Array, Quantifier::All) => self.on_value(inner, over, facts),
            (Self::Contains(_), _, Quantifier::All) => Truth::True,
            _ => self.on_strings(inner, MAX_INNER_DEPTH, over, facts),
        }
    }

    fn on_strings(
        &self,
        value: Json<'_>,
        depth: usize,
        over: Quantifier,
        facts: &mut dyn Facts,
    ) -> Truth {
        match value.as_str() {
            Some(text) => self.on_text(&text, over, facts),
            None if depth == 0 => Truth::Unknown,
            None => {
                let parts = value.items().chain(value.entries().map(|(_, part)| part));
                over.over(parts.map(|part| self.on_strings(part, depth - 1, over, facts)))
            }
        }
    }
}
