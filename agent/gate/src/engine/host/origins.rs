//! Where a server works: its project, and what it starts from when a path is not absolute.

use std::path::Path;

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::policy::Origins;

use super::server_files::{Files, ServerFiles};

/// With more of either, what a relative path means is unknown.
const MAX_FOLDERS: usize = 16;
const MAX_ARGUMENTS: usize = 256;

/// For a server behind an engine's client, that is the project on the host, or else the one inside.
pub(crate) fn project(
    files: &ServerFiles<'_>,
    info: &SessionInfo,
    roots: &[String],
) -> Option<String> {
    let on_host = info.engine_client().and_then(|client| {
        files.with(client, |files| project_of(files, Some(client), info, roots))
    });
    on_host.or_else(|| project_of(files, info.server_process, info, roots))
}

/// The repository of the server's directory, or else of the client's, or else of its roots.
fn project_of(
    files: &ServerFiles<'_>,
    server: Option<ProcessId>,
    info: &SessionInfo,
    roots: &[String],
) -> Option<String> {
    let home = info.caller.home.as_deref();
    for process in [server, info.caller.process].into_iter().flatten() {
        if let Some(directory) = files.directory_of(process)
            && let Some(project) = repository(files, &directory, home)
        {
            return Some(project);
        }
    }
    let roots = roots.iter().take(MAX_FOLDERS);
    let mut projects = roots.map(|root| repository(files, &files.resolve(root)?, home));
    let first = projects.next()?;
    if projects.all(|other| other == first) {
        first
    } else {
        None
    }
}

pub(super) fn origins(
    files: &ServerFiles<'_>,
    info: &SessionInfo,
    roots: &[String],
) -> Option<Origins> {
    // Before we joined, the client may have given roots that we never saw.
    let may_have_unseen_roots = info.adopted && roots.is_empty();
    if may_have_unseen_roots || !Origins::exist_for_any(&info.names()) {
        return None;
    }
    let directory = files.directory_of(info.server_process?)?;
    let program = files.program()?;
    let home = program.home.as_ref().or(info.caller.home.as_ref());
    let home = home.filter(|home| home.starts_with('/'));

    let mut words: Vec<String> = program.now.command_line.into_iter().skip(1).collect();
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
    let folders = folders_among(files, candidates)?;
    let holds_tilde = folders
        .iter()
        .chain([&directory])
        .any(|place| files.has(&format!("{place}/~")));
    let environment = program.environment?;
    let names = environment
        .iter()
        .filter_map(|entry| Some(entry.split_once('=')?.0));
    Some(Origins {
        holds_tilde,
        home: home.and_then(|home| files.resolve(home)),
        directory,
        folders,
        confined: info.names().iter().any(Origins::confine),
        variables: Some(
            names
                .filter(|name| !Origins::is_in_capitals(name))
                .map(Into::into)
                .collect(),
        ),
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
fn folders_among(files: &dyn Files, mut paths: Vec<String>) -> Option<Vec<String>> {
    paths.sort_unstable();
    paths.dedup();
    let mut folders: Vec<String> = paths
        .iter()
        .filter_map(|path| files.resolve(path))
        .collect();
    folders.sort_unstable();
    folders.dedup();
    folders.retain(|real| files.has(&format!("{real}/.")));
    Some(folders).filter(|folders| folders.len() <= MAX_FOLDERS)
}

/// The nearest git root. One at `/` or at home would make a project of everything.
pub fn repository(files: &dyn Files, directory: &str, home: Option<&str>) -> Option<String> {
    let mut ancestors = Path::new(directory).ancestors().filter_map(Path::to_str);
    let project = ancestors.find(|it| files.has(&format!("{it}/.git")))?;
    let home = home.map(|home| files.resolve(home).unwrap_or_else(|| home.into()));
    if project == "/" || home.as_deref() == Some(project) {
        return None;
    }
    Some(project.into())
}
