//! From files to a policy: all of them, or none.

use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;

use super::compile::compile;
use super::document::Scope;
use super::syntax::{Mistake, SourceText};
use super::{Diagnostic, File, Policy, Severity, Source};
use crate::json::Json;
use crate::text;

/// A file's findings beyond this many are left out.
const MAX_DIAGNOSTICS: usize = 100;
const HASH_DIGITS: usize = 16;

#[derive(Debug, Default)]
pub struct Loaded {
    /// Absent if any diagnostic is an error.
    pub policy: Option<Policy>,
    pub diagnostics: Vec<Diagnostic>,
}

/// What to do with an entry of a policy directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Policy,
    /// A hidden file, a backup or a note.
    Ignored,
    /// It is not loaded, and someone may think that it is.
    Stray,
}

impl Entry {
    pub fn named(name: &str) -> Self {
        const IGNORED: [&str; 12] = [
            "bak", "backup", "old", "orig", "rej", "save", "swp", "swo", "tmp", "disabled", "md",
            "example",
        ];
        const PACKAGERS: [&str; 3] = ["dpkg-", "rpm", "ucf-"];
        let name = name.to_ascii_lowercase();
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        if name.starts_with(['.', '#', '~']) || name.ends_with('~') {
            Self::Ignored
        } else if matches!(extension, "json" | "yaml" | "yml") {
            Self::Policy
        } else if name.starts_with("readme")
            || IGNORED.contains(&extension)
            || PACKAGERS.iter().any(|start| extension.starts_with(start))
        {
            Self::Ignored
        } else {
            Self::Stray
        }
    }
}

pub fn load(sources: &[Source]) -> Loaded {
    load_in("", sources)
}

/// Files that are loaded in one realm share no counter with those of another.
pub fn load_in(realm: &str, sources: &[Source]) -> Loaded {
    let mut files: Vec<Arc<File>> = Vec::new();
    let mut diagnostics = Vec::new();
    let mut hasher = blake3::Hasher::new();
    for source in sources {
        match load_file(source, realm, &mut hasher, &mut diagnostics) {
            Err(error) => diagnostics.push(error),
            Ok(file) => {
                if let Some(twin) = files.iter().find(|other| other.name == file.name) {
                    let message = format!("its rule ids would be those of {}", twin.path);
                    let problem = Mistake::new(message).fix("rename one");
                    diagnostics.push(problem.into_diagnostic(Severity::Error, &file.path));
                }
                files.push(Arc::new(file));
            }
        }
    }
    let mut hash = None;
    if !files.is_empty() {
        hash = Some(hasher.finalize().to_hex()[..HASH_DIGITS].to_owned());
    }
    let mut policy = None;
    if !diagnostics.iter().any(Diagnostic::is_error) {
        policy = Some(Policy { files, hash });
    }
    Loaded {
        policy,
        diagnostics,
    }
}

fn load_file(
    source: &Source,
    realm: &str,
    hasher: &mut blake3::Hasher,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<File, Diagnostic> {
    let text = SourceText::decode(source)?;
    let tree = text.tree().map_err(|problem| text.error(problem))?;
    let document = tree.read().map_err(|problem| text.error(problem))?;
    let stem = Path::new(&source.path).file_stem().unwrap_or_default();
    let name = text::printable(&stem.to_string_lossy()).into_owned();

    // The hash is of the content, so comments, layout and encoding do not change it.
    let mut json = Vec::new();
    tree.write_json(&mut json);
    drop(tree);
    let mut canonical = format!("{name}/").into_bytes();
    if let Ok(json) = Json::parse(&json) {
        json.canonical(&mut canonical);
    }
    hasher.update(&canonical);

    let (file, mut problems) = compile(document, &name, &source.path, realm);
    problems.sort_by_key(|(severity, problem)| {
        (*severity != Severity::Error, problem.at.map(|at| at.line))
    });
    let problems = problems.into_iter().take(MAX_DIAGNOSTICS);
    diagnostics.extend(problems.map(|(severity, problem)| text.diagnostic(severity, problem)));
    Ok(file)
}

impl Policy {
    /// The warnings that depend on the time, and on whether the files came from a directory.
    pub fn warnings(&self, now: Timestamp, in_directory: bool) -> Vec<Diagnostic> {
        let mut warnings = Vec::new();
        for file in &self.files {
            for problem in file.warnings(now, in_directory) {
                warnings.push(problem.into_diagnostic(Severity::Warning, &file.path));
            }
        }
        warnings
    }

    /// The errors of this policy on a host that has no fleet store.
    pub fn needs_fleet_store(&self) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for file in &self.files {
            for (limit, counter) in file.limits() {
                if counter.scope == Scope::Fleet {
                    let message = "`scope: fleet` needs a fleet store, and none is configured";
                    let fix = "pass --fleet-store URL, or set `fleet_store` under [judge]";
                    let problem = limit.id.at.problem(message).fix(fix);
                    errors.push(problem.into_diagnostic(Severity::Error, &file.path));
                }
            }
        }
        errors
    }
}

impl File {
    fn warnings(&self, now: Timestamp, in_directory: bool) -> Vec<Mistake> {
        const ADD_MATCH: &str = "add `match: {server: [...]}`";
        let mut problems = Vec::new();
        if self.matches.is_none() {
            if in_directory && let Some(rule) = &self.default_deny {
                let message =
                    "`default: deny` with no `match` denies the tools of every other server too";
                problems.push(rule.at.problem(message).fix(ADD_MATCH));
            }
            if let Some(at) = self.intercept {
                let message = "Intercept applied this file to one server, and here it governs all";
                problems.push(at.problem(message).fix(ADD_MATCH));
            }
        }
        for expired in self.exceptions.iter().filter(|it| it.expires <= now) {
            let message = format!(
                "this exception ({}) expired at {}",
                expired.reason, expired.expires
            );
            problems.push(expired.at.problem(message).fix("remove it, or extend it"));
        }
        if in_directory && looks_like_copy(&self.name) {
            let message = "this looks like a backup, and is loaded like any other file";
            problems.push(Mistake::new(message).fix("move it out of the directory"));
        }
        problems
    }
}

fn looks_like_copy(stem: &str) -> bool {
    let stem = stem.to_ascii_lowercase();
    let endings = [
        " copy", "(copy)", " (1)", " (2)", ".bak", ".old", ".orig", ".backup",
    ];
    stem.starts_with("copy of ") || endings.iter().any(|ending| stem.ends_with(ending))
}
