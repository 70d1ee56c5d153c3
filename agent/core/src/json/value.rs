//! A checked value, and the members inside it.

use std::borrow::Cow;
use std::fmt;

use super::scan::{is_blank, value_len};
use super::string::{self, is_case_variant};
use super::validate::{self, JsonError, MAX_DEPTH};

/// One valid JSON value, without the blanks around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(pub(super) &'a str);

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

    /// [`Self::get`] for each key, in one pass through the object.
    pub(crate) fn get_each<const N: usize>(self, keys: [&str; N]) -> [Option<Json<'a>>; N] {
        let mut found = [None; N];
        for (name, value) in self.entries() {
            if let Some(at) = keys.iter().position(|key| *key == name) {
                found[at] = Some(value);
            }
        }
        found
    }

    /// An object's members with their keys unescaped. Empty for any other value.
    pub fn entries(self) -> Entries<'a> {
        Entries(Items::after('{', self))
    }

    /// An array's elements. Empty for any other value.
    pub fn items(self) -> Items<'a> {
        Items::after('[', self)
    }

    /// A string, unescaped. A lone surrogate becomes U+FFFD.
    pub fn as_str(self) -> Option<Cow<'a, str>> {
        self.string_body().map(string::unescape)
    }

    /// A number's digits as written.
    pub fn as_number(self) -> Option<&'a str> {
        match self.kind() {
            Kind::Number => Some(self.0),
            _ => None,
        }
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.parse().ok()
    }

    /// Whether this object has another key that some server would take for `key`.
    pub fn has_case_variant(self, key: &str) -> bool {
        self.entries().any(|(name, _)| is_case_variant(&name, key))
    }

    pub(super) fn string_body(self) -> Option<&'a str> {
        self.0.strip_prefix('"')?.strip_suffix('"')
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Items<'a> {
    rest: &'a str,
}

impl<'a> Items<'a> {
    /// Empty unless the value starts with `opener`. An object gives its keys and values in turn.
    fn after(opener: char, value: Json<'a>) -> Self {
        Self {
            rest: value.0.strip_prefix(opener).unwrap_or_default(),
        }
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Json<'a>;

    fn next(&mut self) -> Option<Json<'a>> {
        let start = self
            .rest
            .bytes()
            .position(|byte| !is_blank(byte) && byte != b',' && byte != b':')?;
        let text = self.rest.get(start..)?;
        let (value, rest) = text.split_at_checked(value_len(text.as_bytes())?)?;
        self.rest = rest;
        Some(Json(value))
    }
}

#[derive(Clone, Debug)]
pub struct Entries<'a>(Items<'a>);

impl<'a> Iterator for Entries<'a> {
    type Item = (Cow<'a, str>, Json<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?.as_str()?, self.0.next()?))
    }
}
