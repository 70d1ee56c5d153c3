//! Finds secrets by their formats, in JSON as it is written or in plain text.
//!
//! No match splits an escape or holds a string's closing quote, so JSON stays JSON when one is replaced.

mod escapes;
mod formats;
#[cfg(test)]
pub(crate) mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use memchr::memmem;
use regex::bytes::{Regex, RegexBuilder};

use self::escapes::Unescaped;
pub(crate) use self::escapes::trailing_backslashes;
pub(crate) use self::formats::MAX_SECRET_BYTES;
use self::formats::{FORMATS, is_base64};

/// How much of the text before a secret has a bearing on it.
pub(crate) const CONTEXT_BYTES: usize = 128;

/// It fits in a URL, a shell word and a string of any language.
const PLACEHOLDER: &str = "MCPFENCE-REDACTED-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Secret {
    pub range: Range<usize>,
    pub kind: Cow<'static, str>,
}

/// A format that a policy file adds.
#[derive(Debug)]
pub(crate) struct OwnFormat {
    pub kind: String,
    pub regex: Regex,
}

/// Each start of each format, with the format's position.
static STARTS: LazyLock<Option<(AhoCorasick, Vec<usize>)>> = LazyLock::new(|| {
    let numbered = FORMATS.iter().enumerate();
    let (starts, owners): (Vec<&str>, _) = numbered
        .flat_map(|(at, format)| format.starts.iter().map(move |start| (*start, at)))
        .unzip();
    let mut builder = AhoCorasick::builder();
    let searcher = builder.match_kind(MatchKind::LeftmostFirst).build(starts);
    Some((searcher.ok()?, owners))
});

/// Each is compiled when its start is first seen.
static SHAPES: [OnceLock<Option<Regex>>; FORMATS.len()] = [const { OnceLock::new() }; _];

/// The regexes of the known formats, each with at most one group.
pub(crate) fn shapes() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|format| format.shape)
}

/// The secrets of the known formats, in order.
pub fn find(written: &[u8]) -> Vec<Secret> {
    let Some((starts, owners)) = &*STARTS else {
        return Vec::new();
    };
    let unescaped = Unescaped::of(written);
    let text = &*unescaped.text;
    let mut secrets = Vec::new();
    // No format reads the same bytes twice, or a long word that is full of starts would take long.
    let mut read_to = [0; FORMATS.len()];
    let mut found_to = 0;
    for start in starts.find_iter(text) {
        let format = owners[start.pattern()];
        let at = start.start();
        if at < read_to[format].max(found_to) {
            continue;
        }
        match secret_at(text, at, format) {
            Ok(range) => {
                found_to = range.end;
                secrets.push(Secret {
                    range: unescaped.written_at(range.start)..unescaped.written_at(range.end),
                    kind: FORMATS[format].kind.into(),
                });
            }
            Err(end) => read_to[format] = end,
        }
    }
    secrets
}

/// The error says where the next secret of this format could start.
fn secret_at(text: &[u8], at: usize, position: usize) -> Result<Range<usize>, usize> {
    let format = &FORMATS[position];
    let shape = SHAPES[position].get_or_init(|| {
        let anchored = format!("^(?:{})", format.shape);
        RegexBuilder::new(&anchored).unicode(false).build().ok()
    });
    let shape = shape.as_ref().ok_or(at)?;
    let has_group = shape.captures_len() > 1;
    if !has_group && !escapes::is_boundary(&text[at.saturating_sub(CONTEXT_BYTES)..at]) {
        return Err(at);
    }
    let rest = &text[at..text.len().min(at + MAX_SECRET_BYTES)];
    let Some(whole) = shape.find(rest) else {
        let word = rest
            .iter()
            .take_while(|&&it| it.is_ascii_alphanumeric() || b"_-".contains(&it));
        return Err(at + word.count());
    };
    let mut secret = whole;
    if has_group && let Some(group) = shape.captures(rest).and_then(|groups| groups.get(1)) {
        secret = group;
    }
    let range = at + secret.start()..at + secret.end();
    let is_secret = format.lengths.contains(&secret.len())
        && !text.get(range.end).is_some_and(u8::is_ascii_alphanumeric)
        && trailing_backslashes(&text[..range.start]).is_multiple_of(2)
        && (format.check)(secret.as_bytes())
        && !is_in_encoded_data(text, &range);
    if is_secret { Ok(range) } else { Err(range.end) }
}

/// The secrets of a file's own formats. Each ends at the first quote, backslash or line's end.
pub(crate) fn find_own(formats: &[OwnFormat], written: &[u8]) -> Vec<Secret> {
    let mut secrets = Vec::new();
    if formats.is_empty() {
        return secrets;
    }
    let unescaped = Unescaped::of(written);
    let text = escapes::blanked(&unescaped.text);
    for format in formats {
        for found in format.regex.find_iter(&text) {
            let start = found.end() - found.as_bytes().trim_ascii_start().len();
            let line = text[start..found.end()].split(|&byte| byte == b'\n').next();
            let range = start..start + line.map_or(0, <[u8]>::len);
            let splits_character = [range.start, range.end]
                .iter()
                .any(|&at| matches!(text.get(at), Some(0x80..=0xbf)));
            if !range.is_empty() && !splits_character && !is_in_encoded_data(&text, &range) {
                secrets.push(Secret {
                    range: unescaped.written_at(range.start)..unescaped.written_at(range.end),
                    kind: format.kind.clone().into(),
                });
            }
        }
    }
    secrets
}

/// Whether it is only a part of a long run of base 64, such as an image.
fn is_in_encoded_data(text: &[u8], range: &Range<usize>) -> bool {
    let before = text[..range.start].iter().rev().take(CONTEXT_BYTES);
    let after = text[range.end..].iter().take(CONTEXT_BYTES);
    let around = before.take_while(|&&byte| is_base64(byte)).count()
        + after.take_while(|&&byte| is_base64(byte)).count();
    around >= CONTEXT_BYTES && text[range.clone()].iter().all(|&byte| is_base64(byte))
}

pub(crate) fn placeholder(kind: &str) -> String {
    [PLACEHOLDER, kind].concat()
}

pub(crate) fn has_placeholder(written: &[u8]) -> bool {
    let text = Unescaped::of(written).text;
    memmem::find_iter(&text, PLACEHOLDER).any(|at| {
        let kind = text.get(at + PLACEHOLDER.len());
        kind.is_some_and(u8::is_ascii_alphanumeric)
    })
}
