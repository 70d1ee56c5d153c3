//! Looks up what a server's rules depend on.

use mcpfence_core::confine::baseline;
use mcpfence_core::identity::{ProcessId, SessionInfo, Transport};
use mcpfence_core::lexical::tidy;
use mcpfence_link::confine::{Layer, ServerSetup};
use mcpfence_link::message::Ask;
use mcpfence_link::process::ProcessFacts;

use super::plan::Surroundings;
use crate::accounts;
use crate::engine::host::origins;
use crate::engine::host::server_files::{Files, ServerFiles};
use crate::identify::{launch_of, named};

/// `None` if the process has ended, or time has run out.
pub(super) fn of(
    files: &ServerFiles<'_>,
    server: ProcessId,
    info: &SessionInfo,
    roots: &[String],
) -> Option<Surroundings> {
    let process: ProcessFacts = files.ask(&Ask::Describe(files.server))?;
    let setup: ServerSetup = files.ask(&Ask::Setup(files.server))?;
    let program = process.program.as_ref()?;
    let script = named(files.monitor, &process)?.script;
    let launch = launch_of(&program.at_exec);
    let mut read = baseline::own_code(
        &launch,
        script.as_deref(),
        setup.search_path.as_deref(),
        program.home.as_deref(),
    );
    read.extend(baseline::read().map(Into::into));
    read.push(format!("/proc/{}", setup.inner_pid));
    let chosen = setup.python_sites.into_iter().chain(setup.certificates);
    read.extend(chosen.filter(|it| baseline::is_narrow(it, program.home.as_deref())));

    // An HTTP server is one for all its callers, so no caller's folders count.
    let (home, project) = match info.transport {
        Transport::Stdio => (
            info.caller.home.clone(),
            origins::project(files, info, roots),
        ),
        Transport::Http => {
            let home = accounts::user(process.uid?).home;
            let directory = files.directory_of(server)?;
            let project = origins::repository(files, &directory, home.as_deref());
            (home, project)
        }
    };
    let home = home.filter(|home| home.starts_with('/') && home != "/");
    let paths = launch
        .command_line
        .iter()
        .filter_map(|word| match word.strip_prefix('~') {
            Some(rest) => Some(format!("{}/{rest}", home.as_ref()?)),
            None => Some(word.clone()).filter(|it| it.starts_with('/')),
        });
    let surroundings = Surroundings {
        arguments: paths.map(|path| tidy(&path)).collect(),
        home: home.map(|home| files.resolve(&home).unwrap_or(home)),
        project,
        mounts: if info.container.is_some() {
            files.mounts()?
        } else {
            Vec::new()
        },
        baseline: Layer {
            read,
            write: baseline::write().map(Into::into).collect(),
            ..Layer::default()
        },
        name_servers: setup.name_servers,
    };
    Some(surroundings).filter(|_| !files.is_late.get())
}
