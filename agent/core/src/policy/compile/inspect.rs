//! Compiles `inspect`.

use regex::bytes::RegexBuilder;

use super::compiler::Compiler;
use crate::policy::At;
use crate::policy::document::{ArgumentAction, DefinitionAction, ResultAction, WrittenInspect};
use crate::policy::file::{Check, Inspect};
use crate::record::Treatment;
use crate::secret::OwnFormat;

/// Anything shorter turns up in ordinary text.
const MIN_SECRET_BYTES: usize = 8;
const MAX_KIND_BYTES: usize = 32;
const MAX_FORMATS: usize = 64;
const MAX_REGEX_BYTES: usize = 256 << 10;

impl Compiler {
    pub(super) fn inspect(&mut self, written: WrittenInspect) -> Inspect {
        let mut inspect = Inspect::default();
        if let Some(results) = written.results {
            let treatment = match results.value {
                ResultAction::Record => Treatment::Recorded,
                ResultAction::Redact => Treatment::Redacted,
                ResultAction::Deny => Treatment::Denied,
            };
            let id = self.id("/inspect/results", results.place());
            inspect.results = Some(Check { id, treatment });
            if treatment > Treatment::Recorded {
                inspect.placeholder = Some(self.id("/inspect/placeholder", results.place()));
            }
        }
        if let Some(arguments) = written.arguments {
            let treatment = match arguments.value {
                ArgumentAction::Record => Treatment::Recorded,
                ArgumentAction::Deny => Treatment::Denied,
            };
            let id = self.id("/inspect/arguments", arguments.place());
            inspect.arguments = Some(Check { id, treatment });
        }
        if let Some(definitions) = written.definitions {
            let treatment = match definitions.value {
                DefinitionAction::Record => Treatment::Recorded,
                DefinitionAction::Hide => Treatment::Hidden,
            };
            let id = self.id("/inspect/definitions", definitions.place());
            inspect.definitions = Some(Check { id, treatment });
        }
        let except = written.except.unwrap_or_default();
        let patterns = written.patterns.unwrap_or_default();
        if let Some(unused) = except.iter().chain(patterns.values()).next()
            && inspect.results.is_none()
            && inspect.arguments.is_none()
        {
            let problem = "this has no effect, since no secrets are looked for";
            self.warn_at(unused.place(), problem, "add `results` or `arguments`");
        }
        if let Some(excess) = patterns.values().nth(MAX_FORMATS) {
            let problem = format!("a file may have at most {MAX_FORMATS} patterns");
            self.error_at(excess.place(), problem, "join some with `|`");
        }
        inspect.except = self.globs(&except);
        for (kind, pattern) in patterns.into_iter().take(MAX_FORMATS) {
            inspect.formats.extend(self.own_format(kind, &pattern));
        }
        inspect
    }

    fn own_format(&mut self, kind: String, pattern: &At<String>) -> Option<OwnFormat> {
        let at = pattern.place();
        let is_word = kind.starts_with(|it: char| it.is_ascii_alphanumeric())
            && kind
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-_".contains(it));
        if !is_word || kind.len() > MAX_KIND_BYTES {
            let fix = format!("use at most {MAX_KIND_BYTES} letters, digits, `-` and `_`");
            self.error_at(
                at,
                "this pattern's name cannot stand in a placeholder",
                &fix,
            );
            return None;
        }
        let mut parser = regex_syntax::ParserBuilder::new();
        let parsed = parser.unicode(false).utf8(false).build().parse(pattern);
        let parsed = parsed.map_err(crate::policy::condition::invalid_regex);
        let parsed = self.ok(parsed.map_err(|mistake| mistake.or_at(at)))?;
        let properties = parsed.properties();
        if properties.minimum_len() < Some(MIN_SECRET_BYTES) {
            let problem =
                format!("this pattern can match fewer than {MIN_SECRET_BYTES} characters");
            self.error_at(at, problem, "give the secret's prefix and its length");
            return None;
        }
        if properties.look_set().contains_anchor_haystack() {
            let problem = "`^` and `$` never fit a secret inside a message";
            self.error_at(at, problem, r"use `\b`");
            return None;
        }
        let mut builder = RegexBuilder::new(pattern);
        let Ok(regex) = builder.unicode(false).size_limit(MAX_REGEX_BYTES).build() else {
            self.error_at(at, "this regex is too large", "use smaller counts");
            return None;
        };
        Some(OwnFormat { kind, regex })
    }
}
