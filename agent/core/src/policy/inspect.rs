//! What the files' `inspect` keys say of secrets and of poisoned definitions.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::file::Check;
use super::selection::{AppliedFile, Selection};
use super::{Standing, ToolVerdict};
use crate::judge::{Exposure, Screening};
use crate::record::mask::MASK;
use crate::record::{Remedy, Treatment};
use crate::secret::{self, Secret};

impl AppliedFile {
    /// An exception leaves the record, and so does `except`.
    pub(super) fn treatment(&self, check: &Check, tool: Option<&str>, now: Timestamp) -> Treatment {
        let is_excepted = tool.is_some_and(|it| !self.file.inspect.except.fitting(it).is_empty());
        if is_excepted || self.waives(&check.id, now) {
            return Treatment::Recorded;
        }
        check.treatment
    }

    /// The known secrets, and those of this file's own formats.
    pub(super) fn secrets(&self, known: &[Secret], text: &[u8]) -> Vec<Secret> {
        [known, &secret::find_own(&self.file.inspect.formats, text)].concat()
    }
}

impl Selection {
    pub fn screening(&self) -> Screening {
        let mut screening = Screening::default();
        for file in self.files() {
            let judges_requests = file.server_requests.iter().any(Option::is_some);
            screening.requests |= judges_requests;
            screening.changes |= judges_requests && file.enforced;
            if let Some(results) = &file.inspect.results {
                screening.secrets = true;
                screening.changes |= file.enforced && results.treatment > Treatment::Recorded;
            }
            screening.hides_instructions |= file.hides_poisoned();
        }
        screening
    }

    /// The secrets in what a server sent, in order. `tool` is the one that it answers for.
    pub fn exposures(
        &self,
        text: &[u8],
        tool: Option<&str>,
        now: impl Fn() -> Timestamp,
    ) -> Vec<Exposure> {
        let known = secret::find(text);
        let mut exposures = BTreeMap::new();
        for applied in &self.applied {
            let Some(check) = &applied.file.inspect.results else {
                continue;
            };
            let secrets = applied.secrets(&known, text);
            if secrets.is_empty() {
                continue;
            }
            let treatment = applied.treatment(check, tool, now());
            for secret in secrets {
                let place = (secret.range.start, usize::MAX - secret.range.end);
                let remedy = Remedy::default();
                let exposure = exposures
                    .entry(place)
                    .or_insert(Exposure { secret, remedy });
                exposure
                    .remedy
                    .add(treatment, applied.file.enforced, check.id.as_str());
            }
        }
        exposures.into_values().collect()
    }

    /// For a name in a record, where masking knows no file's own formats.
    pub fn without_own_secrets(&self, name: &str) -> String {
        let mut name = name.to_owned();
        for format in self.files().flat_map(|file| &file.inspect.formats) {
            let masked = format.regex.replace_all(name.as_bytes(), MASK.as_bytes());
            name = String::from_utf8_lossy(&masked).into_owned();
        }
        name
    }

    /// `None` if no file inspects definitions.
    pub fn remedy_for_poison(&self, now: Timestamp) -> Option<Remedy> {
        let mut remedy: Option<Remedy> = None;
        for applied in &self.applied {
            if let Some(check) = &applied.file.inspect.definitions {
                let treatment = applied.treatment(check, None, now);
                let remedy = remedy.get_or_insert_default();
                remedy.add(treatment, applied.file.enforced, check.id.as_str());
            }
        }
        remedy
    }

    pub fn hides_poisoned(&self, now: Timestamp) -> bool {
        self.remedy_for_poison(now)
            .is_some_and(|it| it.action == Treatment::Hidden)
    }

    /// What becomes of a tool's standing if its definition is poisoned.
    pub fn standing_if_poisoned(&self, mut standing: Standing, now: Timestamp) -> Standing {
        let remedy = self.remedy_for_poison(now).unwrap_or_default();
        if remedy.strictest() != Treatment::Hidden || standing.verdict == ToolVerdict::Hidden {
            return standing;
        }
        if remedy.action == Treatment::Hidden {
            standing.verdict = ToolVerdict::Hidden;
            standing.would = None;
            standing.rule = remedy.rule;
        } else {
            standing.would = Some(ToolVerdict::Hidden);
            standing.rule = standing.rule.or(remedy.rule);
        }
        standing
    }
}
