//! A name, with the part of the command line that it came from.

use super::launch::Launch;
use super::words::{npm_package, program_kind};

/// What the rules for one kind of program found.
#[derive(Default)]
pub(super) struct FoundName {
    pub name: String,
    pub code: Option<String>,
    pub script: Option<String>,
    /// The position among the arguments of the word that gave the name. Those after it are the
    /// server's own.
    pub word: Option<usize>,
}

impl FoundName {
    pub fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// A program or a script, by its real path.
    pub fn file(path: &str) -> Self {
        let name = match npm_package(&format!("{path}/")) {
            Some(package) => format!("npm:{}", without_platform(package)),
            None => format!("exe:{}", without_version_folder(path)),
        };
        Self {
            script: Some(path.to_owned()),
            ..Self::named(name)
        }
    }

    /// An interpreter that got its code on the command line.
    pub fn inline(launch: &Launch, code: &str) -> Self {
        Self {
            code: Some(code.to_owned()),
            ..Self::named(format!("exe:{}", launch.program))
        }
    }

    pub fn at(self, word: usize) -> Self {
        Self {
            word: Some(word),
            ..self
        }
    }
}

/// A native program comes in a package for each platform, beside the one that people install.
fn without_platform(package: &str) -> &str {
    match package.split_once("-linux-") {
        Some((name, platform)) if platform.starts_with("x64") || platform.starts_with("arm64") => {
            name
        }
        _ => package,
    }
}

/// Some installers keep a program as `NAME/versions/1.2.3`.
fn without_version_folder(path: &str) -> &str {
    match path.rsplit_once("/versions/") {
        Some((name, version)) if program_kind(version).is_empty() && !version.contains('/') => name,
        _ => path,
    }
}
