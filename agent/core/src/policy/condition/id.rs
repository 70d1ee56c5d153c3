//! Tests a tool's id, `<server>/<tool>`, under each name that its server has had.

use super::{Quantifier, Test, Trial, Truth};
use crate::naming;

/// A tool's name may be full of slashes, and no server's name has this many.
const MAX_SLASHES: usize = 32;

pub(super) fn test(test: &Test, id: &str, trial: &mut Trial<'_>) -> Truth {
    let mut ids = vec![id.to_owned()];
    for (at, _) in id.match_indices('/').take(MAX_SLASHES) {
        let (server, tool) = id.split_at(at);
        let others = trial.facts.former_names(server);
        for name in others.into_iter().chain(naming::spellings(server)) {
            ids.push(format!("{name}{tool}"));
        }
    }
    // An id is in a list if any of its spellings is.
    let across = match test {
        Test::Among { negated: true, .. } => Quantifier::All,
        _ => Quantifier::Any,
    };
    across.over(ids.iter().map(|id| test.on_text(id, trial)))
}
