//! JSON that is checked once and then read in place.
//!
//! A tree would cost memory for each element, round large numbers and reject lone surrogates.
//! A relay can afford none of those.

mod canonical;
mod members;
mod string;
#[cfg(test)]
mod tests;
mod validate;

use std::borrow::Cow;
use std::fmt;

pub use members::{Entries, Items};
pub(crate) use string::folded;
pub use string::{is_case_variant, quote};
pub use validate::{JsonError, MAX_DEPTH};

/// One valid JSON value, without the blanks around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

impl<'a> Json<'a> {
    /// Accepts exactly one RFC 8259 value with no repeated key, nested at most [`MAX_DEPTH`] deep.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, JsonError> {
        Self::parse_to_depth(bytes, MAX_DEPTH)
    }

    pub fn parse_to_depth(bytes: &'a [u8], max_depth: usize) -> Result<Self, JsonError> {
        validate::strict(bytes, max_depth).map(Self)
    }

    /// Also accepts what some peers do: repeated keys, control characters in strings, `NaN`,
    /// `Infinity` and any depth. Code that recurses over the result needs a bound of its own.
    pub fn parse_lenient(bytes: &'a [u8]) -> Result<Self, JsonError> {
        validate::lenient(bytes).map(Self)
    }

    /// The value as it was written.
    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::String,
            Some(b't' | b'f') => Kind::Bool,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// An object's member. Of repeated keys the last counts, as in JavaScript and Python.
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        self.entries()
            .filter(|(name, _)| name == key)
            .last()
            .map(|(_, value)| value)
    }

    /// An object's members with their keys unescaped. Empty for any other value.
    pub fn entries(self) -> Entries<'a> {
        Entries::of(self)
    }

    /// An array's elements. Empty for any other value.
    pub fn items(self) -> Items<'a> {
        Items::of(self)
    }

    /// A string, unescaped. A lone surrogate becomes U+FFFD.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        self.string_body().map(string::unescape)
    }

    /// A number's digits as written.
    pub fn as_number(self) -> Option<&'a str> {
        (self.kind() == Kind::Number).then_some(self.0)
    }

    pub fn as_bool(self) -> Option<bool> {
        (self.kind() == Kind::Bool).then_some(self.0 == "true")
    }

    /// Whether this object has another key that some server would take for `key`.
    pub fn has_case_variant(self, key: &str) -> bool {
        self.entries().any(|(name, _)| is_case_variant(&name, key))
    }

    /// Appends a form that ignores blanks, key order and the choice of escapes. Numbers keep
    /// their digits.
    pub fn canonical(self, out: &mut Vec<u8>) {
        canonical::write(self, MAX_DEPTH, out);
    }

    fn string_body(self) -> Option<&'a str> {
        self.0.strip_prefix('"')?.strip_suffix('"')
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub(crate) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}
