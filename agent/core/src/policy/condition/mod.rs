//! Conditions, which are true, false or unknown.

mod host;
mod id;
mod literal;
mod path;
mod pattern;
mod readings;
mod spelling;
mod under;

use std::cmp::Ordering;

pub(super) use host::Host;
pub(super) use literal::Literal;
pub use path::{Arguments, KeptArguments};
pub(super) use path::{Found, Path, Root};
pub(super) use pattern::Pattern;
pub use readings::Origins;
pub use spelling::composed;
pub(super) use under::Tree;

use super::number::Number;
use super::syntax::Place;
use crate::json::{Json, Kind};

/// How deep we look into a string that holds JSON.
const MAX_INNER_DEPTH: usize = 32;

const MISSING: &str = "the value is missing";
const WRONG_TYPE: &str = "the value is of the wrong type";
const UNCLEAR: &str = "the value is too large, is JSON within a string, or is not known";
const CASE_VARIANT: &str = "an argument's name differs only in case, and some servers ignore that";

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
    /// What the server starts from when a path is not absolute.
    fn origins(&mut self) -> Option<Origins> {
        None
    }
}

/// One condition being judged.
pub(super) struct Trial<'f> {
    pub over: Quantifier,
    pub facts: &'f mut dyn Facts,
    /// The values are a resource's URI.
    pub is_uri: bool,
    /// Values are compared as Intercept compares them.
    is_intercept: bool,
    /// Why a value was unknown. It never quotes the value, which a record may not keep.
    pub doubt: Option<&'static str>,
}

impl<'f> Trial<'f> {
    pub fn new(over: Quantifier, facts: &'f mut dyn Facts) -> Self {
        Self {
            over,
            facts,
            is_uri: false,
            is_intercept: false,
            doubt: None,
        }
    }

    fn unknown(&mut self, why: &'static str) -> Truth {
        self.doubt = Some(why);
        Truth::Unknown
    }

    /// What is excepted from the allowed is forbidden, and the other way round.
    fn except(&mut self, truth: Truth, is_excepted: impl FnOnce(&mut Self) -> Truth) -> Truth {
        if truth == Truth::False {
            return truth;
        }
        let over = self.over;
        self.over = over.opposite();
        let excepted = is_excepted(self);
        self.over = over;
        truth.min(excepted.negated_if(true))
    }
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

    fn opposite(self) -> Self {
        match self {
            Self::All => Self::Any,
            Self::Any => Self::All,
        }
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
    pub is_intercept: bool,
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
    Regex {
        pattern: Pattern,
        except: Option<Pattern>,
    },
    Contains(Literal),
    Exists(bool),
    Under {
        trees: Vec<Tree>,
        except: Vec<Tree>,
    },
    HostIn(Vec<Host>),
}

impl Condition {
    pub fn reads(&self, root: Root) -> bool {
        self.paths.iter().any(|path| path.root == root)
    }

    pub fn truth(&self, found: &[Found<'_>], trial: &mut Trial<'_>) -> Truth {
        let over = trial.over;
        trial.is_intercept = self.is_intercept;
        if let Test::Exists(wanted) = self.test {
            return exists(found, wanted, over);
        }
        // An agent that has called nothing is known to have called nothing.
        if !found.iter().any(Found::is_present) && !self.reads(Root::Called) {
            return trial.unknown(MISSING);
        }
        over.over(found.iter().map(|found| match *found {
            Found::Fact(id) if self.reads(Root::Id) || self.reads(Root::Called) => {
                id::test(&self.test, id, trial)
            }
            Found::Fact(text) => self.test.on_text(text, trial),
            Found::Value(value) => self.test.on_value(value, trial),
            Found::Argument(value) => {
                let text = value.as_str().unwrap_or_default();
                let written = self.test.on_text(&text, trial);
                let parsed = path::inner(&text).map(|inner| self.test.on_inner(inner, trial));
                over.over(std::iter::once(written).chain(parsed))
            }
            Found::CaseVariant if !self.optional => trial.unknown(CASE_VARIANT),
            Found::Missing | Found::CaseVariant => over.over([]),
            Found::WrongType => trial.unknown(WRONG_TYPE),
            Found::Unclear => trial.unknown(UNCLEAR),
        }))
    }
}

/// Never unknown: where servers would differ, it gives the answer that is stricter for the rule.
fn exists(found: &[Found<'_>], wanted: bool, over: Quantifier) -> Truth {
    if found.iter().any(|it| matches!(it, Found::CaseVariant)) {
        return over.decisive();
    }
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

fn among(value: Json<'_>, values: &[Literal], trial: &mut Trial<'_>) -> Truth {
    match Literal::of(value) {
        Some(literal) => literal.is_among(values, trial),
        None => trial.unknown(WRONG_TYPE),
    }
}

impl Test {
    fn on_value(&self, value: Json<'_>, trial: &mut Trial<'_>) -> Truth {
        match (self, value.as_str()) {
            (_, Some(text)) => self.on_text(&text, trial),
            (Self::Among { values, negated }, _) => {
                among(value, values, trial).negated_if(*negated)
            }
            (Self::Compare { .. }, _) => self.on_number(Number::of(value), trial),
            (Self::Contains(wanted), _) if value.kind() == Kind::Array => {
                let wanted = std::slice::from_ref(wanted);
                Quantifier::Any.over(value.items().map(|item| among(item, wanted, trial)))
            }
            _ => trial.unknown(WRONG_TYPE),
        }
    }

    fn on_text(&self, text: &str, trial: &mut Trial<'_>) -> Truth {
        match self {
            Self::Among { values, negated } => Literal::Text(text.into())
                .is_among(values, trial)
                .negated_if(*negated),
            Self::Compare { .. } if trial.is_intercept => trial.unknown(WRONG_TYPE),
            Self::Compare { .. } => self.on_number(Number::of_text(text), trial),
            Self::Regex { pattern, except } => {
                let found = pattern.search(text, trial);
                match except {
                    Some(except) => trial.except(found, |trial| except.search(text, trial)),
                    None => found,
                }
            }
            Self::Contains(Literal::Text(part)) => {
                let is_decomposed = composed(part) != part.as_str();
                spelling::search(text, is_decomposed, trial, |it| it.contains(part))
            }
            Self::Contains(_) => trial.unknown(WRONG_TYPE),
            Self::Exists(wanted) => (*wanted).into(),
            Self::Under { trees, except } => under::test(trees, except, text, trial),
            Self::HostIn(hosts) => host::test(hosts, text, trial),
        }
    }

    fn on_number(&self, number: Option<Number>, trial: &mut Trial<'_>) -> Truth {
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
            _ => trial.unknown("the value is not a plain decimal number"),
        }
    }

    /// The second reading of a string that holds JSON: the strings inside are values too.
    fn on_inner(&self, inner: Json<'_>, trial: &mut Trial<'_>) -> Truth {
        match (self, inner.kind(), trial.over) {
            (_, Kind::Null, _) => trial.unknown("some servers would take the text for null"),
            (Self::Contains(_), Kind::Array, Quantifier::All) => self.on_value(inner, trial),
            (Self::Contains(_), _, Quantifier::All) => Truth::True,
            _ => self.on_strings(inner, MAX_INNER_DEPTH, trial),
        }
    }

    fn on_strings(&self, value: Json<'_>, depth: usize, trial: &mut Trial<'_>) -> Truth {
        let over = trial.over;
        match value.as_str() {
            Some(text) => self.on_text(&text, trial),
            None if depth == 0 => trial.unknown(UNCLEAR),
            None => {
                let parts = value.items().chain(value.entries().map(|(_, part)| part));
                over.over(parts.map(|part| self.on_strings(part, depth - 1, trial)))
            }
        }
    }
}
