//! The values that `eq`, `in` and `contains` compare.

use std::mem::discriminant;

use super::context::WRONG_TYPE;
use super::{Context, Truth, spelling};
use crate::json::{Json, Kind};
use crate::policy::number::Number;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::policy) enum Literal {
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

    /// Unknown for a value of a type that no literal has, or one that spells a literal in another
    /// way: servers convert.
    pub(super) fn is_among(&self, values: &[Self], context: &mut Context<'_>) -> Truth {
        if values.contains(self) {
            return Truth::True;
        }
        if context.is_intercept && values.iter().any(|other| self.prints_as(other)) {
            return Truth::True;
        }
        let is_comparable = context.is_intercept
            || values.is_empty()
            || values
                .iter()
                .any(|it| discriminant(it) == discriminant(self));
        if !is_comparable || values.iter().any(|other| self.converts_to(other)) {
            context.unknown(WRONG_TYPE)
        } else if self.normalises_to_any(values, context.is_uri) {
            context.unknown(spelling::RESPELT)
        } else {
            Truth::False
        }
    }

    /// Intercept compares values of different types by how they print.
    fn prints_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(text), Self::Number(number)) | (Self::Number(number), Self::Text(text)) => {
                let is_shortest = text.parse::<f64>().is_ok_and(|it| it.to_string() == *text);
                is_shortest && Number::parse(text).as_ref() == Some(number)
            }
            (Self::Text(text), Self::Bool(truth)) | (Self::Bool(truth), Self::Text(text)) => {
                *text == truth.to_string()
            }
            _ => false,
        }
    }

    fn converts_to(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Text(text), Self::Number(number)) | (Self::Number(number), Self::Text(text)) => {
                Number::parse(text.trim()).as_ref() == Some(number)
            }
            (Self::Text(text), Self::Bool(truth)) => text.eq_ignore_ascii_case(&truth.to_string()),
            _ => false,
        }
    }

    fn normalises_to_any(&self, values: &[Self], is_uri: bool) -> bool {
        let Self::Text(text) = self else {
            return false;
        };
        let mut others = values.iter().filter_map(|other| match other {
            Self::Text(other) => Some(other),
            _ => None,
        });
        match spelling::canonical_url(text, is_uri) {
            Some(url) => {
                others.any(|it| spelling::canonical_url(it, is_uri).as_ref() == Some(&url))
            }
            None => {
                let text = spelling::composed(text);
                others.any(|it| spelling::composed(it) == text)
            }
        }
    }
}
