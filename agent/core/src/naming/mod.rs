//! Names a server or a client from how its process was started, with no version and no arguments.
//!
//! The command line and the directory are those that the process had at its `exec`, so a later
//! change of title or directory does not alter the name. They are taken as they are now if the
//! process is older than the daemon or was moved into its cgroup, and so is a directory over 512
//! bytes or 30 levels. Of a command line that is later overwritten, only the first 3 KiB count.
//!
//! A policy may also spell a Python name with underscores, and an image with `docker.io/`. A server
//! that is named by its image still fits a `match` on its program, and on what the engine's command
//! line calls it.

mod bridge;
mod compiled;
mod configured;
mod container;
mod found;
mod instance;
mod launch;
mod python;
mod released;
mod reputation;
mod script;
#[cfg(test)]
mod tests;
mod words;

pub use configured::{launch_by_runner, url_name};
pub use container::image_names;
pub use instance::instance;
pub use launch::{Launch, Named, Surroundings};
pub use released::server_name;
pub use reputation::{is_known_filter, is_known_server};
pub use words::npm_package;

use crate::identity::ServerName;
use found::FoundName;
use words::{is_listed, program_kind};

/// Programs that only lead to a server, which their arguments name.
const CARRIERS: &str = "ssh socat nc ncat netcat nc.openbsd nc.traditional kubectl oc websocat";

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

fn by_program(launch: &Launch, host: &dyn Surroundings) -> FoundName {
    let kind = program_kind(&launch.program);
    let found = match kind {
        "node" | "nodejs" | "bun" | "deno" => Some(script::javascript(kind, launch, host)),
        "java" => compiled::java(launch, host),
        "docker" | "podman" | "nerdctl" | "docker-compose" => container::target(kind, launch),
        _ if kind.starts_with("python") || kind == "pypy" => python::program(launch, host),
        _ if launch.program.contains("/go-build") => compiled::go_run(host),
        _ if is_listed(kind, CARRIERS) => Some(FoundName::inline(launch, &launch.args().join(" "))),
        _ => script::other_language(kind, launch, host),
    };
    found.unwrap_or_else(|| FoundName::file(&launch.program))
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
