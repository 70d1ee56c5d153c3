//! Where a server works: its project, and what it starts from when a path is not absolute.
//!
//! Like [`super::resolve`], any of this can hang on a dead mount.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::policy::Origins;

use super::process;
use super::resolve::{Root, as_server};
use crate::sys::procfs;

/// With more of either, what a relative path means is unknown.
const MAX_FOLDERS: usize = 16;
const MAX_ARGUMENTS: usize = 256;
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;

/// What `${project}` would be for a server that was started here.
pub fn project_here() -> Option<String> {
    let home = std::env::var("HOME").ok();
    repository(&Root::of("self")?, &directory_of("self")?, home.as_deref())
}

/// The repository of the server's directory, or else of the client's, or else of its roots.
pub(super) fn project(info: &SessionInfo, roots: &[String]) -> Option<String> {
    let server = info.server_process?;
    let processes = [Some(server), info.caller.process].into_iter().flatten();
    let directories: Vec<PathBuf> = processes.filter_map(working_directory).collect();
    let home = info.caller.home.as_deref();
    as_server(server, |root| {
        if let Some(project) = directories.iter().find_map(|it| repository(root, it, home)) {
            return Some(project);
        }
        let mut projects = roots.iter().take(MAX_FOLDERS).map(|folder| {
            let real = root.resolve(folder)?;
            repository(root, Path::new(&real), home)
        });
        let first = projects.next()?;
        if projects.all(|other| other == first) {
            first
        } else {
            None
        }
    })
}

pub(super) fn origins(info: &SessionInfo, roots: &[String]) -> Option<Origins> {
    // Before we joined, the client may have given roots that we never saw.
    let may_have_unseen_roots = info.adopted && roots.is_empty();
    if may_have_unseen_roots || !Origins::exist_for(&info.server) {
        return None;
    }
    let server = info.server_process?;
    let directory = working_directory(server)?.to_str()?.to_owned();
    let environment = environment(server.pid)?;
    let own_home = environment.iter().find(|(name, _)| name == "HOME");
    let home = own_home.map(|(_, home)| home).or(info.caller.home.as_ref());
    let home = home.filter(|home| home.starts_with('/'));

    let mut words: Vec<String> = procfs::command_line(server.pid)
        .ok()?
        .into_iter()
        .skip(1)
        .collect();
    // A server that sets its title overwrites its command line.
    if let Some(instance) = &info.instance {
        words.extend(instance.arguments.iter().cloned());
    }
    if words.len() + roots.len() > MAX_ARGUMENTS {
        return None;
    }
    let mut candidates = roots.to_vec();
    for word in &words {
        candidates.extend(paths_in(word, &directory, home));
    }
    let variables = environment.iter().map(|(name, _)| name);
    let variables = variables.filter(|name| !Origins::is_in_capitals(name));
    as_server(server, |root| {
        let folders = folders_among(root, &candidates)?;
        let holds_tilde = folders
            .iter()
            .chain([&directory])
            .any(|place| root.has(&Path::new(place).join("~")));
        Some(Origins {
            holds_tilde,
            home: home.and_then(|home| root.resolve(home)),
            directory: directory.clone(),
            folders,
            confined: Origins::confine(&info.server),
            variables: Some(variables.cloned().collect()),
        })
    })
}

/// What an argument such as `src`, `~/app` or `--roots=/a,/b` would name, if it were paths.
fn paths_in(word: &str, directory: &str, home: Option<&String>) -> Vec<String> {
    let value = match word.split_once('=') {
        Some((option, value)) if option.starts_with('-') => value,
        _ => word,
    };
    let listed = value.split(',').filter(|part| part.starts_with(['/', '~']));
    let parts = std::iter::once(value)
        .chain(listed)
        .filter(|part| !part.is_empty());
    let paths = parts.map(|part| match (part.strip_prefix('~'), home) {
        (Some(rest), Some(home)) => format!("{home}{rest}"),
        _ if part.starts_with('/') => part.to_owned(),
        _ => format!("{directory}/{part}"),
    });
    paths.collect()
}

/// The real names of those that are folders.
fn folders_among(root: &Root, paths: &[String]) -> Option<Vec<String>> {
    let mut folders: Vec<String> = paths.iter().filter_map(|path| root.resolve(path)).collect();
    folders.sort_unstable();
    folders.dedup();
    folders.retain(|real| root.has(&Path::new(real).join(".")));
    Some(folders).filter(|folders| folders.len() <= MAX_FOLDERS)
}

/// The nearest git root. One at `/` or at home would make a project of everything.
fn repository(root: &Root, directory: &Path, home: Option<&str>) -> Option<String> {
    let mut ancestors = directory.ancestors();
    let project = ancestors.find(|it| root.has(&it.join(".git")))?.to_str()?;
    let home = home.map(|home| root.resolve(home).unwrap_or_else(|| home.into()));
    if project == "/" || home.as_deref() == Some(project) {
        return None;
    }
    Some(project.into())
}

fn working_directory(process: ProcessId) -> Option<PathBuf> {
    directory_of(&process.pid.to_string()).filter(|_| !process::has_ended(process))
}

fn directory_of(process: &str) -> Option<PathBuf> {
    let directory = std::fs::read_link(format!("/proc/{process}/cwd")).ok()?;
    let root = std::fs::read_link(format!("/proc/{process}/root")).ok()?;
    Some(Path::new("/").join(directory.strip_prefix(root).ok()?))
}

fn environment(pid: u32) -> Option<Vec<(String, String)>> {
    let mut bytes = Vec::new();
    let file = File::open(format!("/proc/{pid}/environ")).ok()?;
    file.take(MAX_ENVIRONMENT_BYTES)
        .read_to_end(&mut bytes)
        .ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let pairs = text.split('\0').filter_map(|entry| entry.split_once('='));
    Some(
        pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    )
}
