//! Sets of name patterns that take the same time to search however many names they hold.

use std::collections::{BTreeSet, HashMap};

use aho_corasick::AhoCorasick;
use globset::{Glob, GlobBuilder, GlobSet};

use super::At;
use super::syntax::Mistake;
use crate::text;

/// In a name, `*` also fits `/`.
#[derive(Debug, Default)]
pub(super) struct Globs {
    exact: HashMap<String, usize>,
    wild: GlobSet,
    /// The position of each of `wild` among all the patterns.
    positions: Vec<usize>,
    /// The texts of the patterns of the form `*text*`, for which `wild` would try each in turn.
    inner: Option<AhoCorasick>,
    inner_positions: Vec<usize>,
    patterns: Vec<At<String>>,
}

impl Globs {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a At<String>>) -> Result<Self, Mistake> {
        let mut globs = Self::default();
        let mut wild = Vec::new();
        let mut inner = Vec::new();
        for (position, pattern) in patterns.into_iter().enumerate() {
            check_visible(pattern).map_err(|it| it.or_at(pattern.place()))?;
            globs.patterns.push(pattern.clone());
            // A name that holds `[` or `{` can be pasted as it is.
            globs.exact.entry(pattern.value.clone()).or_insert(position);
            if let Some(text) = between_stars(pattern) {
                inner.push(text);
                globs.inner_positions.push(position);
            } else if is_wild(pattern) {
                wild.push(compile(pattern, false).map_err(|it| it.or_at(pattern.place()))?);
                globs.positions.push(position);
            }
        }
        globs.wild = set_of(wild)?;
        if !inner.is_empty() {
            let built = AhoCorasick::new(inner).map_err(|_| Mistake::new("too many globs"))?;
            globs.inner = Some(built);
        }
        Ok(globs)
    }

    pub fn patterns(&self) -> &[At<String>] {
        &self.patterns
    }

    pub fn fits(&self, name: &str) -> bool {
        self.exact.contains_key(name)
            || self.wild.is_match(name)
            || self.inner.as_ref().is_some_and(|it| it.is_match(name))
    }

    /// The positions of the patterns that fit, in order.
    pub fn fitting(&self, name: &str) -> Vec<usize> {
        let mut found = Vec::new();
        if !self.positions.is_empty() {
            found.extend(self.wild.matches(name).iter().map(|&at| self.positions[at]));
        }
        if let Some(inner) = &self.inner {
            // A long name can hold each text many times over.
            let mut texts = BTreeSet::new();
            texts.extend(inner.find_overlapping_iter(name).map(|it| it.pattern()));
            found.extend(texts.into_iter().map(|at| self.inner_positions[at]));
        }
        found.extend(self.exact.get(name));
        found.sort_unstable();
        found.dedup();
        found
    }
}

fn between_stars(pattern: &str) -> Option<&str> {
    let text = pattern.strip_prefix('*')?.strip_suffix('*')?;
    Some(text).filter(|text| !text.is_empty() && !is_wild(text) && !text.contains('}'))
}

pub(super) fn is_wild(pattern: &str) -> bool {
    pattern.contains(['*', '?', '[', '{', '\\'])
}

pub(super) fn compile(pattern: &str, is_path: bool) -> Result<Glob, Mistake> {
    let mut builder = GlobBuilder::new(pattern);
    builder.literal_separator(is_path).backslash_escape(true);
    builder.build().map_err(|error| {
        Mistake::new(format!("`{pattern}` is not a valid glob: {}", error.kind()))
            .fix("put a backslash before a literal `[` or `{`")
    })
}

pub(super) fn set_of(globs: Vec<Glob>) -> Result<GlobSet, Mistake> {
    GlobSet::new(globs).map_err(|error| Mistake::new(format!("too many globs: {}", error.kind())))
}

/// Refuses a pattern that would look right and fit nothing.
pub(super) fn check_visible(pattern: &str) -> Result<(), Mistake> {
    if pattern.is_empty() {
        Err(Mistake::new("an empty name fits nothing").fix("remove it"))
    } else if pattern.trim() != pattern || text::printable(pattern) != pattern {
        let message = format!("{pattern:?} has a blank at one end, or an invisible character");
        Err(Mistake::new(message).fix("retype it"))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_set_finds_what_its_globs_find_one_by_one(
            patterns in prop::collection::vec(r"\*?[abAé/,!]{1,3}\??\*?", 1..8),
            name in r"[abAé/,!\n]{0,6}",
        ) {
            let placed = Vec::from_iter(patterns.iter().map(|it| At { line: 1, column: 1, value: it.clone() }));
            let globs = Globs::new(&placed).unwrap();
            let mut expected = Vec::from_iter(0..patterns.len());
            expected.retain(|&at| compile(&patterns[at], false).unwrap().compile_matcher().is_match(&name));
            prop_assert_eq!(globs.fits(&name), !expected.is_empty());
            prop_assert_eq!(globs.fitting(&name), expected);
        }
    }
}
