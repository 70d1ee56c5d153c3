//! Cuts names and prose into lower-case words, and looks them up in lists.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::text::clipped;

/// A server chooses these sizes, and a tool's purpose is stated early.
const MAX_NAME_BYTES: usize = 256;
const MAX_PROSE_BYTES: usize = 2000;

/// Words that are separated by blanks in the source, and indexed on first use.
pub(super) struct WordList {
    text: &'static str,
    by_form: OnceLock<HashMap<String, &'static str>>,
}

impl WordList {
    pub const fn new(text: &'static str) -> Self {
        Self {
            text,
            by_form: OnceLock::new(),
        }
    }

    /// The entry of which `word` is the singular or the plural.
    pub fn get(&self, word: &str) -> Option<&'static str> {
        let by_form = self.by_form.get_or_init(|| {
            let entries = self.text.split_whitespace();
            entries
                .flat_map(|entry| [(with_s(entry), entry), (entry.to_owned(), entry)])
                .collect()
        });
        by_form.get(word).copied()
    }

    pub fn has(&self, word: &str) -> bool {
        self.get(word).is_some()
    }

    /// The entry for the first of `words` that has one.
    pub fn find(&self, words: &[&str]) -> Option<&'static str> {
        words.iter().find_map(|word| self.get(word))
    }

    pub fn has_any(&self, words: &[&str]) -> bool {
        self.find(words).is_some()
    }

    /// The entry for the last of `words`, which in English is the one that the others describe.
    pub fn last(&self, words: &[&str]) -> Option<&'static str> {
        self.get(words.last()?)
    }
}

/// The plural of a noun, or the third person of a verb.
pub(super) fn with_s(word: &str) -> String {
    if let Some(stem) = word.strip_suffix('y')
        && !stem.ends_with(['a', 'e', 'o', 'u'])
    {
        format!("{stem}ies")
    } else if word.ends_with(['s', 'x']) || word.ends_with("ch") || word.ends_with("sh") {
        format!("{word}es")
    } else {
        format!("{word}s")
    }
}

/// Turns `snake_case`, `kebab-case`, `dotted.names`, `camelCase` and `HTTPRequest` alike into
/// words with blanks between.
pub(super) fn spaced_name(name: &str) -> String {
    let name = clipped(name, MAX_NAME_BYTES);
    let mut spaced = String::with_capacity(name.len() + 8);
    let mut after_lower = false;
    for (at, character) in name.char_indices() {
        if character.is_uppercase() {
            let rest = &name[at + character.len_utf8()..];
            let lower = rest.split(|it: char| !it.is_lowercase()).next();
            // `URLs` is one word.
            if after_lower || !matches!(lower, Some("" | "s")) {
                spaced.push(' ');
            }
        }
        if character.is_alphabetic() {
            spaced.extend(character.to_lowercase());
        } else {
            spaced.push(' ');
        }
        after_lower = character.is_lowercase();
    }
    spaced
}

/// Turns prose into one sentence a line, with blanks between words. A comma, a slash or an opening
/// bracket is kept as the word `,`.
pub(super) fn spaced_prose(prose: &str) -> String {
    let prose = clipped(prose, MAX_PROSE_BYTES);
    let mut spaced = String::with_capacity(prose.len() + 32);
    for (at, character) in prose.char_indices() {
        let before_blank = prose[at + character.len_utf8()..].starts_with(' ');
        match character {
            'a'..='z' | '_' | '\n' | ' ' => spaced.push(character),
            ',' | '/' | '(' | '|' => spaced.push_str(" , "),
            '.' | '!' | ';' | ':' | '-' | '—' | ']' if before_blank => spaced.push('\n'),
            _ if character.is_alphanumeric() => spaced.extend(character.to_lowercase()),
            _ => spaced.push(' '),
        }
    }
    spaced
}

pub(super) fn split(spaced: &str) -> Vec<&str> {
    spaced.split_ascii_whitespace().collect()
}

pub(super) fn sentences(spaced: &str) -> Vec<Vec<&str>> {
    let sentences = spaced.lines().map(split);
    sentences.filter(|words| !words.is_empty()).collect()
}
