//! How far one server process is confined.

use std::sync::Arc;
use std::time::Instant;

use mcpfence_core::policy::Confine;
use mcpfence_link::confine::InForce;

use super::plan::{Limits, Surroundings};

#[derive(Clone, Default)]
pub(crate) struct Confinement {
    /// As the monitor last said it. Absent until the process is followed.
    pub in_force: Option<Arc<InForce>>,
    /// Of the policy that `rules` come from.
    pub generation: u64,
    /// Those of all its sessions.
    pub rules: Vec<Arc<Confine>>,
    pub surroundings: Option<Arc<Surroundings>>,
    /// What the rules in observe mode come to.
    pub observed: Arc<Vec<Limits>>,
    pub failure: Option<String>,
    /// When to try again, or to look the names up again.
    pub due: Option<Instant>,
}

impl Confinement {
    /// Whether a call under these rules can go on with no word to the monitor.
    pub(crate) fn is_settled(&self, wanted: &[Arc<Confine>], generation: u64) -> bool {
        if self.generation != generation {
            let is_limited = self.in_force.iter().any(|it| it.network.is_some());
            return wanted.is_empty() && self.rules.is_empty() && !is_limited;
        }
        self.has_all(wanted) && self.due.is_none_or(|due| Instant::now() < due)
    }

    pub(crate) fn has_all(&self, wanted: &[Arc<Confine>]) -> bool {
        wanted
            .iter()
            .all(|rule| self.rules.iter().any(|it| Arc::ptr_eq(it, rule)))
    }

    /// Whether some rule names this very program or file, which is then no surprise.
    pub(crate) fn names(&self, path: &str) -> bool {
        let enforced = self.in_force.iter().flat_map(|it| &it.layers);
        let mut layers = enforced.chain(self.observed.iter().flat_map(|it| &it.layer));
        layers.any(|layer| layer.read.iter().chain(&layer.write).any(|it| it == path))
    }
}
