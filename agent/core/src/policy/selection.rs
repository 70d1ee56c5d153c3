//! Which files apply to a session.

use std::sync::Arc;

use jiff::Timestamp;

use super::condition::Truth;
use super::confine::Confine;
use super::who::{fits, spelt_out};
use super::{File, Policy, RuleId};
use crate::code::{CodeFacts, Version};
use crate::identity::{Caller, ServerName};

/// The files that apply to one session.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) server: Option<ServerName>,
    pub(super) code: Option<CodeFacts>,
    pub(super) applied: Vec<AppliedFile>,
}

#[derive(Clone, Debug)]
pub(super) struct AppliedFile {
    pub file: Arc<File>,
    /// The positions of the file's exceptions that fit the session.
    exceptions: Vec<usize>,
}

impl AppliedFile {
    pub fn waives(&self, rule: &RuleId, now: Timestamp) -> bool {
        let mut fitting = self.exceptions.iter().map(|&at| &self.file.exceptions[at]);
        fitting.any(|exception| now < exception.expires && exception.waive.contains(&rule.text))
    }
}

impl Policy {
    pub fn select(&self, server: &ServerName, caller: &Caller) -> Selection {
        self.select_for(std::slice::from_ref(server), caller)
    }

    /// The files that apply when the server is unknown.
    pub fn select_any(&self, caller: &Caller) -> Selection {
        self.select_for(&[], caller)
    }

    /// Whether some file has `pin`, for whatever server.
    pub fn pins(&self) -> bool {
        self.files.iter().any(|file| file.pin.is_some())
    }

    /// Whether some file has `confine`, for whatever server.
    pub fn confines(&self) -> bool {
        self.files.iter().any(|file| file.confine.is_some())
    }

    /// Whether some file's `match` names this server, which shows that it is one.
    pub fn names_server(&self, names: &[ServerName]) -> bool {
        let names = spelt_out(names);
        let mut matches = self.files.iter().filter_map(|file| file.matches.as_ref());
        matches.any(|who| {
            who.named_servers.is_some() && fits(&who.named_servers, names.as_deref()) == Truth::True
        })
    }

    /// `server` holds the server's name and then its former ones, any of which may fit.
    pub fn select_for(&self, server: &[ServerName], caller: &Caller) -> Selection {
        self.select_for_code(server, None, caller)
    }

    /// An unknown fact fits `match`, and never `unless` or an exception.
    pub fn select_for_code(
        &self,
        server: &[ServerName],
        code: Option<&CodeFacts>,
        caller: &Caller,
    ) -> Selection {
        let version = code.and_then(|code| Version::parse(code.version.as_ref()?));
        let version = version.as_ref();
        let mut applied = Vec::new();
        for file in &self.files {
            let matches = file
                .matches
                .as_ref()
                .map(|who| who.fits(server, version, caller));
            let unless = file
                .unless
                .as_ref()
                .map(|who| who.fits(server, version, caller));
            if matches == Some(Truth::False) || unless == Some(Truth::True) {
                continue;
            }
            applied.push(AppliedFile {
                file: Arc::clone(file),
                exceptions: (0..file.exceptions.len())
                    .filter(|&at| {
                        file.exceptions[at].who.fits(server, version, caller) == Truth::True
                    })
                    .collect(),
            });
        }
        Selection {
            server: server.first().cloned(),
            code: code.cloned(),
            applied,
        }
    }
}

impl Selection {
    /// Adds the files of another policy, which can only make this one stricter.
    pub fn extend(&mut self, other: Self) {
        self.applied.extend(other.applied);
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.applied.iter().map(|applied| &*applied.file)
    }

    pub fn enforces(&self) -> bool {
        self.files().any(File::enforced)
    }

    pub fn may_hide(&self) -> bool {
        self.files().any(|file| {
            file.enforced
                && (file.pin.is_some() || !file.hide_rules.is_empty() || file.hides_poisoned())
        })
    }

    /// Whether judging may wait on the file system or on the fleet store.
    pub fn may_wait(&self) -> bool {
        self.files()
            .any(|file| file.resolves_paths || file.uses_fleet())
    }

    pub fn uses_fleet(&self) -> bool {
        self.files().any(File::uses_fleet)
    }

    pub fn reads_history(&self) -> bool {
        self.files().any(|file| file.reads_history)
    }

    /// Those that hold, in files of either mode.
    pub fn confines(&self, now: impl Fn() -> Timestamp) -> Vec<Arc<Confine>> {
        let applied = self.applied.iter();
        let holding = applied.filter_map(|it| {
            it.file
                .confine
                .as_ref()
                .filter(|rule| !it.waives(&rule.id, now()))
        });
        holding.cloned().collect()
    }

    /// The enforced files whose `pin` holds.
    pub fn pinning(&self, now: Timestamp) -> impl Iterator<Item = &File> {
        let pinning = self.applied.iter().filter(move |applied| {
            let pin = applied.file.pin.as_ref();
            applied.file.enforced && pin.is_some_and(|pin| !applied.waives(pin, now))
        });
        pinning.map(|applied| &*applied.file)
    }

    /// The enforced files that hide a poisoned tool.
    pub fn hiding_poisoned(&self) -> impl Iterator<Item = &File> {
        self.files().filter(|file| file.hides_poisoned())
    }

    /// Whether a tool is kept out of `tools/list`.
    pub fn hides(&self, tool: &str, changed: bool, now: Timestamp) -> bool {
        let mut enforced = self.applied.iter().filter(|applied| applied.file.enforced);
        enforced.any(|applied| applied.hiding(tool, changed, now).is_some())
    }
}

impl AppliedFile {
    /// The rule that hides a tool.
    pub fn hiding(&self, tool: &str, changed: bool, now: Timestamp) -> Option<&RuleId> {
        let file = &self.file;
        let hidden = file.hide.fitting(tool).into_iter();
        hidden
            .map(|at| &file.hide_rules[at])
            .chain(file.pin.iter().filter(|_| changed))
            .find(|rule| !self.waives(rule, now))
    }
}
