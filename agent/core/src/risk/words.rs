//! Cuts names and prose into lower-case words.

use crate::text::clipped;

/// A server chooses these sizes, and a tool's purpose is stated early.
const MAX_NAME_BYTES: usize = 256;
const MAX_PROSE_BYTES: usize = 2000;

/// Splits `snake_case`, `kebab-case`, `dotted.names`, `camelCase` and `HTTPRequest` alike.
pub(crate) fn of_name(name: &str) -> Vec<String> {
    let characters: Vec<char> = clipped(name, MAX_NAME_BYTES).chars().collect();
    let mut words = vec![String::new()];
    for (index, &character) in characters.iter().enumerate() {
        let after_lower = index > 0 && characters[index - 1].is_lowercase();
        let before_lower = characters
            .get(index + 1)
            .is_some_and(|next| next.is_lowercase());
        if !character.is_alphabetic() || (character.is_uppercase() && (after_lower || before_lower))
        {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| character.is_alphabetic()) {
            word.extend(character.to_lowercase());
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// The sentences of a description, each as words. A comma or slash is kept as the word `,`.
pub(crate) fn of_prose(prose: &str) -> Vec<Vec<String>> {
    let prose = clipped(prose, MAX_PROSE_BYTES)
        .to_lowercase()
        .replace([',', '/'], " , ");
    [". ", "! ", "; ", ": ", " - ", " — "]
        .iter()
        .fold(prose, |prose, stop| prose.replace(stop, "\n"))
        .lines()
        .map(|sentence| {
            sentence
                .split(|character: char| {
                    !character.is_alphanumeric() && !matches!(character, ',' | '_')
                })
                .filter(|word| !word.is_empty())
                .map(str::to_owned)
                .collect::<Vec<_>>()
        })
        .filter(|sentence| !sentence.is_empty())
        .collect()
}

/// `word` itself, then what it would be without a plural or third-person ending.
pub(crate) fn stems(word: &str) -> impl Iterator<Item = String> {
    [("", ""), ("s", ""), ("es", ""), ("ies", "y")]
        .into_iter()
        .filter_map(move |(ending, base)| {
            word.strip_suffix(ending)
                .map(|stem| format!("{stem}{base}"))
        })
}
