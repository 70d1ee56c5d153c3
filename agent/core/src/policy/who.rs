//! Which files apply to a session.

use std::sync::Arc;

use jiff::Timestamp;

use super::Policy;
use super::condition::{Quantifier, Truth};
use super::file::{File, RuleId};
use super::glob::Globs;
use crate::identity::{Caller, ServerName};

#[derive(Debug, Default)]
pub(super) struct Who {
    pub server: Option<Globs>,
    pub user: Option<Globs>,
    pub group: Option<Globs>,
    pub cgroup: Option<Globs>,
}

impl Who {
    fn fits(&self, server: Option<&ServerName>, caller: &Caller) -> Truth {
        let fits = |globs: &Option<Globs>, names: Option<&[String]>| match (globs, names) {
            (None, _) => Truth::True,
            (Some(_), None) => Truth::Unknown,
            (Some(globs), Some(names)) => names.iter().any(|name| globs.fits(name)).into(),
        };
        let fits_one = |globs, name: Option<&String>| fits(globs, name.map(std::slice::from_ref));
        let uid = caller
            .uid
            .map(|uid| fits_one(&self.user, Some(&uid.to_string())));
        Quantifier::All.over([
            fits_one(&self.server, server.map(ToString::to_string).as_ref()),
            fits_one(&self.user, caller.user.as_ref()).max(uid.unwrap_or(Truth::False)),
            fits(&self.group, caller.groups.as_deref()),
            fits_one(&self.cgroup, caller.cgroup.as_ref()),
        ])
    }
}

/// The files that apply to one session.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub(super) server: Option<ServerName>,
    pub(super) applied: Vec<Applied>,
}

#[derive(Clone, Debug)]
pub(super) struct Applied {
    pub file: Arc<File>,
    /// The positions of the file's exceptions that fit the session.
    exceptions: Vec<usize>,
}

impl Applied {
    pub fn waives(&self, rule: &RuleId, now: Timestamp) -> bool {
        let mut fitting = self.exceptions.iter().map(|&at| &self.file.exceptions[at]);
        fitting.any(|exception| now < exception.expires && exception.waive.contains(&rule.text))
    }
}

impl Policy {
    pub fn select(&self, server: &ServerName, caller: &Caller) -> Selection {
        self.select_for(Some(server), caller)
    }

    /// The files that apply when the server is unknown.
    pub fn select_any(&self, caller: &Caller) -> Selection {
        self.select_for(None, caller)
    }

    /// An unknown fact fits `match`, and never `unless` or an exception.
    pub(super) fn select_for(&self, server: Option<&ServerName>, caller: &Caller) -> Selection {
        let fits = |who: &Who| who.fits(server, caller);
        let applies = |file: &&Arc<File>| {
            file.matches.as_ref().map(fits) != Some(Truth::False)
                && file.unless.as_ref().map(fits) != Some(Truth::True)
        };
        let applied = self.files.iter().filter(applies).map(|file| Applied {
            file: Arc::clone(file),
            exceptions: (0..file.exceptions.len())
                .filter(|&at| fits(&file.exceptions[at].who) == Truth::True)
                .collect(),
        });
        Selection {
            server: server.cloned(),
            applied: applied.collect(),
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
        self.files()
            .any(|file| file.enforced && (file.pin.is_some() || !file.hide_rules.is_empty()))
    }

    /// Whether judging may wait on the file system or on the fleet store.
    pub fn may_wait(&self) -> bool {
        self.files()
            .any(|file| file.resolves_paths || file.uses_fleet())
    }

    pub fn reads_history(&self) -> bool {
        self.files().any(|file| file.reads_history)
    }

    /// The enforced files whose `pin` holds.
    pub fn pinning(&self, now: Timestamp) -> impl Iterator<Item = &File> {
        let pins = move |applied: &&Applied| {
            let pin = applied.file.pin.as_ref();
            applied.file.enforced && pin.is_some_and(|pin| !applied.waives(pin, now))
        };
        self.applied
            .iter()
            .filter(pins)
            .map(|applied| &*applied.file)
    }

    /// Whether a tool is kept out of `tools/list`.
    pub fn hides(&self, tool: &str, changed: bool, now: Timestamp) -> bool {
        let mut enforced = self.applied.iter().filter(|applied| applied.file.enforced);
        enforced.any(|applied| applied.hiding(tool, changed, now).is_some())
    }
}

impl Applied {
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
