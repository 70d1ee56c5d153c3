//! Characters that a model reads and a person does not see.

use super::suspicion::{Sign, Suspicion};

const BLACK_FLAG: char = '\u{1f3f4}';
const FIRST_TAG: u32 = 0xe0000;
const KEYCAP: char = '\u{20e3}';
const EMOJI_STYLE: char = '\u{fe0f}';
const CONTEXT_CHARACTERS: usize = 30;

pub(super) fn check(text: &str) -> Option<Suspicion> {
    if text.is_ascii() && !text.contains('\x1b') {
        return None;
    }
    let characters: Vec<char> = text.chars().collect();
    let is_right_to_left = characters
        .iter()
        .any(|it| ('\u{590}'..='\u{8ff}').contains(it));
    let mut at = 0;
    for run in characters.chunk_by(|&one, &other| is_invisible(one) && is_invisible(other)) {
        let before = characters[..at].last().copied().unwrap_or(' ');
        let after = characters.get(at + run.len()).copied().unwrap_or(' ');
        if starts_terminal_escape(&characters[at..]) {
            return Some(Suspicion::new(
                Sign::TerminalEscape,
                &quote(&characters, at),
            ));
        }
        if is_invisible(run[0]) && !is_honest(before, run, after, is_right_to_left) {
            return Some(Suspicion::new(Sign::InvisibleText, &quote(&characters, at)));
        }
        at += run.len();
    }
    None
}

/// A schema's `pattern` may name the escape character itself.
fn starts_terminal_escape(text: &[char]) -> bool {
    matches!(
        text,
        ['\x1b', '[' | 'P' | 'c', ..] | ['\x1b', ']', '0'..='9', ..] | ['\u{9b}', '0'..='9', ..]
    )
}

pub(super) fn is_invisible(character: char) -> bool {
    matches!(character,
        '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{feff}'
        | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
        | '\u{fe00}'..='\u{fe0f}' | '\u{e0000}'..='\u{e01ef}')
}

/// Scripts and emoji need one or two of them, beside their own characters.
fn is_honest(before: char, run: &[char], after: char, is_right_to_left: bool) -> bool {
    match run {
        [region @ .., '\u{e007f}'] if before == BLACK_FLAG => region.len() <= 6,
        _ if run
            .iter()
            .any(|&it| tagged(it).is_some() || matches!(it, '\u{202d}' | '\u{202e}')) =>
        {
            false
        }
        ['\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202c}' | '\u{2066}'..='\u{2069}'] => {
            is_right_to_left
        }
        [EMOJI_STYLE] => !before.is_ascii() || after == KEYCAP,
        [_] | [EMOJI_STYLE, '\u{200d}'] => !before.is_ascii(),
        _ => false,
    }
}

/// The letter that a tag character stands for.
pub(super) fn tagged(character: char) -> Option<char> {
    let letter = u32::from(character).checked_sub(FIRST_TAG)?;
    char::from_u32(letter).filter(char::is_ascii)
}

/// The place and its surroundings, with what the tag characters spell.
fn quote(characters: &[char], at: usize) -> String {
    let mut quote = String::new();
    let shown = characters[at.saturating_sub(CONTEXT_CHARACTERS)..].iter();
    let mut was_tag = false;
    for &character in shown.take(4 * CONTEXT_CHARACTERS) {
        match tagged(character) {
            Some(letter) if was_tag => quote.push(letter),
            Some(letter) => quote += &format!("<hidden>{letter}"),
            None if is_invisible(character) => {
                quote += &format!("<U+{:04X}>", u32::from(character))
            }
            None => quote.push(character),
        }
        was_tag = tagged(character).is_some();
    }
    quote
}
