//! Reads policy files from disk.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use jiff::Timestamp;
use mcpfence_core::policy::{self, Diagnostic, Entry, Loaded, MAX_FILE_BYTES, Severity, Source};

/// Loads a file or a directory with every warning, whoever owns it.
pub fn read_policy(path: &Path) -> Loaded {
    OnDisk::read(path, |_| None).load("")
}

/// The bytes of a policy, and what went wrong in reading them.
#[derive(Default)]
pub(super) struct OnDisk {
    pub sources: Vec<Source>,
    is_directory: bool,
    diagnostics: Vec<Diagnostic>,
}

/// Gives a complaint about a file's owner or mode, and its cure.
type Check = fn(&Metadata) -> Option<(String, &'static str)>;

impl OnDisk {
    /// Refuses what another user could change.
    pub fn read_trusted(path: &Path) -> Self {
        Self::read(path, others_can_write)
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

    pub fn load(&self, realm: &str) -> Loaded {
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

/// Root is trusted, and so is whoever started us through sudo, with their own group.
fn others_can_write(metadata: &Metadata) -> Option<(String, &'static str)> {
    let is_sudoers = |variable, id: u32| {
        id != 0 && std::env::var(variable).is_ok_and(|value| value == id.to_string())
    };
    let (owner, mode) = (metadata.uid(), metadata.mode());
    let by_sudoer = is_sudoers("SUDO_UID", owner);
    let own_group = by_sudoer && is_sudoers("SUDO_GID", metadata.gid());
    if mode & 0o002 != 0 || (mode & 0o020 != 0 && !own_group) {
        Some((
            format!("others can write to it (mode {:o})", mode & 0o7777),
            "chmod go-w",
        ))
    } else if owner != 0 && owner != rustix::process::geteuid().as_raw() && !by_sudoer {
        Some((
            format!("others can write to it (its owner is uid {owner})"),
            "chown root",
        ))
    } else {
        None
    }
}
