//! `regex`, compiled to a size that does not grow with Unicode.
//!
//! `\w` has some 800 ranges and `\w{1,64}` copies them 64 times, which takes megabytes. But a
//! pattern tells only a few kinds of character apart. So each kind gets one stand-in, the pattern
//! is compiled for the stand-ins alone, and a text is rewritten to them before it is searched.

use std::collections::{BTreeSet, HashMap};

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

use super::{Context, Truth, spelling};
use crate::policy::syntax::Mistake;

/// Smaller classes are cheap as they are.
const MAX_PLAIN_RANGES: usize = 16;
/// Sorting characters into kinds takes time for each class and letter of the pattern.
const MAX_CLASSES: usize = 256;

#[derive(Debug)]
pub(in crate::policy) struct Pattern {
    regex: Regex,
    /// The start of each run of characters past ASCII, with its stand-in. Empty if none is needed.
    runs: Vec<(char, char)>,
    /// It has accents as characters of their own, as names from a Mac do.
    is_decomposed: bool,
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Mistake> {
        let mut hir = regex_syntax::parse(text).map_err(invalid_regex)?;
        let runs = runs(&hir);
        if !runs.is_empty() {
            let stand_ins = runs.iter().map(|&(_, it)| ClassUnicodeRange::new(it, it));
            let ascii = ClassUnicodeRange::new('\0', '\x7f');
            hir = narrowed(&hir, &ClassUnicode::new(stand_ins.chain([ascii])));
        }
        // One-pass tables are large, and serve only to find groups.
        let regex = Regex::builder()
            .configure(Regex::config().onepass(false))
            .build_from_hir(&hir)
            .map_err(|_| Mistake::new("this regex is too large").fix("use smaller counts"))?;
        Ok(Self {
            regex,
            runs,
            is_decomposed: spelling::composed(text) != text,
        })
    }

    pub(super) fn search(&self, text: &str, context: &mut Context<'_>) -> Truth {
        spelling::search(text, self.is_decomposed, context, |it| self.is_match(it))
    }

    fn is_match(&self, text: &str) -> bool {
        if self.runs.is_empty() || text.is_ascii() {
            return self.regex.is_match(text);
        }
        let rewritten: String = text.chars().map(|it| self.stand_in(it)).collect();
        self.regex.is_match(&rewritten)
    }

    fn stand_in(&self, character: char) -> char {
        match self.runs.partition_point(|&(start, _)| start <= character) {
            0 => character,
            after => self.runs[after - 1].1,
        }
    }
}

pub(in crate::policy) fn invalid_regex(error: regex_syntax::Error) -> Mistake {
    let error = error.to_string();
    let cause = error.lines().last().unwrap_or_default();
    Mistake::new(format!(
        "invalid regex: {}",
        cause.trim_start_matches("error: ")
    ))
}

/// Characters are of one kind if the same classes hold them. The first stands for the rest.
fn runs(hir: &Hir) -> Vec<(char, char)> {
    let mut classes = BTreeSet::new();
    collect_classes(hir, &mut classes);
    if classes.len() > MAX_CLASSES || classes.iter().all(|it| it.len() <= MAX_PLAIN_RANGES) {
        return Vec::new();
    }
    if hir.properties().look_set().contains_word_unicode()
        && let Ok(word) = regex_syntax::parse(r"\w")
    {
        collect_classes(&word, &mut classes);
    }
    let mut starts = vec!['\u{80}'];
    for range in classes.iter().flatten() {
        starts.push(range.start());
        starts.extend((range.end()..=char::MAX).nth(1));
    }
    starts.retain(|start| !start.is_ascii());
    starts.sort_unstable();
    starts.dedup();

    let mut stand_ins: HashMap<Vec<bool>, char> = HashMap::new();
    let mut runs = Vec::with_capacity(starts.len());
    for start in starts {
        let kind = classes.iter().map(|class| holds(class, start)).collect();
        runs.push((start, *stand_ins.entry(kind).or_insert(start)));
    }
    runs
}

fn holds(class: &[ClassUnicodeRange], character: char) -> bool {
    let at = class.partition_point(|range| range.end() < character);
    class.get(at).is_some_and(|it| it.start() <= character)
}

/// A literal character counts as a class of one.
fn collect_classes(hir: &Hir, classes: &mut BTreeSet<Vec<ClassUnicodeRange>>) {
    match hir.kind() {
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
            classes.insert(class.ranges().to_vec());
        }
        HirKind::Literal(literal) => {
            for character in String::from_utf8_lossy(&literal.0).chars() {
                if !character.is_ascii() {
                    classes.insert(vec![ClassUnicodeRange::new(character, character)]);
                }
            }
        }
        other => {
            for part in other.subs() {
                collect_classes(part, classes);
            }
        }
    }
}

/// The same pattern, for texts that hold only these characters.
fn narrowed(hir: &Hir, alphabet: &ClassUnicode) -> Hir {
    let parts = hir.kind().subs().iter();
    let parts = parts.map(|part| narrowed(part, alphabet)).collect();
    match hir.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let mut class = class.clone();
            class.intersect(alphabet);
            Hir::class(Class::Unicode(class))
        }
        HirKind::Repetition(repetition) => {
            Hir::repetition(Repetition::with(repetition, Hir::concat(parts)))
        }
        HirKind::Capture(_) | HirKind::Concat(_) => Hir::concat(parts),
        HirKind::Alternation(_) => Hir::alternation(parts),
        _ => hir.clone(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_counted_unicode_class_takes_kilobytes() {
        for text in [r"^[\w.-]{1,64}$", r"(?i)^\p{L}{2,40} \d{1,9}$"] {
            let pattern = Pattern::new(text).unwrap();
            let bytes = pattern.regex.memory_usage() + size_of_val(&pattern.runs[..]);
            assert!(bytes < 64 << 10, "{text} takes {bytes} bytes");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn stand_ins_change_no_answer(
            text in r"(\(\?i\))?\^?((\\w|\\d|\\W|\\b|\\B|\\pL|\\p\{Greek\}|\[\^é\\d\]|\(é\|\\s\)|\.|k|ß|語)[?+]?){1,4}\$?",
            samples in prop::collection::vec("[akK\u{212a}éÉßẞσς語本٥5 \u{a0}\u{80}→\u{d7ff}\u{e000}\u{10ffff}]{0,4}", 60),
        ) {
            let pattern = Pattern::new(&text).unwrap();
            let plain = regex::Regex::new(&text).unwrap();
            for sample in samples {
                prop_assert_eq!(pattern.is_match(&sample), plain.is_match(&sample), "{:?}", sample);
            }
        }
    }
}
