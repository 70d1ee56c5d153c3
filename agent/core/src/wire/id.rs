//! Request ids: echoed as written, compared by value.

use serde::{Deserialize, Serialize};

use crate::json::{Json, Kind};

/// An id that a reply can be paired with: a number or a string, of bounded length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id<'a>(Json<'a>);

/// Equal for the spellings in which a server may echo one id, such as `1.0` and `1`. A number
/// never equals a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IdKey {
    Integer(i64),
    Digest([u8; 16]),
}

impl<'a> Id<'a> {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(value: Json<'a>) -> Option<Self> {
        let usable = match value.kind() {
            Kind::String => true,
            // Lenient parsing also lets NaN and Infinity by.
            Kind::Number => value.raw().ends_with(|last: char| last.is_ascii_digit()),
            _ => false,
        };
        (usable && value.raw().len() <= Self::MAX_BYTES).then_some(Self(value))
    }

    pub fn raw(self) -> &'a str {
        self.0.raw()
    }

    pub fn key(self) -> IdKey {
        if let Some(text) = self.0.as_str() {
            return IdKey::Digest(digest(&["string", &text]));
        }
        if let Ok(integer) = self.raw().parse() {
            return IdKey::Integer(integer);
        }
        const EXACT_UP_TO: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
        match self.raw().parse::<f64>() {
            Ok(number) if number.abs() >= EXACT_UP_TO => IdKey::Digest(digest(&[self.raw()])),
            Ok(number) if number.fract() == 0.0 => IdKey::Integer(number as i64),
            Ok(number) => IdKey::Digest(digest(&[&number.to_string()])),
            Err(_) => IdKey::Digest(digest(&[self.raw()])),
        }
    }
}

/// Stands in for text of any size in a table.
pub(super) fn digest(parts: &[&str]) -> [u8; 16] {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part.as_bytes());
    }
    let mut short = [0; 16];
    hasher.finalize_xof().fill(&mut short);
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(text: &str) -> Option<IdKey> {
        Id::new(Json::parse_lenient(text.as_bytes()).unwrap()).map(Id::key)
    }

    #[test]
    fn spellings_of_one_value_are_one_id() {
        for (a, b) in [
            ("1", "1.0"),
            ("100", "1e2"),
            ("0", "-0"),
            ("1.5", "1.50"),
            (r#""é""#, r#""\u00e9""#),
        ] {
            assert_eq!(key(a).unwrap(), key(b).unwrap(), "{a}");
        }
    }

    #[test]
    fn different_values_are_kept_apart() {
        for (a, b) in [
            ("1", r#""1""#),
            ("1.5", r#""1.5""#),
            ("9007199254740993", "9007199254740992"),
            ("99999999999999999999", "99999999999999999998"),
        ] {
            assert_ne!(key(a).unwrap(), key(b).unwrap(), "{a}");
        }
    }

    #[test]
    fn only_short_strings_and_numbers_are_ids() {
        let long = format!("\"{}\"", "x".repeat(Id::MAX_BYTES));
        for text in ["null", "true", "[1]", "{}", "NaN", &long] {
            assert_eq!(key(text), None, "{text}");
        }
    }
}
