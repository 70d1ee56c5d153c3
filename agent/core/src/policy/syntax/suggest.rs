//! Advice for a word that is not known.

use crate::text;

/// Names the closest of the known words, or else all of them.
pub(in crate::policy) fn suggest<'a>(
    word: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> String {
    const MAX_LISTED: usize = 16;
    let word = text::clipped(word, 256).to_lowercase().replace('-', "_");
    let known: Vec<_> = known.into_iter().collect();
    let scored = known.iter().map(|other| (likeness(&word, other), other));
    let listed = &known[..known.len().min(MAX_LISTED)];
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, other)) if likeness >= 0.6 => format!("did you mean `{other}`?"),
        Some(_) => format!("use one of: {}", listed.join(", ")),
        None => "remove it".into(),
    }
}

/// From 0 to 1. A word that begins the other counts as close.
fn likeness(word: &str, other: &str) -> f64 {
    let other = other.to_lowercase().replace('-', "_");
    let begins = word.len() > 2 && (other.starts_with(word) || word.starts_with(&other));
    let edits = strsim::normalized_damerau_levenshtein(word, &other);
    edits.max(if begins { 0.6 } else { 0.0 })
}
