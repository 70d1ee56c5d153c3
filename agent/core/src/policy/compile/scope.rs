//! `match`, `unless` and `exceptions`.

use jiff::Timestamp;

use super::Compiler;
use crate::policy::At;
use crate::policy::document::{WrittenException, WrittenWho};
use crate::policy::file::Exception;
use crate::policy::glob::Globs;
use crate::policy::syntax::suggest;
use crate::policy::who::Who;

/// A date means its start in UTC.
fn expiry(text: &str) -> Result<Timestamp, jiff::Error> {
    text.parse()
        .or_else(|_| format!("{text}T00:00:00Z").parse())
}

impl Compiler {
    pub(super) fn sessions(
        &mut self,
        matches: Option<At<WrittenWho>>,
        unless: Option<At<WrittenWho>>,
    ) {
        self.file.matches = matches.and_then(|who| self.who(&who));
        if let Some(unless) = unless {
            self.file.unless = self.who(&unless);
            if self.file.unless.is_none() {
                let message = "an empty `unless` would turn the file off";
                let fix = "remove it, or name a server, client, user, group or cgroup";
                self.error_at(unless.place(), message, fix);
            }
        }
    }

    pub(super) fn exception(&mut self, written: At<WrittenException>) {
        let who = self.who(&written.matches).unwrap_or_else(|| {
            let message = "an empty `match` would waive the rules for everyone";
            let fix = "remove the exception, or write `user: [\"*\"]` if that is meant";
            self.error_at(written.place(), message, fix);
            Who::default()
        });
        let waived = written.waive.iter().flat_map(|rule| self.waived(rule));
        let waive = waived.collect();
        let at = written.expires.place();
        let text = &written.expires.value;
        let Ok(expires) = expiry(text) else {
            let message = format!("`{text}` is not a date, or a time with a zone");
            let fix = "write it as 2030-01-15 or 2030-01-15T17:00:00Z";
            return self.error_at(at, message, fix);
        };
        self.file.exceptions.push(Exception {
            who,
            waive,
            expires,
            at,
            reason: written.value.reason,
        });
    }

    /// The ids that a waiver stands for: one, or with `/hide` all of that list.
    fn waived(&mut self, rule: &At<String>) -> Vec<String> {
        let stem = format!("{}#", self.file.name);
        let pointer = rule
            .strip_prefix(&stem)
            .or(rule.strip_prefix('#'))
            .unwrap_or(rule);
        let id = format!("{stem}{pointer}");
        if self.ids.contains(&id) {
            return vec![id];
        }
        let hiding = &self.file.hide_rules;
        if pointer == "/hide" && !hiding.is_empty() {
            return hiding.iter().map(|rule| rule.text.clone()).collect();
        }
        let pointers = self.ids.iter().filter_map(|id| id.strip_prefix(&stem));
        let mut pointers: Vec<_> = pointers.collect();
        pointers.sort_unstable();
        let fix = match pointer.split_once("#/") {
            Some(_) => "an exception can waive only the rules of its own file".into(),
            None => suggest(pointer, pointers),
        };
        let message = format!("this file has no rule `{}`", rule.value);
        self.error(rule.place().problem(message).fix(fix));
        Vec::new()
    }

    /// `None` if it has no key, and so fits every session.
    fn who(&mut self, who: &WrittenWho) -> Option<Who> {
        let keys = [&who.server, &who.client, &who.user, &who.group, &who.cgroup];
        if let Some(version) = who.version.as_ref().filter(|_| who.server.is_none()) {
            let message = "a `version` with no `server` would fit unrelated servers";
            self.error_at(version.place(), message, "name the server beside it");
        }
        if keys.iter().all(|list| list.is_none()) {
            return None;
        }
        self.lint_who(who);
        let [server, client, user, group, cgroup] =
            keys.map(|list| list.as_ref().map(|list| self.globs(list.iter())));
        let patterns = who.server.iter().flat_map(|list| list.iter());
        let named = patterns.filter(|pattern| names_one(pattern));
        Some(Who {
            server,
            named_servers: Globs::new(named).ok(),
            version: who.version.as_ref().map(|it| self.version_range(it)),
            client,
            user,
            group,
            cgroup,
        })
    }
}

/// Whether the last part of a pattern says more than `*` or `*.py` does.
fn names_one(pattern: &str) -> bool {
    let last = pattern.rsplit(['/', ':']).next().unwrap_or(pattern);
    let stem = last.split('.').next().unwrap_or(last);
    stem.contains(char::is_alphanumeric)
}
