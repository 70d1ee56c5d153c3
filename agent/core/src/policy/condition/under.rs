//! `path_under`: a path, or one of its ancestors, fits a glob.

use globset::GlobSet;

use super::readings::{self, MAX_PATH_BYTES, climbs};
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

#[derive(Debug)]
pub(in crate::policy) struct Tree {
    base: Base,
    /// The names after the base, up to the first that has a wildcard.
    fixed: String,
    /// Fits what follows those. `None` fits all.
    rest: Option<GlobSet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Tree {
    pub fn parse(pattern: &str) -> Result<Self, Mistake> {
        let (base, rest) = split_base(pattern)?;
        let mut slashes = rest.match_indices('/').map(|(at, _)| at);
        let wild = slashes
            .rfind(|&at| !glob::is_wild(&rest[..at]))
            .filter(|_| glob::is_wild(&rest));
        let (fixed, wild) = rest.split_at(wild.unwrap_or(rest.len()));
        Ok(Self {
            base,
            fixed: fixed.trim_end_matches('/').into(),
            rest: if wild.is_empty() {
                None
            } else {
                Some(subtrees(wild)?)
            },
        })
    }

    /// `on_host` has the path's names outside its container.
    fn holds(&self, path: &str, on_host: &[String], context: &mut Context<'_>) -> Truth {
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
        let over = context.over;
        let top = self.top_from(&base);
        let is_on_host_under = |top: &str| on_host.iter().any(|it| self.holds_from(top, it, over));
        if self.holds_from(&top, path, over) || is_on_host_under(&top) {
            return Truth::True;
        }
        let facts = &mut *context.facts;
        let real = self.real_top(&base, over, |it| facts.resolve_tree(it));
        if real.is_some_and(|top| self.holds_from(&top, path, over)) {
            return Truth::True;
        }
        if on_host.is_empty() {
            return Truth::False;
        }
        let real = self.real_top(&base, over, |it| facts.resolve_tree_on_host(it));
        real.is_some_and(|top| is_on_host_under(&top)).into()
    }

    /// What is forbidden stays so under its real name. What is allowed must not grow by a link
    /// that the agent can make, so there only the home directory is followed.
    fn real_top(
        &self,
        base: &str,
        over: Quantifier,
        resolve: impl FnOnce(&str) -> Option<String>,
    ) -> Option<String> {
        let top = self.top_from(base);
        match (over, self.base) {
            (Quantifier::Any, _) if !top.is_empty() => resolve(&top),
            (Quantifier::All, Base::Home) => resolve(base).map(|home| self.top_from(&home)),
            _ => None,
        }
    }

    fn top_from(&self, base: &str) -> String {
        format!("{}{}", base.trim_end_matches('/'), self.fixed)
    }

    /// A forbidden name is so in every Unicode spelling, since some servers open any of them.
    fn holds_from(&self, top: &str, path: &str, over: Quantifier) -> bool {
        self.fits(top, path)
            || (over == Quantifier::Any && self.fits(&composed(top), &composed(path)))
    }

    fn fits(&self, top: &str, path: &str) -> bool {
        below(top, path)
            .is_some_and(|rest| self.rest.as_ref().is_none_or(|globs| globs.is_match(rest)))
    }
}

/// Fits what a glob fits, and all that is below that.
fn subtrees(wild: &str) -> Result<GlobSet, Mistake> {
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
    glob::set_of(globs)
}

/// True or false only if every reading of the path is.
pub(super) fn test(
    trees: &[Tree],
    except: &[Tree],
    text: &str,
    context: &mut Context<'_>,
) -> Truth {
    let readings = match readings::of(text, context.facts) {
        Ok(readings) => readings,
        Err(why) => return context.unknown(why),
    };
    let mut answer = None;
    for reading in &readings {
        let truth = test_reading(trees, except, reading, context);
        if truth == Truth::Unknown {
            return truth;
        }
        if answer.replace(truth).is_some_and(|other| other != truth) {
            return context.unknown(
                "the server could take the path for more than one place, so give the absolute path",
            );
        }
    }
    answer.unwrap_or(Truth::Unknown)
}

/// The path as it is written, and where it leads.
fn test_reading(
    trees: &[Tree],
    except: &[Tree],
    reading: &str,
    context: &mut Context<'_>,
) -> Truth {
    let over = context.over;
    let path = tidy(reading);
    let mut answer = is_within(trees, except, &path, context);
    // Some servers drop `name/..` first. The kernel follows `name` first, if it is a link.
    let mut routes = vec![path.as_str()];
    if climbs(reading) {
        routes.push(reading);
    }
    for route in routes {
        if answer == over.decisive() {
            break;
        }
        let resolved = match context.facts.resolve(route).as_deref().map(tidy) {
            Some(real) if real == path => answer,
            Some(real) => is_within(trees, except, &real, context),
            None => context.unknown("the path's links cannot be followed"),
        };
        answer = over.over([answer, resolved]);
    }
    answer
}

fn is_within(trees: &[Tree], except: &[Tree], path: &str, context: &mut Context<'_>) -> Truth {
    let inside = is_in_any(trees, path, context);
    context.except(inside, |context| is_in_any(except, path, context))
}

fn is_in_any(trees: &[Tree], path: &str, context: &mut Context<'_>) -> Truth {
    let Some(mount) = context.facts.mount_of(path) else {
        return context.unknown("the container's mounts are not known");
    };
    let on_host = mount.map(|it| it.on_host(path)).unwrap_or_default();
    Quantifier::Any.over(trees.iter().map(|tree| tree.holds(path, &on_host, context)))
}
