//! The state of one file's compilation. The other files here add a method for each part of a file.

use std::collections::{HashMap, HashSet};

use crate::policy::glob::Globs;
use crate::policy::syntax::{LineColumn, Mistake};
use crate::policy::{At, File, RuleId, Scope, Severity};

pub(super) struct Compiler {
    pub file: File,
    pub key_prefix: String,
    /// The position of each counter in the file.
    pub counters: HashMap<(String, Scope), usize>,
    pub ids: HashSet<String>,
    pub problems: Vec<(Severity, Mistake)>,
}

impl Compiler {
    /// An exception names a rule by its id, so no two may have the same.
    pub fn id(&mut self, pointer: &str, at: LineColumn) -> RuleId {
        let text = format!("{}#{pointer}", self.file.name);
        if !self.ids.insert(text.clone()) {
            let problem = at.problem(format!("two rules have the id `{pointer}`"));
            self.error(problem.fix("rename or remove one"));
        }
        RuleId { text, at }
    }

    pub fn globs<'a>(&mut self, patterns: impl IntoIterator<Item = &'a At<String>>) -> Globs {
        self.ok(Globs::new(patterns)).unwrap_or_default()
    }

    pub fn ok<T>(&mut self, result: Result<T, Mistake>) -> Option<T> {
        result.map_err(|problem| self.error(problem)).ok()
    }

    pub fn error(&mut self, problem: Mistake) {
        self.problems.push((Severity::Error, problem));
    }

    /// An error at a place, with the advice on how to mend it.
    pub fn error_at(&mut self, at: LineColumn, message: impl Into<String>, fix: &str) {
        self.error(at.problem(message).fix(fix));
    }

    pub fn warn_at(&mut self, at: LineColumn, message: impl Into<String>, fix: &str) {
        self.warn(at.problem(message).fix(fix));
    }

    pub fn warn(&mut self, problem: Mistake) {
        self.problems.push((Severity::Warning, problem));
    }
}

/// An empty text would leave the model with no reason.
pub(super) fn message(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.trim().is_empty())
}

/// One step of a JSON pointer.
pub(super) fn escape(key: &str) -> String {
    crate::text::printable(key)
        .replace('~', "~0")
        .replace('/', "~1")
}
