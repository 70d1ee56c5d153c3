//! Names the program that a process runs, from what the monitor says of it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{Caller, ProcessId, ServerName, SessionInfo};
use mcpfence_core::naming::{self, Launch, Named, Surroundings};
use mcpfence_core::record::Recorder;
use mcpfence_link::container::ContainerFacts;
use mcpfence_link::message::Ask;
use mcpfence_link::process::{Invocation, ProcessFacts, ProcessKey};

use crate::monitor::{MonitorClient, id_of, key_of};
use crate::relay::server::NamedServer;
use crate::{accounts, container};

/// A path on a dead mount is then taken as it is written.
const PATH_PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Identifier {
    pub monitor: Arc<MonitorClient>,
    /// For its keyed digest.
    pub recorder: Arc<dyn Recorder>,
    /// The `exempt` setting.
    pub exempt: Vec<String>,
}

impl Identifier {
    /// `None` once it has ended.
    pub fn describe(&self, process: ProcessId) -> Option<ProcessFacts> {
        self.monitor.ask(&Ask::Describe(key_of(process)))
    }

    pub fn server(&self, process: &ProcessFacts) -> NamedServer {
        self.server_in(process, self.container(process).as_ref())
    }

    /// One that listens is named by its image, unless it was started in a container that was there.
    pub fn http_server(&self, process: &ProcessFacts) -> NamedServer {
        let container = self.container(process);
        let mut server = self.server_in(process, container.as_ref());
        if container.is_some_and(|it| it.is_main) {
            server.take_name_of_image();
        }
        server
    }

    fn container(&self, process: &ProcessFacts) -> Option<ContainerFacts> {
        if !process.may_be_in_container {
            return None;
        }
        container::facts(&self.monitor, process.key, process.uid)
    }

    fn server_in(&self, process: &ProcessFacts, inside: Option<&ContainerFacts>) -> NamedServer {
        let program = process.program.clone().unwrap_or_default();
        let view = ProcessView::new(&self.monitor, process.key, process.uid, &program.at_exec);
        let launch = launch_of(&program.at_exec);
        let named = naming::name(&launch, &view);
        // A long process title takes the environment's place. Such a process is then an instance
        // of its own, since nothing shows that another has the same set-up.
        let environment = match program.environment.clone() {
            Some(entries) if !entries.iter().any(String::is_empty) => entries,
            _ => vec![format!("(overwritten)={:?}", process.key)],
        };
        let instance = naming::instance(&launch, &named, &environment, |bytes| {
            self.recorder.digest(bytes)
        });

        let now = &program.now;
        let former_name = naming::server_name(&now.program, &now.command_line, |path| {
            view.real_path(Path::new(&now.directory).join(path).to_str()?)
        });
        NamedServer {
            former_name: Some(former_name).filter(|former| *former != named.name),
            name: named.name,
            instance: Some(Arc::new(instance)),
            process: Some(id_of(process.key)),
            container: inside.map(container::shown),
            other_names: Vec::new(),
            attachment: None,
            is_in_pipeline: false,
        }
    }

    /// A client outside the scope is not named.
    pub fn caller(&self, process: &ProcessFacts) -> Caller {
        Caller {
            program: named(&self.monitor, process).map(|named| named.name),
            container: self.container(process).as_ref().map(container::shown),
            ..accounts::caller(process)
        }
    }

    pub fn name(
        &self,
        process: ProcessKey,
        uid: Option<u32>,
        invocation: &Invocation,
    ) -> ServerName {
        naming::name(
            &launch_of(invocation),
            &ProcessView::new(&self.monitor, process, uid, invocation),
        )
        .name
    }

    /// For a session that version 0.1.0 handed over, with no instance.
    pub fn complete(&self, info: &mut SessionInfo) {
        if info.instance.is_some() {
            return;
        }
        if let Some(server) = info.server_process.and_then(|it| self.describe(it)) {
            self.server(&server).describe(info);
        }
        if let Some(client) = info.caller.process.and_then(|it| self.describe(it)) {
            info.caller.program = self.caller(&client).program;
        }
    }

    /// Catches what the kernel cannot: a program that was started by another path, or before we were.
    pub fn is_exempt(&self, process: &ProcessFacts) -> bool {
        let Some(program) = process.program.as_ref().filter(|_| !self.exempt.is_empty()) else {
            return false;
        };
        let real_paths: Vec<PathBuf> = self.monitor.ask(&Ask::ExemptPaths);
        let script = named(&self.monitor, process).and_then(|named| named.script);
        let mut paths = std::iter::once(&program.at_exec.program)
            .chain(&script)
            .map(Path::new);
        paths.any(|path| {
            let mut names = self.exempt.iter().filter(|entry| !entry.starts_with('/'));
            real_paths.iter().any(|real| real == path) || names.any(|name| path.ends_with(name))
        })
    }
}

/// `None` outside the scope.
pub(crate) fn named(monitor: &MonitorClient, process: &ProcessFacts) -> Option<Named> {
    let at_exec = &process.program.as_ref()?.at_exec;
    let view = ProcessView::new(monitor, process.key, process.uid, at_exec);
    Some(naming::name(&launch_of(at_exec), &view))
}

/// The host as one process sees it from one directory.
struct ProcessView<'a> {
    monitor: &'a MonitorClient,
    process: ProcessKey,
    uid: Option<u32>,
    directory: &'a Path,
    /// Both of a server's names ask about the same paths, while it is held.
    known: RefCell<HashMap<String, Option<String>>>,
}

impl<'a> ProcessView<'a> {
    fn new(
        monitor: &'a MonitorClient,
        process: ProcessKey,
        uid: Option<u32>,
        invocation: &'a Invocation,
    ) -> Self {
        Self {
            monitor,
            process,
            uid,
            directory: Path::new(&invocation.directory),
            known: Default::default(),
        }
    }
}

impl Surroundings for ProcessView<'_> {
    fn real_path(&self, path: &str) -> Option<String> {
        let path = self.directory.join(path).to_str()?.to_owned();
        let mut known = self.known.borrow_mut();
        let real = known.entry(path).or_insert_with_key(|path| {
            let ask = Ask::RealPath(self.process, path.clone());
            self.monitor
                .ask_by(&ask, self.uid, Instant::now() + PATH_PATIENCE)
                .ok()?
        });
        real.clone()
    }

    fn parent(&self) -> Option<Launch> {
        let parent: Option<Invocation> = self.monitor.ask(&Ask::Parent(self.process));
        parent.as_ref().map(launch_of)
    }
}

pub(crate) fn launch_of(invocation: &Invocation) -> Launch {
    Launch {
        program: invocation.program.clone(),
        command_line: invocation.command_line.clone(),
        directory: invocation.directory.clone(),
    }
}
