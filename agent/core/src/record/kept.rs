//! A JSON value from the wire, as a record may keep it: masked, bounded, with its digits intact.

use std::borrow::Cow;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer as _, Serialize};
use serde_json::value::RawValue;

use super::mask;
use crate::json::string_len;

const MAX_STRING_BYTES: usize = 2048;

/// Common JSON parsers stop at 128 levels, and the record adds two of its own.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Kept(Box<RawValue>);

impl PartialEq for Kept {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

impl Kept {
    /// The most that one record keeps of the values read, and again of all arguments.
    pub const MAX_BYTES: usize = 8192;

    /// `json` is valid JSON found under `name`. The flag is set if the result differs in meaning.
    pub fn masked(name: &str, json: &str, max_bytes: usize) -> (Self, bool) {
        Self::copy(name, json, max_bytes, MAX_STRING_BYTES)
    }

    /// The same with no string cut short, for someone who must read all of it.
    pub fn masked_whole(json: &str, max_bytes: usize) -> (Self, bool) {
        Self::copy("", json, max_bytes, max_bytes)
    }

    fn copy(name: &str, json: &str, max_bytes: usize, max_string_bytes: usize) -> (Self, bool) {
        let mut copy = MaskingCopier {
            max_string_bytes,
            rest: json,
            out: String::with_capacity(json.len().min(max_bytes)),
            altered: false,
        };
        let fits = copy.all(mask::is_secret_name(name), max_bytes).is_some();
        if fits && let Ok(raw) = RawValue::from_string(copy.out) {
            return (Self(raw), copy.altered);
        }
        let note = RawValue::from_string(format!("\"[{} bytes not kept]\"", json.len()));
        (Self(note.unwrap_or_default()), true)
    }

    pub fn json(&self) -> &str {
        self.0.get()
    }
}

/// Copies JSON token by token, without white space. `None` means too large, too deep or malformed.
struct MaskingCopier<'a> {
    rest: &'a str,
    max_string_bytes: usize,
    out: String,
    altered: bool,
}

impl<'a> MaskingCopier<'a> {
    fn all(&mut self, mut secret: bool, max_bytes: usize) -> Option<()> {
        let mut depth = 0usize;
        while let Some(token) = self.token() {
            if secret && token != ":" {
                secret = false;
                self.hide(token)?;
            } else if token.starts_with('"') {
                secret = self.string(token)?;
            } else {
                match token {
                    "{" | "[" => depth += 1,
                    "}" | "]" => depth = depth.checked_sub(1)?,
                    _ => {}
                }
                self.out
                    .push_str(token.get(..token.len().min(max_bytes + 1))?);
            }
            if self.out.len() > max_bytes || depth > MAX_DEPTH {
                return None;
            }
        }
        Some(())
    }

    fn token(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_ascii_start();
        let length = match text.bytes().next()? {
            b'"' => string_len(text.as_bytes())?,
            b'{' | b'}' | b'[' | b']' | b',' | b':' => 1,
            _ => text
                .find([',', '}', ']', ' ', '\t', '\r', '\n'])
                .unwrap_or(text.len()),
        };
        let (token, rest) = text.split_at_checked(length)?;
        self.rest = rest;
        Some(token)
    }

    /// Replaces the value that starts with `first`.
    fn hide(&mut self, first: &str) -> Option<()> {
        if matches!(first, "true" | "false" | "null" | "\"\"") {
            self.out.push_str(first);
            return Some(());
        }
        let mut depth = usize::from(matches!(first, "{" | "["));
        while depth > 0 {
            match self.token()? {
                "{" | "[" => depth += 1,
                "}" | "]" => depth -= 1,
                _ => {}
            }
        }
        self.out.extend(["\"", mask::MASK, "\""]);
        self.altered = true;
        Some(())
    }

    /// Copies a string, and tells whether it names a secret that comes next.
    fn string(&mut self, token: &str) -> Option<bool> {
        let inner = &token[1..token.len() - 1];
        let text = if inner.contains('\\') {
            let mut reader = serde_json::Deserializer::from_str(token);
            let (text, lossy) = reader.deserialize_bytes(LossyText).ok()?;
            self.altered |= lossy;
            Cow::Owned(text)
        } else {
            Cow::Borrowed(inner)
        };
        let shown = mask::bounded(&text, self.max_string_bytes);
        self.altered |= shown != text;
        self.out.push_str(&serde_json::to_string(&shown).ok()?);

        let next = self.rest.trim_ascii_start();
        if next.starts_with(':') {
            return Some(mask::is_secret_name(&shown));
        }
        // As in ["--password", "hunter2"].
        let is_flag = shown.starts_with("--") && !shown.contains(['=', ' ']);
        if is_flag && mask::is_secret_name(&shown) && self.out.contains('[') {
            let value = next.strip_prefix(',').unwrap_or("").trim_ascii_start();
            let after = string_len(value.as_bytes()).map(|end| value[end..].trim_ascii_start());
            if after.is_some_and(|after| !after.starts_with(':')) {
                self.out.push(',');
                self.rest = value;
                return Some(true);
            }
        }
        Some(false)
    }
}

/// Lone surrogates are ordinary on the wire, and many readers of the trail refuse them.
struct LossyText;

impl Visitor<'_> for LossyText {
    type Value = (String, bool);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        let text = String::from_utf8_lossy(bytes);
        let lossy = matches!(text, Cow::Owned(_));
        Ok((text.into_owned(), lossy))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn kept(name: &str, json: &str) -> (String, bool) {
        let (kept, altered) = Kept::masked(name, json, Kept::MAX_BYTES);
        (kept.json().to_owned(), altered)
    }

    #[test]
    fn digits_are_kept_and_white_space_is_not() {
        assert_eq!(
            kept("", "{ \"n\" : [9007199254740993123456, 12.50]\n}"),
            (r#"{"n":[9007199254740993123456,12.50]}"#.to_owned(), false)
        );
    }

    #[test]
    fn values_under_secret_names_are_masked_at_any_depth() {
        let json = r#"{"db":{"Pass\u0077ord":1234,"credentials":{"a":["}"]},"max_tokens":5}}"#;
        let masked = r#"{"db":{"Password":"[masked]","credentials":"[masked]","max_tokens":5}}"#;
        assert_eq!(kept("", json), (masked.to_owned(), true));
        assert_eq!(kept("args.api_key", "\"x\"").0, "\"[masked]\"");
    }

    #[test]
    fn the_word_after_a_secret_flag_is_masked() {
        assert_eq!(
            kept("", r#"["login", "--password", "hunter2", "-v"]"#).0,
            r#"["login","--password","[masked]","-v"]"#
        );
        let not_a_list = r#"[{"flag":"--password","next":1}]"#;
        assert_eq!(kept("", not_a_list).0, not_a_list);
    }

    #[test]
    fn escapes_do_not_hide_a_token() {
        let json = format!("\"\\u0067hp_{}\"", "a1".repeat(18));
        assert_eq!(kept("", &json).0, "\"[masked]\"");
    }

    #[test]
    fn a_lone_surrogate_is_replaced() {
        let (json, altered) = kept("", r#""a\ud83d""#);
        assert!(json.starts_with("\"a\u{fffd}") && altered);
    }

    #[test]
    fn what_is_too_large_or_deep_is_replaced_by_its_size() {
        let deep = format!("{}{}", "[".repeat(100), "]".repeat(100));
        assert_eq!(kept("", &deep), ("\"[200 bytes not kept]\"".into(), true));
        assert_eq!(kept("", &"1".repeat(9000)).0, "\"[9000 bytes not kept]\"");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn any_text_gives_bounded_json(text in r#"[\[\]{}",:\\ a1é]{0,40}"#) {
            let (json, _) = kept("", &text);
            prop_assert!(serde_json::from_str::<&RawValue>(&json).is_ok());
        }

        #[test]
        fn an_unaltered_string_reads_back_the_same(text in ".{0,60}") {
            let (json, altered) = kept("", &serde_json::to_string(&text).unwrap());
            prop_assert_eq!(serde_json::from_str::<String>(&json).unwrap() != text, altered);
        }
    }
}
