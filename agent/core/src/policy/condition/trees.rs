//! The globs of a `path_under`, indexed so that many take no longer to search than a few.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use globset::{Glob, GlobSet};

use super::facts::Tops;
use super::readings::{MAX_PATH_BYTES, climbs};
use super::spelling::composed;
use super::{Context, Quantifier, Truth};
use crate::lexical::{below, tidy};
use crate::policy::glob;
use crate::policy::syntax::Mistake;

const BASES: [(&str, Base); 5] = [
    ("${project}", Base::Project),
    ("${home}", Base::Home),
    ("${HOME}", Base::Home),
    ("$HOME", Base::Home),
    ("~", Base::Home),
];

/// Keeps each set's automaton within the size that can be built.
const MAX_GLOBS_IN_A_SET: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::policy) enum Base {
    Root,
    Home,
    Project,
}

/// What a path in a policy starts from, and the tidy rest.
pub(in crate::policy) fn split_base(pattern: &str) -> Result<(Base, String), Mistake> {
    glob::check_visible(pattern)?;
    let (base, rest) = BASES
        .into_iter()
        .find_map(|(name, base)| Some((base, pattern.strip_prefix(name)?)))
        .unwrap_or((Base::Root, pattern));
    let is_absolute = rest.is_empty() || rest.starts_with('/');
    let has_variable = rest.contains("${") || rest.contains("/$HOME");
    if !is_absolute || has_variable || climbs(rest) || rest.len() > MAX_PATH_BYTES {
        return Err(Mistake::new(format!("no path can be under `{pattern}`"))
            .fix("start with /, ${home} or ${project}, and use no `..` or other variable"));
    }
    Ok((base, tidy(rest)))
}

/// One glob, with all that lies below what it fits.
pub(in crate::policy) struct Tree {
    base: Base,
    /// The names after the base, up to the first that has a wildcard.
    top: String,
    /// Fit what follows those. With none, all does.
    rest: Vec<Glob>,
}

impl Tree {
    pub fn parse(pattern: &str) -> Result<Self, Mistake> {
        let (base, rest) = split_base(pattern)?;
        let mut slashes = rest.match_indices('/').map(|(at, _)| at);
        let wild = slashes
            .rfind(|&at| !glob::is_wild(&rest[..at]))
            .filter(|_| glob::is_wild(&rest));
        let (top, wild) = rest.split_at(wild.unwrap_or(rest.len()));
        Ok(Self {
            base,
            top: top.trim_end_matches('/').into(),
            rest: if wild.is_empty() {
                Vec::new()
            } else {
                subtrees(wild)?
            },
        })
    }
}

/// Fit what a glob fits, and all that is below that.
fn subtrees(wild: &str) -> Result<Vec<Glob>, Mistake> {
    let mut patterns = vec![wild.to_owned(), composed(wild).into_owned()];
    patterns.dedup();
    // A folder may really be called `[id]`.
    patterns.push(globset::escape(wild));
    let mut globs = Vec::new();
    for pattern in patterns {
        globs.push(glob::compile(&pattern, true)?);
        if !pattern.ends_with("/**") {
            globs.push(glob::compile(&format!("{pattern}/**"), true)?);
        }
    }
    Ok(globs)
}

#[derive(Debug, Default)]
pub(in crate::policy) struct Trees(Vec<TreesOfBase>);

#[derive(Debug)]
struct TreesOfBase {
    base: Base,
    /// Each one once.
    tops: Arc<[String]>,
    /// For each top, the sets that fit what follows it. With none, all does.
    rests: Vec<Vec<GlobSet>>,
    /// The positions of the tops, by their composed form.
    positions: HashMap<String, Vec<usize>>,
}

impl Trees {
    pub fn new(trees: Vec<Tree>) -> Result<Self, Mistake> {
        let mut by_base: BTreeMap<Base, BTreeMap<String, Vec<Vec<Glob>>>> = BTreeMap::new();
        for Tree { base, top, rest } in trees {
            by_base
                .entry(base)
                .or_default()
                .entry(top)
                .or_default()
                .push(rest);
        }
        let each = by_base
            .into_iter()
            .map(|(base, by_top)| TreesOfBase::new(base, by_top));
        each.collect::<Result<_, _>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `on_host` has the path's names outside its container.
    pub(super) fn hold(&self, path: &str, on_host: &[String], context: &mut Context<'_>) -> Truth {
        Quantifier::Any.over(self.0.iter().map(|it| it.hold(path, on_host, context)))
    }
}

impl TreesOfBase {
    fn new(base: Base, by_top: BTreeMap<String, Vec<Vec<Glob>>>) -> Result<Self, Mistake> {
        let mut positions: HashMap<_, Vec<_>> = HashMap::new();
        let mut rests = Vec::new();
        for (position, (top, globs)) in by_top.iter().enumerate() {
            positions
                .entry(composed(top).into_owned())
                .or_default()
                .push(position);
            let mut sets = Vec::new();
            if !globs.iter().any(Vec::is_empty) {
                for some in globs.concat().chunks(MAX_GLOBS_IN_A_SET) {
                    sets.push(glob::set_of(some.to_vec())?);
                }
            }
            rests.push(sets);
        }
        Ok(Self {
            base,
            tops: by_top.into_keys().collect(),
            rests,
            positions,
        })
    }

    fn hold(&self, path: &str, on_host: &[String], context: &mut Context<'_>) -> Truth {
        let base = match self.base {
            Base::Root => String::new(),
            Base::Project => match context.facts.project() {
                Some(project) => project,
                None => {
                    return context
                        .unknown("neither the server nor its client is in a git project");
                }
            },
            Base::Home => match context.facts.home() {
                Some(home) if home.starts_with('/') && !climbs(&home) => tidy(&home),
                _ => return context.unknown("the user's home is not known"),
            },
        };
        let mut names = std::iter::once(path).chain(on_host.iter().map(String::as_str));
        if names.any(|name| self.hold_from(&base, name, context.over)) {
            return Truth::True;
        }
        let inside = self.hold_by_real_names(&base, path, false, context);
        let outside = on_host
            .iter()
            .map(|name| self.hold_by_real_names(&base, name, true, context));
        Quantifier::Any.over(std::iter::once(inside).chain(outside))
    }

    /// What is forbidden stays so under its real name. What is allowed must not grow by a link
    /// that the agent can make, so there only the home directory is followed.
    fn hold_by_real_names(
        &self,
        base: &str,
        path: &str,
        is_on_host: bool,
        context: &mut Context<'_>,
    ) -> Truth {
        let over = context.over;
        if over == Quantifier::All {
            let real_home = match self.base {
                Base::Home if is_on_host => context.facts.resolve_tree_on_host(base),
                Base::Home => context.facts.resolve_tree(base),
                _ => None,
            };
            return real_home
                .is_some_and(|home| self.hold_from(&home, path, over))
                .into();
        }
        let tops = Tops {
            base: base.trim_end_matches('/'),
            names: &self.tops,
            is_on_host,
        };
        if tops.paths().next().is_none() {
            return Truth::False;
        }
        let Some(linked) = context.facts.linked_tops(&tops) else {
            return context.unknown("the rule's own links cannot be followed");
        };
        let mut linked = linked.iter();
        linked
            .any(|(position, real)| self.holds_at(*position, real, path, over))
            .into()
    }

    /// Only a top that is one of the path's own ancestors can hold it.
    fn hold_from(&self, base: &str, path: &str, over: Quantifier) -> bool {
        let whole = composed(path);
        let Some(rest) = below(&composed(base), &whole) else {
            return false;
        };
        let ends = rest
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([rest.len()]);
        let mut candidates = ends
            .filter_map(|end| self.positions.get(&rest[..end]))
            .flatten();
        candidates.any(|&position| {
            let top = [base.trim_end_matches('/'), &self.tops[position]].concat();
            self.holds_at(position, &top, path, over)
        })
    }

    /// A forbidden name is so in every Unicode spelling, since some servers open any of them.
    fn holds_at(&self, position: usize, top: &str, path: &str, over: Quantifier) -> bool {
        let has_other_spelling = over == Quantifier::Any && !(top.is_ascii() && path.is_ascii());
        self.fits(position, top, path)
            || has_other_spelling && self.fits(position, &composed(top), &composed(path))
    }

    fn fits(&self, position: usize, top: &str, path: &str) -> bool {
        let Some((rest, sets)) = below(top, path).zip(self.rests.get(position)) else {
            return false;
        };
        sets.is_empty() || sets.iter().any(|set| set.is_match(rest))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::Facts;
    use super::*;

    /// `/a` is a link to `/b`, and the home is `/é`.
    struct Linked;

    impl Facts for Linked {
        fn resolve(&mut self, path: &str) -> Option<String> {
            Some(below("/a", path).map_or(path.into(), |rest| format!("/b{rest}")))
        }

        fn home(&mut self) -> Option<String> {
            Some("/é".into())
        }

        fn project(&mut self) -> Option<String> {
            None
        }
    }

    fn hold(patterns: &[String], path: &str, over: Quantifier) -> Truth {
        let trees = patterns.iter().map(|it| Tree::parse(it).unwrap()).collect();
        Trees::new(trees)
            .unwrap()
            .hold(path, &[], &mut Context::new(over, &mut Linked))
    }

    proptest! {
        #![proptest_config(Config { cases: 60, rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn many_trees_hold_what_any_one_of_them_holds(
            patterns in prop::collection::vec(r"(~|\$\{project\})?(/(a|b|ab|é|e\x{301}|\*|a\*|\*\*)){1,3}", 1..6),
            paths in prop::collection::vec(r"(/(a|b|ab|é|e\x{301})){1,4}", 4),
        ) {
            for path in &paths {
                for over in [Quantifier::All, Quantifier::Any] {
                    let each = patterns.chunks(1).map(|one| hold(one, path, over));
                    prop_assert_eq!(hold(&patterns, path, over), Quantifier::Any.over(each), "{}", path);
                }
            }
        }
    }
}
