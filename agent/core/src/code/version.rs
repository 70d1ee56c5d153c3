//! One order for the versions of npm, PyPI and image tags.
//!
//! Each ecosystem's own ranges leave out pre-releases, which would let `1.1.0-beta` past a rule
//! against `<1.2`. Here a range is plain comparison.

use std::cmp::Ordering;

const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
    ("=", &[Ordering::Equal]),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// Without zeros at its end, so that `1.0` is `1`.
    release: Vec<u64>,
    /// What follows the numbers, and then [`Part::End`].
    suffix: Vec<Part>,
}

/// In the order in which they sort.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Dev,
    /// Such as `a`, `beta` or `rc`.
    Word(String),
    /// Directly after the release, as in `1.0.0-1`.
    PreRelease(u64),
    End,
    Post,
    Number(u64),
}

impl Version {
    /// `None` unless it starts with a number. What follows a `+` does not count.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let text = text.trim_start_matches('v').split('+').next()?;
        let end = text.find(|it: char| !it.is_ascii_digit() && it != '.');
        let (numbers, rest) = text.split_at(end.unwrap_or(text.len()));
        let mut release = numbers_of(numbers.strip_suffix('.').unwrap_or(numbers))?;
        while release.last() == Some(&0) {
            release.pop();
        }
        let mut suffix = Vec::new();
        for word in rest.split(['.', '-', '_']) {
            let runs = word.as_bytes();
            for run in runs.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
                suffix.push(Part::parse(str::from_utf8(run).ok()?, suffix.is_empty())?);
            }
        }
        suffix.push(Part::End);
        Some(Self { release, suffix })
    }

    fn starts_with(&self, numbers: &[u64]) -> bool {
        let own = self.release.iter().chain(std::iter::repeat(&0));
        own.take(numbers.len()).eq(numbers)
    }
}

impl Part {
    fn parse(text: &str, is_first: bool) -> Option<Self> {
        Some(match (text, text.parse()) {
            (_, Ok(number)) if is_first => Self::PreRelease(number),
            (_, Ok(number)) => Self::Number(number),
            ("dev", _) => Self::Dev,
            ("post", _) => Self::Post,
            _ if text.bytes().all(|it| it.is_ascii_alphanumeric()) => Self::Word(text.to_owned()),
            _ => return None,
        })
    }
}

fn numbers_of(text: &str) -> Option<Vec<u64>> {
    text.split('.').map(|number| number.parse().ok()).collect()
}

/// Alternatives, of which each is bounds that must all hold.
#[derive(Clone, Debug, Default)]
pub struct VersionRange(Vec<Vec<Bound>>);

#[derive(Clone, Debug)]
enum Bound {
    Compared(&'static [Ordering], Version),
    /// Such as `1.2.*`.
    Series(Vec<u64>),
}

impl VersionRange {
    /// Adds the alternatives in a text such as `>=1.2, <1.4 || 2.0.1`. The error is the word that
    /// cannot be read.
    pub fn add(&mut self, text: &str) -> Result<(), String> {
        for alternative in text.split("||") {
            let mut bounds = Vec::new();
            let mut words = alternative.split([' ', ',']).filter(|it| !it.is_empty());
            while let Some(word) = words.next() {
                let mut word = word.to_owned();
                // Advisories put a blank after the operator.
                if word.ends_with(['<', '>', '=']) {
                    word.extend(words.next());
                }
                bounds.push(Bound::parse(&word).ok_or(word)?);
            }
            if bounds.is_empty() {
                return Err(text.to_owned());
            }
            // `1.0.16, 1.0.17` means either, since no version is both.
            if alternative.contains(['<', '>', '!']) {
                self.0.push(bounds);
            } else {
                self.0.extend(bounds.into_iter().map(|bound| vec![bound]));
            }
        }
        Ok(())
    }

    pub fn contains(&self, version: &Version) -> bool {
        let mut alternatives = self.0.iter();
        alternatives.any(|bounds| bounds.iter().all(|bound| bound.holds_for(version)))
    }
}

impl Bound {
    fn parse(word: &str) -> Option<Self> {
        let mut operators = OPERATORS.into_iter();
        let (operator, orderings) = operators
            .find(|(operator, _)| word.starts_with(operator))
            .unwrap_or(("", &[Ordering::Equal]));
        let version = &word[operator.len()..];
        match version.strip_suffix(".*").or(version.strip_suffix(".x")) {
            Some(series) if orderings == [Ordering::Equal] => {
                Some(Self::Series(numbers_of(series)?))
            }
            Some(_) => None,
            None => Some(Self::Compared(orderings, Version::parse(version)?)),
        }
    }

    fn holds_for(&self, version: &Version) -> bool {
        match self {
            Self::Compared(orderings, bound) => orderings.contains(&version.cmp(bound)),
            Self::Series(numbers) => version.starts_with(numbers),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn range(text: &str) -> Result<VersionRange, String> {
        let mut range = VersionRange::default();
        range.add(text).map(|()| range)
    }

    #[test]
    fn versions_sort_as_their_ecosystems_sort_them() {
        let ascending = "0.9 1.0.dev1 1.0a1.dev2 1.0a1 1.0.0-alpha 1.0.0-alpha.2 1.0.0-alpha.10 \
            1.0rc1 v1.0.0 1.0.post1 1.0.1 1.2 1.10 2025.7.1";
        let versions = Vec::from_iter(ascending.split_whitespace().flat_map(Version::parse));
        assert_eq!(versions.len(), 14);
        assert!(versions.is_sorted_by(|a, b| a < b));
        assert_eq!(Version::parse("1.0.0+build.5"), Version::parse("1"));
        assert_eq!(Version::parse("latest"), None);
    }

    #[test]
    fn a_range_reads_as_an_advisory_writes_it() {
        for (text, inside, outside) in [
            ("<1.2", "1.1.0-beta", "1.2.0"),
            (">= 0.6.0, < 0.6.3", "0.6.2", "0.6.3"),
            ("1.0.16", "1.0.16", "1.0.17"),
            ("1.0.16, 1.0.18", "1.0.18", "1.0.17"),
            ("<1 || ==2.0.*", "2", "2.1"),
            (">1 !=1.5", "1.6", "1.5.0"),
        ] {
            let range = range(text).unwrap();
            assert!(range.contains(&Version::parse(inside).unwrap()), "{text}");
            assert!(!range.contains(&Version::parse(outside).unwrap()), "{text}");
        }
        for text in ["", "^1.2", "~=1.2", "1 - 2", "<", "<1.*", "latest", "1.*.3"] {
            assert!(range(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_version_is_on_exactly_one_side_of_any_bound(
            one in "[0-9][0-9a-c.é+-]{0,8}",
            bound in "[0-9][0-9a-c.é+-]{0,8}",
        ) {
            if let Some(version) = Version::parse(&one)
                && let Ok(below) = range(&format!("<{bound}"))
            {
                let rest = range(&format!(">={bound}")).unwrap();
                prop_assert_ne!(below.contains(&version), rest.contains(&version));
            }
        }
    }
}
