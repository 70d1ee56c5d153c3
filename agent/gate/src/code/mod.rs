//! Examines a server's code. This runs in a process of its own, with that server's rights and in
//! its root directory, and only a name, a version and digests leave it.

mod files;
mod npm;
mod package;
mod python;
mod shown;
#[cfg(test)]
mod tests;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use mcpfence_core::code::{CodeFacts, CodeIdentity, Level};
use mcpfence_core::identity::ServerName;
use mcpfence_core::naming::{self, Launch, Surroundings};
use mcpfence_link::code::CodeOrder;
use mcpfence_link::ipc;
use serde::{Deserialize, Serialize};

use crate::identify::launch_of;
use crate::sandbox;
use files::CodeFiles;
pub(crate) use files::Hashed;
use package::{Package, Records};
pub(crate) use shown::shown;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Question {
    pub name: ServerName,
    /// The last answer for this name, which saves reading files that have not changed.
    pub hashed: Option<Hashed>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub identity: CodeIdentity,
    pub hashed: Option<Hashed>,
}

/// Call this as root, with one thread. It gives root up.
pub fn serve(monitor: &UnixStream) -> Result<()> {
    let (order, mut enclosed): (CodeOrder, _) = ipc::receive(monitor)?;
    sandbox::bound_memory()?;
    let entered = enter(enclosed.pop().context("no root directory came")?);
    sandbox::become_user(order.account, &order.groups)?;
    sandbox::confine_system_calls()?;
    let question: Question = serde_json::from_slice(&order.question)?;
    let answer = match entered {
        Ok(()) => answer(&order, &question),
        Err(error) => failure(&question.name, &error),
    };
    Ok(ipc::send(monitor, &serde_json::to_vec(&answer)?, &[])?)
}

fn enter(root: OwnedFd) -> Result<()> {
    rustix::process::fchdir(root)
        .and_then(|()| rustix::process::chroot("."))
        .context("mcpfence needs CAP_SYS_CHROOT to see the files as the server does")
}

fn answer(order: &CodeOrder, question: &Question) -> Answer {
    match find_package(order, &question.name) {
        Ok(package) => examine(package, order, question),
        Err(error) => failure(&question.name, &error),
    }
}

fn failure(name: &ServerName, error: &anyhow::Error) -> Answer {
    Answer {
        identity: CodeIdentity::claimed(name, shown(&format!("{error:#}"))),
        hashed: None,
    }
}

fn find_package(order: &CodeOrder, name: &ServerName) -> Result<Package> {
    let launch = launch_of(&order.invocation);
    let named = naming::name(&launch, &OwnView(Path::new(&launch.directory)));
    let (kind, rest) = name.as_str().split_once(':').unwrap_or_default();
    let is_in_a_file = named.script.is_some() || matches!(kind, "py" | "url");
    ensure!(is_in_a_file, "its command line names no file of code");
    ensure!(named.name == *name, "its path leads elsewhere by now");
    match named.script.as_deref().map(Path::new) {
        Some(script) if let Some(package) = npm::package_of(script) => package,
        Some(script) if python::is_installed(script, &launch) => python::by_script(script, order),
        Some(script) => Package::of_one_file(script),
        None if kind == "py" => python::by_module(rest, order),
        None => bail!("its command line names no file of code"),
    }
}

fn examine(package: Package, order: &CodeOrder, question: &Question) -> Answer {
    let mut identity = CodeIdentity {
        purl: package.purl.as_deref().map(shown),
        path: Some(shown(&package.place.to_string_lossy())),
        ..CodeIdentity::default()
    };
    let files = match CodeFiles::of(&package) {
        Ok(files) if files.changed_while_running(order.started) => {
            // The version on disk may be a mended one, while the process still runs the bad one.
            let why = "its files have changed since it started; restart it";
            return failure(&question.name, &anyhow::anyhow!(why));
        }
        files => files,
    };
    identity.facts.version = package.version.as_deref().map(shown);
    let hashed = files.and_then(|files| Ok((files.hash(question.hashed.as_ref())?, files)));
    let (hashed, files) = match hashed {
        Ok(both) => both,
        Err(error) => {
            identity.why = shown(&format!("{error:#}"));
            return Answer {
                identity,
                hashed: None,
            };
        }
    };
    let records = match &hashed.mismatch {
        Some(file) => Records::Differ(format!("{file} differs from its package's RECORD")),
        None => package.records.clone(),
    };
    let is_root_s = !order.is_isolated && order.account.uid != 0 && files.only_root_can_change();
    let (level, why) = level_of(records, is_root_s);
    identity.facts = CodeFacts {
        digest: Some(hashed.digest.clone()),
        level,
        ..identity.facts
    };
    identity.why = shown(&why);
    identity.files = files.count();
    Answer {
        identity,
        hashed: Some(hashed),
    }
}

fn level_of(records: Records, is_root_s: bool) -> (Level, String) {
    const ROOT_S: &str = "root owns its files, and the user cannot change them";
    match records {
        Records::Differ(why) => (Level::Claimed, why),
        Records::Absent(_) if is_root_s => (Level::System, ROOT_S.into()),
        Records::Absent(why) => (Level::Claimed, why),
        Records::Agree(how) if is_root_s => (Level::System, format!("{ROOT_S}; {how}")),
        Records::Agree(how) => (Level::Consistent, how),
    }
}

/// The host as this process sees it, from the server's directory.
struct OwnView<'a>(&'a Path);

impl Surroundings for OwnView<'_> {
    fn real_path(&self, path: &str) -> Option<String> {
        let real = fs::canonicalize(self.0.join(path)).ok()?;
        real.into_os_string().into_string().ok()
    }

    fn parent(&self) -> Option<Launch> {
        None
    }
}
