//! Walks the members of text that is known to be valid.

use std::borrow::Cow;

use super::{Json, is_blank};

#[derive(Clone, Debug)]
pub struct Items<'a> {
    rest: &'a str,
}

impl<'a> Items<'a> {
    pub(super) fn of(array: Json<'a>) -> Self {
        Self::after('[', array)
    }

    /// An object's keys and values in turn.
    fn of_object(object: Json<'a>) -> Self {
        Self::after('{', object)
    }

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

impl<'a> Entries<'a> {
    pub(super) fn of(object: Json<'a>) -> Self {
        Self(Items::of_object(object))
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = (Cow<'a, str>, Json<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        Some((self.0.next()?.as_str()?, self.0.next()?))
    }
}

/// `None` at the end of the enclosing array or object.
pub(super) fn value_len(text: &[u8]) -> Option<usize> {
    match text.first()? {
        b']' | b'}' => None,
        b'"' => string_end(text, 0),
        b'[' | b'{' => container_len(text),
        _ => text
            .iter()
            .position(|&byte| is_blank(byte) || matches!(byte, b',' | b']' | b'}')),
    }
}

/// The offset just past the string that opens at `start`.
pub(super) fn string_end(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        at += super::string::plain_run(text.get(at..)?);
        match text.get(at)? {
            b'"' => return Some(at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

fn container_len(text: &[u8]) -> Option<usize> {
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        match text.get(at)? {
            b'"' => {
                at = string_end(text, at)?;
                continue;
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return Some(at + 1),
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}
