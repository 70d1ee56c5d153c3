//! One file's `inspect`, for one call.

use std::collections::BTreeMap;

use super::Evaluator;
use crate::judge::CallKind;
use crate::policy::selection::AppliedFile;
use crate::policy::{Arguments, Finding, Retry};
use crate::record::Treatment;
use crate::risk::Class;
use crate::secret;

const POISONED: &str = "This tool's definition looks like an attack, and waits for review.";
const PLACEHOLDER: &str = "The arguments hold a placeholder for a secret, and writing it would destroy the real one. Change only the lines around it.";

impl<'a> Evaluator<'a, '_> {
    pub(super) fn inspect(&mut self, applied: &'a AppliedFile) -> Result<(), Finding<'a>> {
        let arguments = self.inspect_arguments(applied);
        if let Some(check) = &applied.file.inspect.definitions
            && self.request.poisoned
            && check.treatment == Treatment::Hidden
            && self.is_in_force(applied, &check.id)
        {
            self.trace(&check.id, "fired", Vec::new());
            return Err(Finding::new(&check.id, POISONED, Retry::Never));
        }
        arguments?;
        if let Some(rule) = &applied.file.inspect.placeholder
            && self.request.class.is_some_and(|class| class != Class::Read)
            && has_placeholder(self.request.args)
            && self.is_in_force(applied, rule)
        {
            self.trace(rule, "fired", Vec::new());
            return Err(Finding::new(rule, PLACEHOLDER, Retry::WithOtherArguments));
        }
        Ok(())
    }

    /// A file's own formats are looked for even with no `arguments`, since the trail cannot mask them.
    fn inspect_arguments(&mut self, applied: &'a AppliedFile) -> Result<(), Finding<'a>> {
        let inspect = &applied.file.inspect;
        let check = inspect
            .arguments
            .as_ref()
            .filter(|_| !self.request.kind.is_server_request());
        if check.is_none() && inspect.formats.is_empty() {
            return Ok(());
        }
        let mut counts = BTreeMap::new();
        match self.request.args {
            Arguments::Whole(Some(args)) => {
                let text = args.raw().as_bytes();
                for secret in applied.secrets(&secret::find(text), text) {
                    *counts.entry(secret.kind.into_owned()).or_default() += 1;
                }
            }
            Arguments::Kept(kept) if kept.had_secret => counts.extend([("as recorded".into(), 1)]),
            Arguments::Whole(None) | Arguments::Kept(_) => {}
        }
        self.result.secrets.extend(counts.clone());
        let Some(check) = check else {
            return Ok(());
        };
        if counts.is_empty() {
            self.trace(&check.id, "passed", Vec::new());
            return Ok(());
        }
        let tool = Some(self.request.name).filter(|_| self.request.kind == CallKind::Tool);
        let treatment = applied.treatment(check, tool, self.request.now);
        self.result
            .remedy
            .add(treatment, applied.file.enforced, check.id.as_str());
        if treatment == Treatment::Recorded {
            self.trace(&check.id, "recorded", Vec::new());
            return Ok(());
        }
        self.trace(&check.id, "fired", Vec::new());
        let kinds = Vec::from_iter(counts.into_keys()).join(", ");
        let reason = format!("The arguments hold a secret ({kinds}).");
        Err(Finding::new(&check.id, reason, Retry::WithOtherArguments))
    }
}

fn has_placeholder(args: Arguments<'_>) -> bool {
    match args {
        Arguments::Whole(args) => {
            args.is_some_and(|it| secret::has_placeholder(it.raw().as_bytes()))
        }
        Arguments::Kept(kept) => kept.had_placeholder,
    }
}
