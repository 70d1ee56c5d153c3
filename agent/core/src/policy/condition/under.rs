//! `path_under`: a path, or one of its ancestors, fits a glob.

use globset::GlobSet;

use super::{Facts, Quantifier, Truth};
use crate::policy::glob;
use crate::policy::syntax::Problem;

/// The kernel takes no longer path.
const MAX_PATH_BYTES: usize = 4096;

#[derive(Debug)]
pub(in crate::policy) struct Tree {
    base: Base,
    /// The names after the base, up to the first that has a wildcard.
    fixed: String,
    /// Fits what follows those. `None` fits all.
    rest: Option<GlobSet>,
}

#[derive(Clone, Copy, Debug)]
enum Base {
    Root,
    Home,
    Project,
}

impl Tree {
    pub fn parse(pattern: &str) -> Result<Self, Problem> {
        glob::check_visible(pattern)?;
        let (base, rest) = [("${home}", Base::Home), ("${project}", Base::Project)]
            .into_iter()
            .find_map(|(name, base)| Some((base, pattern.strip_prefix(name)?)))
            .unwrap_or((Base::Root, pattern));
        let tidy = literal(if rest.is_empty() { "/" } else { rest }, |_| false);
        let rest = tidy
            .filter(|rest| !rest.contains("${") && !rest.contains("/$HOME"))
            .ok_or_else(|| {
                Problem::new(format!("no path can be under `{pattern}`"))
                    .fix("start with /, ${home} or ${project}, and use no `..` or other variable")
            })?;
        let mut slashes = rest.match_indices('/').map(|(at, _)| at);
        let wild = slashes
            .rfind(|&at| !glob::is_wild(&rest[..at]))
            .filter(|_| glob::is_wild(&rest));
        let (fixed, wild) = rest.split_at(wild.unwrap_or(rest.len()));
        let mut globs = Vec::new();
        // A folder may really be called `[id]`.
        for pattern in [wild.to_owned(), globset::escape(wild)]
            .iter()
            .filter(|_| !wild.is_empty())
        {
            globs.push(glob::compile(pattern, true)?);
            if !pattern.ends_with("/**") {
                globs.push(glob::compile(&format!("{pattern}/**"), true)?);
            }
        }
        Ok(Self {
            base,
            fixed: fixed.trim_end_matches('/').into(),
            rest: (!globs.is_empty())
                .then(|| glob::set_of(globs))
                .transpose()?,
        })
    }

    fn holds(&self, path: &str, over: Quantifier, facts: &mut dyn Facts) -> Truth {
        let base = match self.base {
            Base::Root => Some(String::new()),
            Base::Project => facts.project(),
            Base::Home => facts.home().and_then(|home| literal(&home, |_| false)),
        };
        let Some(base) = base else {
            return Truth::Unknown;
        };
        let below = |base: &str| format!("{}{}", base.trim_end_matches('/'), self.fixed);
        let top = below(&base);
        if self.holds_from(&top, path) {
            return Truth::True;
        }
        // What is forbidden stays so under its real name. What is allowed must not grow by a
        // link that the agent can make, so there only the home directory is followed.
        let real = match (over, self.base) {
            (Quantifier::Any, _) if !top.is_empty() => facts.resolve_tree(&top),
            (Quantifier::All, Base::Home) => facts.resolve_tree(&base).map(|home| below(&home)),
            _ => None,
        };
        real.is_some_and(|top| self.holds_from(&top, path)).into()
    }

    fn holds_from(&self, top: &str, path: &str) -> bool {
        path.strip_prefix(top.trim_end_matches('/'))
            .filter(|rest| rest.is_empty() || rest.starts_with('/'))
            .is_some_and(|rest| self.rest.as_ref().is_none_or(|globs| globs.is_match(rest)))
    }
}

pub(super) fn test(trees: &[Tree], text: &str, over: Quantifier, facts: &mut dyn Facts) -> Truth {
    let Some(path) = literal(text, servers_differ_on) else {
        return Truth::Unknown;
    };
    let holds = |path: &str, facts: &mut dyn Facts| {
        Quantifier::Any.over(trees.iter().map(|tree| tree.holds(path, over, facts)))
    };
    let written = holds(&path, facts);
    if written == over.decisive() {
        return written;
    }
    let resolved = match facts.resolve(&path) {
        Some(real) if real == path => written,
        Some(real) => holds(&real, facts),
        None => Truth::Unknown,
    };
    over.over([written, resolved])
}

/// Some servers expand variables, turn backslashes round, or trim blanks and quotes.
fn servers_differ_on(path: &str) -> bool {
    let starts_name =
        |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || "_{(".contains(c));
    let is_trimmed = |last: char| last.is_whitespace() || matches!(last, '"' | '\'' | '\u{feff}');
    path.split('$').skip(1).any(starts_name)
        || path.contains(|c: char| c == '\\' || c == char::REPLACEMENT_CHARACTER || c.is_control())
        || path.ends_with(is_trimmed)
}

/// An absolute path with no `.` and no doubled or trailing slash. `None` if it has `..`.
fn literal(text: &str, is_unclear: fn(&str) -> bool) -> Option<String> {
    if !text.starts_with('/') || text.len() > MAX_PATH_BYTES {
        return None;
    }
    let mut path = String::with_capacity(text.len());
    for part in text.split('/').filter(|part| !matches!(*part, "" | ".")) {
        if part == ".." {
            return None;
        }
        path.extend(["/", part]);
    }
    if path.is_empty() {
        path.push('/');
    }
    (!is_unclear(&path)).then_some(path)
}
