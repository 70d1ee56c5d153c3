//! Checks the owners of a policy's files, and loads them.

use std::path::Path;

use jiff::Timestamp;
use mcpfence_core::policy::{self, Diagnostic, Entry, Loaded, Severity, Source};
use mcpfence_link::policy_files::{Ownership, PolicyFiles};
use nix::unistd::{Group, User};
use serde::{Deserialize, Serialize};

/// Loads a file or a directory with every warning, whoever owns it.
pub fn read_policy(path: &Path) -> Loaded {
    OnDisk::checked(PolicyFiles::read(path), |_| None).load("")
}

/// The bytes of a policy, and what went wrong in reading them.
#[derive(Default)]
pub(crate) struct OnDisk {
    pub sources: Vec<Source>,
    is_directory: bool,
    diagnostics: Vec<Diagnostic>,
}

/// Gives a complaint about a file's owner or mode, and its cure.
type Check = fn(Ownership) -> Option<(String, &'static str)>;

impl OnDisk {
    /// Refuses what another user could change.
    pub(crate) fn trusted(files: PolicyFiles) -> Self {
        Self::checked(files, |file| {
            open_to_others(file).or_else(|| owned_by_another(file))
        })
    }

    /// The policy of a command that root runs. It belongs to whoever called sudo, unknown to us.
    pub(crate) fn of_command(files: PolicyFiles) -> Self {
        Self::checked(files, open_to_others)
    }

    /// A bundle's files, for which a signature vouches in place of an owner.
    pub(crate) fn signed(sources: Vec<Source>) -> Self {
        Self {
            sources,
            ..Self::default()
        }
    }

    fn checked(files: PolicyFiles, check: Check) -> Self {
        let mut found = Self::default();
        if let Some((path, ownership)) = files.directory {
            found.is_directory = true;
            found.note_complaint(&path, check(ownership));
        }
        for entry in files.entries {
            let path = entry.path;
            match entry.content {
                Some(Ok(content)) => {
                    found.note_complaint(&path, check(content.ownership));
                    let bytes = content.bytes;
                    found.sources.push(Source { path, bytes });
                }
                Some(Err(error)) => found.note(
                    Severity::Error,
                    &path,
                    &format!("cannot read it: {error}"),
                    None,
                ),
                None if Entry::named(path.rsplit('/').next().unwrap_or_default())
                    == Entry::Stray =>
                {
                    let fix = "only .yaml, .yml and .json files directly in the directory are";
                    found.note(Severity::Warning, &path, "this is not loaded", Some(fix));
                }
                None => {}
            }
        }
        found
    }

    pub(crate) fn load(&self, realm: &str) -> Loaded {
        let Loaded {
            policy,
            diagnostics,
        } = policy::load_in(realm, &self.sources);
        let policy = policy.filter(|_| !self.diagnostics.iter().any(Diagnostic::is_error));
        let timely = policy
            .iter()
            .flat_map(|policy| policy.warnings(Timestamp::now(), self.is_directory));
        Loaded {
            diagnostics: self
                .diagnostics
                .iter()
                .cloned()
                .chain(diagnostics)
                .chain(timely)
                .collect(),
            policy,
        }
    }

    fn note_complaint(&mut self, path: &str, complaint: Option<(String, &str)>) {
        if let Some((message, command)) = complaint {
            let fix = format!("run `{command} {path}`");
            self.note(Severity::Error, path, &message, Some(&fix));
        }
    }

    fn note(&mut self, severity: Severity, path: &str, message: &str, fix: Option<&str>) {
        self.diagnostics
            .push(Diagnostic::about(severity, path, message, fix));
    }
}

fn open_to_others(file: Ownership) -> Option<(String, &'static str)> {
    let mode = file.mode;
    if mode & 0o002 == 0 && (mode & 0o020 == 0 || has_owner_s_own_group(file) == Some(true)) {
        return None;
    }
    Some((
        format!("others can write to it (mode {mode:o})"),
        "chmod go-w",
    ))
}

/// Many systems let a user's own group write their files, and that group has no other member.
fn has_owner_s_own_group(file: Ownership) -> Option<bool> {
    let owner = User::from_uid(file.uid.into()).ok()??;
    let group = Group::from_gid(file.gid.into()).ok()??;
    Some(!owner.uid.is_root() && group.name == owner.name && group.mem.is_empty())
}

/// Root is trusted, and so is whoever started us through sudo.
fn owned_by_another(file: Ownership) -> Option<(String, &'static str)> {
    let owner = file.uid;
    if owner == 0 || std::env::var("SUDO_UID").is_ok_and(|uid| uid == owner.to_string()) {
        return None;
    }
    Some((
        format!("others can write to it (its owner is uid {owner})"),
        "chown root",
    ))
}

/// A copy of a policy for the state directory: each file's path and text.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SavedFiles(Vec<(String, String)>);

impl SavedFiles {
    /// The files have loaded, so each can be decoded.
    pub(crate) fn of(sources: &[Source]) -> Self {
        let text = |source: &Source| policy::decode(source).unwrap_or_default();
        Self(
            sources
                .iter()
                .map(|source| (source.path.clone(), text(source)))
                .collect(),
        )
    }

    pub(crate) fn sources(&self) -> Vec<Source> {
        let files = self.0.iter().cloned();
        files
            .map(|(path, text)| Source {
                path,
                bytes: text.into(),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use mcpfence_link::policy_files::{MAX_READ_BYTES, is_policy_name};

    use super::*;

    #[test]
    fn the_monitor_reads_just_what_the_loader_loads() {
        assert_eq!(MAX_READ_BYTES, policy::MAX_FILE_BYTES as u64 + 1);
        for start in ["", "a", ".a", "#a", "~a", "readme"] {
            for end in [
                "",
                "json",
                ".json",
                ".YAML",
                ".yml",
                ".yml~",
                ".yaml.bak",
                ".txt",
            ] {
                let name = format!("{start}{end}");
                assert_eq!(
                    is_policy_name(&name),
                    Entry::named(&name) == Entry::Policy,
                    "{name}"
                );
            }
        }
    }
}
