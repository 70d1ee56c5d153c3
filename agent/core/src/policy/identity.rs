//! What the files' `identity` and `pin` keys say of a server's code.

use jiff::Timestamp;

use super::RuleId;
use super::file::IdentityRule;
use super::selection::{AppliedFile, Selection};
use crate::code::{CodeFacts, Level};

impl IdentityRule {
    fn approves(&self, code: &CodeFacts) -> bool {
        code.digest.iter().any(|it| self.digests.contains(it))
    }
}

impl AppliedFile {
    /// The rule that the code does not meet. Only a file's own digests count, since no file can
    /// loosen another.
    pub(super) fn unmet_identity(&self, code: Option<&CodeFacts>) -> Option<&IdentityRule> {
        let level = code.map_or(Level::Claimed, |code| code.level.min(Level::System));
        let rule = self.file.identity.as_ref()?;
        if level >= rule.level || code.is_some_and(|code| rule.approves(code)) {
            return None;
        }
        Some(rule)
    }
}

impl Selection {
    /// Whether a verdict can depend on the server's version, digest or level.
    pub fn reads_code(&self) -> bool {
        self.files().any(|file| file.reads_code)
    }

    /// What the files were selected for.
    pub fn code(&self) -> Option<&CodeFacts> {
        self.code.as_ref()
    }

    /// Whether some file lists the code's digest.
    pub fn approves_code(&self) -> bool {
        let mut rules = self.files().flat_map(|file| &file.identity);
        rules.any(|rule| self.code().is_some_and(|code| rule.approves(code)))
    }

    /// The first `pin` that holds, in a file of either mode.
    pub fn pin_rule(&self, now: Timestamp) -> Option<&RuleId> {
        let mut applied = self.applied.iter();
        applied.find_map(|it| it.file.pin.as_ref().filter(|pin| !it.waives(pin, now)))
    }
}
