//! Names a server or a client from how its process was started, with no version and no arguments.

mod bridge;
mod compiled;
mod container;
mod instance;
mod python;
mod released;
mod reputation;
mod script;
#[cfg(test)]
mod tests;
mod words;

pub use instance::instance;
pub use released::server_name;
pub use reputation::{is_known_filter, is_known_server};

use crate::identity::ServerName;
use words::{is_listed, npm_package, program_kind};

/// Programs that only lead to a server, which their arguments name.
const CARRIERS: &str = "ssh socat nc ncat netcat nc.openbsd nc.traditional kubectl oc websocat";

/// A process as it was at its `exec`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    /// The real path of what runs.
    pub program: String,
    pub command_line: Vec<String>,
    pub directory: String,
}

impl Launch {
    fn args(&self) -> &[String] {
        self.command_line.get(1..).unwrap_or_default()
    }
}

/// What naming asks of the host.
pub trait Surroundings {
    /// Where a path leads for the process, from the directory that it started in.
    fn real_path(&self, path: &str) -> Option<String>;
    fn parent(&self) -> Option<Launch>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub name: ServerName,
    /// What tells the code from other code of that name, such as the text after `python -c`.
    /// It may hold secrets.
    pub code: Option<String>,
    /// The real path of the script, if an interpreter runs one.
    pub script: Option<String>,
    /// The command line without the program and the script, whose paths change between runs.
    pub arguments: Vec<String>,
}

/// What the rules for one kind of program found.
#[derive(Default)]
struct Found {
    name: String,
    code: Option<String>,
    script: Option<String>,
    /// The position among the arguments of the word that gave the name. Those after it are the
    /// server's own.
    word: Option<usize>,
}

impl Found {
    fn named(name: String) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    /// A program or a script, by its real path.
    fn file(path: &str) -> Self {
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
    fn inline(launch: &Launch, code: &str) -> Self {
        Self {
            code: Some(code.to_owned()),
            ..Self::named(format!("exe:{}", launch.program))
        }
    }

    fn at(self, word: usize) -> Self {
        Self {
            word: Some(word),
            ..self
        }
    }
}

pub fn name(launch: &Launch, host: &dyn Surroundings) -> Named {
    let mut found = by_program(launch, host);
    let own_args = &launch.args()[found.word.map_or(0, |word| word + 1)..];
    if let Some(remote) = bridge::remote(&found.name, own_args) {
        found.name = remote.name;
        found.code = remote.code;
    }
    let mut arguments = launch.args().to_vec();
    if let Some(word) = found.word {
        arguments.remove(word);
    }
    Named {
        name: ServerName::new(&found.name),
        code: found.code,
        script: found.script,
        arguments,
    }
}

fn by_program(launch: &Launch, host: &dyn Surroundings) -> Found {
    let kind = program_kind(&launch.program);
    let found = match kind {
        "node" | "nodejs" | "bun" | "deno" => Some(script::javascript(kind, launch, host)),
        "java" => compiled::java(launch, host),
        "docker" | "podman" | "nerdctl" | "docker-compose" => container::target(kind, launch),
        _ if kind.starts_with("python") || kind == "pypy" => python::program(launch, host),
        _ if launch.program.contains("/go-build") => compiled::go_run(host),
        _ if is_listed(kind, CARRIERS) => Some(Found::inline(launch, &launch.args().join(" "))),
        _ => script::other_language(kind, launch, host),
    };
    found.unwrap_or_else(|| Found::file(&launch.program))
}

/// Other ways in which people, and version 0.1.0, write the same name.
pub fn spellings(name: &str) -> Vec<String> {
    let mut all = Vec::new();
    match name.split_once(':') {
        Some(("py", module)) if !module.contains('/') => {
            all.push(name.replace('-', "_"));
            all.push(name.replace('_', "-"));
        }
        Some(("oci", image)) => all.extend(container::spellings(image)),
        _ => {}
    }
    all.retain(|other| other != name);
    all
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
