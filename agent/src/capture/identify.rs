//! Says which program a process is, from what the kernel kept of its `exec`.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use mcpfence_core::identity::{Caller, ProcessId, ServerName, SessionInfo};
use mcpfence_core::naming::{self, Launch, Named, Surroundings};
use mcpfence_core::record::Recorder;
use mcpfence_ebpf::types::Exec;
use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::probe::Tables;
use crate::relay::Server;
use crate::sys::accounts;
use crate::sys::cgroup::Scope;
use crate::sys::procfs::{self, Stat};

pub struct Identifier {
    pub tables: Arc<Tables>,
    pub scope: Scope,
    /// For its keyed digest.
    pub recorder: Arc<dyn Recorder>,
    /// The `exempt` setting.
    pub exempt: Vec<String>,
}

impl Identifier {
    pub fn server(&self, process: ProcessId) -> Server {
        let (launch, named) = self.name(process);
        let digest = |bytes: &[u8]| self.recorder.digest(bytes);
        let instance = naming::instance(&launch, &named, &environment(process), digest);

        let now = launch_now(process.pid);
        let resolve = |path: &str| real_path(process.pid, &now.directory, path).ok();
        let former_name = naming::server_name(&now.program, &now.command_line, resolve);
        Server {
            former_name: Some(former_name).filter(|former| *former != named.name),
            name: named.name,
            instance: Some(Arc::new(instance)),
            process: Some(process),
        }
    }

    /// A client outside the scope is not named.
    pub fn caller(&self, process: &Stat) -> Caller {
        let mut caller = accounts::caller(process);
        if self.scope.contains(process.id.pid) {
            caller.program = Some(self.name(process.id).1.name);
        }
        caller
    }

    /// For a session that version 0.1.0 handed over, with no instance.
    pub fn complete(&self, info: &mut SessionInfo) {
        if info.instance.is_some() {
            return;
        }
        if let Some(server) = info.server_process.filter(|&it| Stat::again(it).is_ok()) {
            self.server(server).describe(info);
        }
        if let Some(client) = info.caller.process.and_then(|it| Stat::again(it).ok()) {
            info.caller.program = self.caller(&client).program;
        }
    }

    /// Catches what the kernel cannot: a program that was started by another path, or before we were.
    pub fn is_exempt(&self, process: ProcessId) -> bool {
        if self.exempt.is_empty() {
            return false;
        }
        let (launch, named) = self.name(process);
        let mut paths = std::iter::once(&launch.program).chain(&named.script);
        paths.any(|path| self.exempt.iter().any(|entry| is_listed_as(path, entry)))
    }

    fn name(&self, process: ProcessId) -> (Launch, Named) {
        let launch = self.launch(process);
        let view = View {
            identifier: Some(self),
            pid: process.pid,
            directory: &launch.directory,
        };
        let named = naming::name(&launch, &view);
        (launch, named)
    }

    /// What the kernel did not keep is taken as it is now.
    fn launch(&self, process: ProcessId) -> Launch {
        let mut launch = launch_now(process.pid);
        let exec = self.tables.exec(process);
        let Some(exec) = exec.filter(|exec| exec.command_line_length > 0) else {
            return launch;
        };
        let whole = exec.command_line.get(..exec.command_line_length as usize);
        let kept = procfs::zero_terminated(whole.unwrap_or(&exec.command_line));
        // Of one that was cut, /proc has the rest, unless the process has written over it.
        let is_intact = launch
            .command_line
            .starts_with(&kept[..kept.len().saturating_sub(1)]);
        if whole.is_some() || !is_intact {
            launch.command_line = kept;
        }
        if let Some(directory) = directory(&exec) {
            launch.directory = directory;
        }
        launch
    }
}

/// For the guardian, which has only /proc to go by.
pub fn name_from_proc(pid: u32) -> ServerName {
    let launch = launch_now(pid);
    let view = View {
        identifier: None,
        pid,
        directory: &launch.directory,
    };
    naming::name(&launch, &view).name
}

/// The host as one process saw it when it started.
struct View<'a> {
    identifier: Option<&'a Identifier>,
    pid: u32,
    directory: &'a str,
}

impl Surroundings for View<'_> {
    fn real_path(&self, path: &str) -> Option<String> {
        real_path(self.pid, self.directory, path).ok()
    }

    fn parent(&self) -> Option<Launch> {
        let parent = Stat::of(self.pid).ok()?.ancestors().next()?;
        let identifier = self.identifier?;
        if !identifier.scope.contains(parent.id.pid) {
            return None;
        }
        Some(identifier.launch(parent.id))
    }
}

fn launch_now(pid: u32) -> Launch {
    let program = procfs::link(pid, "exe").unwrap_or_default();
    let directory = procfs::link(pid, "cwd").unwrap_or_default();
    Launch {
        program: program.display().to_string(),
        command_line: procfs::command_line(pid).unwrap_or_default(),
        directory: directory.display().to_string(),
    }
}

fn directory(exec: &Exec) -> Option<String> {
    if exec.has_directory == 0 {
        return None;
    }
    let mut names = procfs::zero_terminated(exec.directory.get(..exec.directory_length as usize)?);
    names.reverse();
    Some(format!("/{}", names.join("/")))
}

/// A long process title takes the environment's place. Such a process is then an instance of its
/// own, since nothing shows that another has the same set-up.
fn environment(process: ProcessId) -> Vec<String> {
    match procfs::environment(process.pid) {
        Ok(entries) if entries.iter().all(|entry| entry.contains('=')) => entries,
        _ => vec![format!("(overwritten)={process:?}")],
    }
}

/// `entry` is a file name, or a path that may lead through links.
fn is_listed_as(real_path: &str, entry: &str) -> bool {
    if entry.starts_with('/') {
        std::fs::canonicalize(entry).is_ok_and(|target| target == Path::new(real_path))
    } else {
        Path::new(real_path).ends_with(entry)
    }
}

/// Follows links as the process would, in its own mount namespace, and opens nothing.
fn real_path(pid: u32, directory: &str, path: &str) -> io::Result<String> {
    let path = Path::new(directory).join(path);
    let root = File::open(format!("/proc/{pid}/root"))?;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let file = rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    let real = procfs::link(std::process::id(), &format!("fd/{}", file.as_raw_fd()))?;
    Ok(real.to_string_lossy().into_owned())
}
