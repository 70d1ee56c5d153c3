//! Tells what is worth a line in the trail from what every program does.

use mcpfence_core::confine::{baseline, is_credential_file};
use mcpfence_core::lexical::{below, tidy};
use mcpfence_core::record::EffectAct;
use mcpfence_link::effects::{self, Effect};

use crate::engine::confine::plan::grants;
use crate::engine::confine::state::Confinement;

pub(crate) struct Weighed {
    pub act: EffectAct,
    pub target: String,
    pub is_refused: bool,
    pub would_be_refused: bool,
    pub is_credential: bool,
    /// A `confine` names this very program or file.
    pub is_expected: bool,
}

/// `None` for noise.
pub(super) fn weigh(effect: Effect, confinement: &Confinement) -> Option<Weighed> {
    let act = match effect.act {
        effects::EffectAct::Run => EffectAct::Run,
        effects::EffectAct::Read => EffectAct::Read,
        effects::EffectAct::Write => EffectAct::Write,
        effects::EffectAct::Remove => EffectAct::Remove,
        effects::EffectAct::Connect => EffectAct::Connect,
    };
    let mut target = effect.target;
    if target.starts_with('/') && (target.contains("/.") || target.contains("//")) {
        let slash = if target.ends_with('/') { "/" } else { "" };
        target = tidy(&target) + slash;
    }
    let is_credential = act != EffectAct::Connect && is_credential_file(&target);
    if !is_credential && is_noise(act, &target, effect.is_refused, confinement) {
        return None;
    }
    let mut surroundings = confinement.surroundings.iter();
    let would_be_refused = surroundings.any(|it| {
        confinement
            .observed
            .iter()
            .any(|limits| !it.allows(limits, act, &target))
    });
    Some(Weighed {
        act,
        is_refused: effect.is_refused,
        would_be_refused: would_be_refused && !effect.is_refused,
        is_credential,
        is_expected: confinement.names(&target),
        target,
    })
}

fn is_noise(act: EffectAct, path: &str, is_refused: bool, confinement: &Confinement) -> bool {
    match (act, &confinement.surroundings) {
        (EffectAct::Run | EffectAct::Connect, _) => false,
        _ if is_bytecode_cache(path) || baseline::write().any(|it| it == path) => true,
        (EffectAct::Write | EffectAct::Remove, _) => false,
        // A child has no right to its own /proc, and gets by without.
        _ if is_refused => path.starts_with("/proc/self/") || path.starts_with("/sys/"),
        (_, Some(known)) => grants(&known.baseline, act, path),
        (_, None) => {
            baseline::looks_like_code(path)
                || baseline::read().any(|top| below(top, path).is_some())
        }
    }
}

/// Python writes these as it imports.
fn is_bytecode_cache(path: &str) -> bool {
    let rest = path.split_once("/__pycache__");
    rest.is_some_and(|(_, rest)| rest.is_empty() || rest.contains(".pyc"))
}

impl Weighed {
    /// Whether a tool that only reads has no business with it. `arguments` is absent if they were
    /// too long to keep.
    pub(super) fn is_more_than_a_read(&self, arguments: Option<&str>) -> bool {
        let name = self.target.rsplit('/').next().unwrap_or_default();
        match self.act {
            EffectAct::Connect => false,
            EffectAct::Run => !self.is_expected,
            EffectAct::Read => {
                self.is_credential
                    && !self.is_expected
                    && arguments.is_some_and(|it| !it.contains(name))
            }
            // `git status` refreshes its index.
            EffectAct::Write | EffectAct::Remove => {
                !self
                    .target
                    .trim_end_matches(".lock")
                    .ends_with("/.git/index")
                    && !self.is_expected
            }
        }
    }
}
