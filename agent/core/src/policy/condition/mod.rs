//! Conditions, which are true, false or unknown.

mod context;
mod facts;
mod host;
mod literal;
mod mount;
mod path;
mod pattern;
mod readings;
mod spelling;
mod trees;
mod truth;
mod under;

use std::cmp::Ordering;

pub(super) use context::Context;
pub(super) use facts::NoFacts;
pub use facts::{Facts, Origins, Tops};
pub(super) use host::HostPattern;
pub(super) use literal::Literal;
pub use mount::Mount;
pub use path::{Arguments, KeptArguments};
pub(super) use path::{Path, PathRoot, Selected};
pub(super) use pattern::{Pattern, invalid_regex};
use spelling::composed;
pub(super) use trees::{Base, Tree, Trees, split_base};
pub(super) use truth::{Quantifier, Truth};

use super::number::Number;
use super::syntax::LineColumn;
use crate::json::{Json, Kind};
use crate::naming;
use context::WRONG_TYPE;

/// A tool's name may be full of slashes, and no server's name has this many.
const MAX_SLASHES: usize = 32;

/// How deep we look into a string that holds JSON.
const MAX_INNER_DEPTH: usize = 32;

const MISSING: &str = "the value is missing";
const UNCLEAR: &str = "the value is too large, is JSON within a string, or is not known";
const CASE_VARIANT: &str = "an argument's name differs only in case, and some servers ignore that";

#[derive(Debug)]
pub(super) struct Condition {
    pub paths: Vec<Path>,
    pub test: Test,
    pub optional: bool,
    pub is_intercept: bool,
    /// As people read it, such as `args.amount lte 500`.
    pub text: String,
    pub at: LineColumn,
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
        trees: Trees,
        except: Trees,
    },
    HostIn(Vec<HostPattern>),
}

impl Condition {
    pub fn reads(&self, root: PathRoot) -> bool {
        self.paths.iter().any(|path| path.root == root)
    }

    pub fn reads_history(&self) -> bool {
        self.reads(PathRoot::Called) || self.reads(PathRoot::Secrets)
    }

    pub fn truth(&self, found: &[Selected<'_>], context: &mut Context<'_>) -> Truth {
        let over = context.over;
        context.is_intercept = self.is_intercept;
        if let Test::Exists(wanted) = self.test {
            return exists(found, wanted, over);
        }
        // An agent that has called nothing is known to have called nothing.
        if !found.iter().any(Selected::is_present) && !self.reads_history() {
            return context.unknown(MISSING);
        }
        over.over(found.iter().map(|found| match *found {
            Selected::Fact(id) if self.reads(PathRoot::Id) || self.reads(PathRoot::Called) => {
                self.test.on_tool_id(id, context)
            }
            Selected::Fact(text) => self.test.on_text(text, context),
            Selected::Value(value) => self.test.on_value(value, context),
            Selected::Argument(value) => {
                let text = value.as_str().unwrap_or_default();
                let written = self.test.on_text(&text, context);
                let parsed = path::inner(&text).map(|inner| self.test.on_inner(inner, context));
                over.over(std::iter::once(written).chain(parsed))
            }
            Selected::CaseVariant if !self.optional => context.unknown(CASE_VARIANT),
            Selected::Missing | Selected::CaseVariant => over.over([]),
            Selected::WrongType => context.unknown(WRONG_TYPE),
            Selected::Unclear => context.unknown(UNCLEAR),
        }))
    }
}

/// Never unknown: where servers would differ, it gives the answer that is stricter for the rule.
fn exists(found: &[Selected<'_>], wanted: bool, over: Quantifier) -> Truth {
    if found.iter().any(|it| matches!(it, Selected::CaseVariant)) {
        return over.decisive();
    }
    let present = Quantifier::Any.over(found.iter().map(|found| match found {
        Selected::Argument(text) if text.as_str().is_some_and(|text| text.trim() == "null") => {
            Truth::Unknown
        }
        Selected::Value(_) | Selected::Argument(_) | Selected::Fact(_) => Truth::True,
        Selected::Missing | Selected::WrongType => Truth::False,
        Selected::Unclear | Selected::CaseVariant => Truth::Unknown,
    }));
    match present.negated_if(!wanted) {
        Truth::Unknown => over.decisive(),
        known => known,
    }
}

fn among(value: Json<'_>, values: &[Literal], context: &mut Context<'_>) -> Truth {
    match Literal::of(value) {
        Some(literal) => literal.is_among(values, context),
        None => context.unknown(WRONG_TYPE),
    }
}

impl Test {
    fn on_value(&self, value: Json<'_>, context: &mut Context<'_>) -> Truth {
        match (self, value.as_str()) {
            (_, Some(text)) => self.on_text(&text, context),
            (Self::Among { values, negated }, _) => {
                among(value, values, context).negated_if(*negated)
            }
            (Self::Compare { .. }, _) => self.on_number(Number::of(value), context),
            (Self::Contains(wanted), _) if value.kind() == Kind::Array => {
                let wanted = std::slice::from_ref(wanted);
                Quantifier::Any.over(value.items().map(|item| among(item, wanted, context)))
            }
            _ => context.unknown(WRONG_TYPE),
        }
    }

    fn on_text(&self, text: &str, context: &mut Context<'_>) -> Truth {
        match self {
            Self::Among { values, negated } => Literal::Text(text.into())
                .is_among(values, context)
                .negated_if(*negated),
            Self::Compare { .. } if context.is_intercept => context.unknown(WRONG_TYPE),
            Self::Compare { .. } => self.on_number(Number::of_text(text), context),
            Self::Regex { pattern, except } => {
                let found = pattern.search(text, context);
                match except {
                    Some(except) => context.except(found, |context| except.search(text, context)),
                    None => found,
                }
            }
            Self::Contains(Literal::Text(part)) => {
                let is_decomposed = composed(part) != part.as_str();
                spelling::search(text, is_decomposed, context, |it| it.contains(part))
            }
            Self::Contains(_) => context.unknown(WRONG_TYPE),
            Self::Exists(wanted) => (*wanted).into(),
            Self::Under { trees, except } => under::test(trees, except, text, context),
            Self::HostIn(hosts) => host::test(hosts, text, context),
        }
    }

    /// Tests an id, `<server>/<tool>`, under each name that its server has had.
    fn on_tool_id(&self, id: &str, context: &mut Context<'_>) -> Truth {
        let mut ids = vec![id.to_owned()];
        for (at, _) in id.match_indices('/').take(MAX_SLASHES) {
            let (server, tool) = id.split_at(at);
            let others = context.facts.former_names(server);
            for name in others.into_iter().chain(naming::spellings(server)) {
                ids.push(format!("{name}{tool}"));
            }
        }
        // An id is in a list if any of its spellings is.
        let across = match self {
            Self::Among { negated: true, .. } => Quantifier::All,
            _ => Quantifier::Any,
        };
        across.over(ids.iter().map(|id| self.on_text(id, context)))
    }

    fn on_number(&self, number: Option<Number>, context: &mut Context<'_>) -> Truth {
        if let Self::Compare {
            bound,
            side,
            or_equal,
        } = self
            && let Some(number) = number
        {
            let order = number.cmp(bound);
            return (order == *side || (*or_equal && order.is_eq())).into();
        }
        context.unknown("the value is not a plain decimal number")
    }

    /// The second reading of a string that holds JSON: the strings inside are values too.
    fn on_inner(&self, inner: Json<'_>, context: &mut Context<'_>) -> Truth {
        match (self, inner.kind(), context.over) {
            (_, Kind::Null, _) => context.unknown("some servers would take the text for null"),
            (Self::Contains(_), Kind::Array, Quantifier::All) => self.on_value(inner, context),
            (Self::Contains(_), _, Quantifier::All) => Truth::True,
            _ => self.on_strings(inner, MAX_INNER_DEPTH, context),
        }
    }

    fn on_strings(&self, value: Json<'_>, depth: usize, context: &mut Context<'_>) -> Truth {
        let over = context.over;
        match value.as_str() {
            Some(text) => self.on_text(&text, context),
            None if depth == 0 => context.unknown(UNCLEAR),
            None => {
                let parts = value.items().chain(value.entries().map(|(_, part)| part));
                over.over(parts.map(|part| self.on_strings(part, depth - 1, context)))
            }
        }
    }
}
