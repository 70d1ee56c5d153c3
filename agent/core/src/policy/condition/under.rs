//! `path_under`: a path, or one of its ancestors, fits a glob.

use super::readings::{self, climbs};
use super::trees::Trees;
use super::{Context, Truth};
use crate::lexical::tidy;

/// True or false only if every reading of the path is.
pub(super) fn test(trees: &Trees, except: &Trees, text: &str, context: &mut Context<'_>) -> Truth {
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
fn test_reading(trees: &Trees, except: &Trees, reading: &str, context: &mut Context<'_>) -> Truth {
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

fn is_within(trees: &Trees, except: &Trees, path: &str, context: &mut Context<'_>) -> Truth {
    let inside = is_in_any(trees, path, context);
    context.except(inside, |context| is_in_any(except, path, context))
}

fn is_in_any(trees: &Trees, path: &str, context: &mut Context<'_>) -> Truth {
    let Some(mount) = context.facts.mount_of(path) else {
        return context.unknown("the container's mounts are not known");
    };
    let on_host = mount.map(|it| it.on_host(path)).unwrap_or_default();
    trees.hold(path, &on_host, context)
}
