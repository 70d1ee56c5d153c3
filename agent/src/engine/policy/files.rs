//! Reads policy files from disk.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use mcpfence_core::policy::{self, Diagnostic, Entry, Loaded, MAX_FILE_BYTES, Severity, Source};
use nix::unistd::{Group, User, geteuid};
use serde::{Deserialize, Serialize};

/// Loads a file or a directory with every warning, whoever owns it.
pub fn read_policy(path: &Path) -> Loaded {
    OnDisk::read(path, |_| None).load("")
}

/// The bytes of a policy, and what went wrong in reading them.
#[derive(Default)]
pub(crate) struct OnDisk {
    pub sources: Vec<Source>,
    is_directory: bool,
    diagnostics: Vec<Diagnostic>,
}

/// Gives a complaint about a file's owner or mode, and its cure.
type Check = fn(&Metadata) -> Option<(String, &'static str)>;

impl OnDisk {
    /// Refuses what another user could change.
    pub(crate) fn read_trusted(path: &Path) -> Self {
        Self::read(path, |metadata| {
            open_to_others(metadata).or_else(|| owned_by_another(metadata))
        })
    }

    /// The policy of a command that root runs. It belongs to whoever called sudo, unknown to us.
    pub(crate) fn read_for_command(path: &Path) -> Self {
        Self::read(path, open_to_others)
    }

    fn read(path: &Path, check: Check) -> Self {
        let mut found = Self::default();
        let result = match fs::metadata(path) {
            Ok(metadata) if metadata.is_dir() => found.directory(path, &metadata, check),
            _ => found.file(path, check),
        };
        found.note_failure(path, result);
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

    fn directory(&mut self, path: &Path, metadata: &Metadata, check: Check) -> io::Result<()> {
        self.is_directory = true;
        self.note_complaint(path, check(metadata));
        let mut names = fs::read_dir(path)?
            .map(|entry| entry.map(|entry| entry.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        for name in names {
            let path = path.join(&name);
            match Entry::named(&name.to_string_lossy()) {
                Entry::Policy => {
                    let result = self.file(&path, check);
                    self.note_failure(&path, result);
                }
                Entry::Stray => {
                    let fix = "only .yaml, .yml and .json files directly in the directory are";
                    self.note(Severity::Warning, &path, "this is not loaded", Some(fix));
                }
                Entry::Ignored => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path, check: Check) -> io::Result<()> {
        // In a directory, a named pipe with no writer would hang the daemon.
        let flags = if self.is_directory {
            libc::O_NONBLOCK
        } else {
            0
        };
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(flags)
            .open(path)?;
        self.note_complaint(path, check(&file.metadata()?));
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        let path = path.to_string_lossy().into_owned();
        self.sources.push(Source { path, bytes });
        Ok(())
    }

    fn note_failure(&mut self, path: &Path, result: io::Result<()>) {
        if let Err(error) = result {
            self.note(
                Severity::Error,
                path,
                &format!("cannot read it: {error}"),
                None,
            );
        }
    }

    fn note_complaint(&mut self, path: &Path, complaint: Option<(String, &str)>) {
        if let Some((message, command)) = complaint {
            let fix = format!("run `{command} {}`", path.display());
            self.note(Severity::Error, path, &message, Some(&fix));
        }
    }

    fn note(&mut self, severity: Severity, path: &Path, message: &str, fix: Option<&str>) {
        self.diagnostics.push(Diagnostic::about(
            severity,
            &path.to_string_lossy(),
            message,
            fix,
        ));
    }
}

/// Many systems let a user's own group write their files, and that group has no other member.
fn open_to_others(metadata: &Metadata) -> Option<(String, &'static str)> {
    let is_own_group = || {
        let owner = User::from_uid(metadata.uid().into()).ok()??;
        let group = Group::from_gid(metadata.gid().into()).ok()??;
        Some(!owner.uid.is_root() && group.name == owner.name && group.mem.is_empty())
    };
    let mode = metadata.mode() & 0o7777;
    let is_open = mode & 0o002 != 0 || (mode & 0o020 != 0 && is_own_group() != Some(true));
    is_open.then(|| {
        (
            format!("others can write to it (mode {mode:o})"),
            "chmod go-w",
        )
    })
}

/// Root is trusted, and so is whoever started us through sudo.
fn owned_by_another(metadata: &Metadata) -> Option<(String, &'static str)> {
    let owner = metadata.uid();
    let is_sudoer = std::env::var("SUDO_UID").is_ok_and(|uid| uid == owner.to_string());
    let is_trusted = owner == 0 || owner == geteuid().as_raw() || is_sudoer;
    (!is_trusted).then(|| {
        (
            format!("others can write to it (its owner is uid {owner})"),
            "chown root",
        )
    })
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
