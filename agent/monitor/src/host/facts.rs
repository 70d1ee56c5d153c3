//! Who runs a process, and which program it is, from what the kernel kept of its `exec`.

use mcpfence_ebpf::types::Exec;
use mcpfence_link::process::{Invocation, ProcessFacts, ProcessKey, ProgramFacts};

use crate::container;
use crate::offers::Role;
use crate::shared::MonitorShared;
use crate::sys::procfs::{self, Stat, Status};

/// `None` once it has ended.
pub(crate) fn of(shared: &MonitorShared, key: ProcessKey) -> Option<ProcessFacts> {
    Some(describe(shared, &Stat::again(key).ok()?, Role::Server))
}

/// Lets the gate ask about the process from now on.
pub(crate) fn offer(shared: &MonitorShared, process: &Stat, role: Role) -> ProcessFacts {
    shared.offers.offer(process.id, role);
    describe(shared, process, role)
}

pub(crate) fn cgroup(key: ProcessKey) -> Option<String> {
    let cgroup = procfs::cgroup(key.pid).ok()?;
    Stat::again(key).ok().and(Some(cgroup))
}

/// `None` for a parent outside the scope.
pub(crate) fn parent(shared: &MonitorShared, key: ProcessKey) -> Option<Invocation> {
    let parent = Stat::again(key).ok()?.ancestors().next()?.id;
    if !shared.settings.scope.contains(parent.pid) {
        return None;
    }
    Some(at_exec(
        shared.tables.exec(parent),
        procfs::invocation(parent.pid),
    ))
}

/// Without its program, which can be slow to read.
pub(crate) fn identity(process: &Stat) -> ProcessFacts {
    let key = process.id;
    let status = Status::of(key.pid).ok();
    ProcessFacts {
        key,
        name: process.name.clone(),
        uid: status.as_ref().map(|status| status.uid),
        gids: status.map(|status| status.gids).unwrap_or_default(),
        cgroup: procfs::cgroup(key.pid).ok(),
        may_be_in_container: false,
        program: None,
    }
}

/// Only a server is told apart by its environment, so a client's is not read while it waits.
fn describe(shared: &MonitorShared, process: &Stat, role: Role) -> ProcessFacts {
    let key = process.id;
    let mut facts = identity(process);
    if shared.settings.scope.has_cgroup(facts.cgroup.as_deref()) {
        facts.may_be_in_container = container::may_be_in_one(key.pid, facts.cgroup.as_deref());
        let now = procfs::invocation(key.pid);
        let environment = match role {
            Role::Server => procfs::environment(key.pid).ok(),
            Role::Client => None,
        };
        let mut entries = environment.iter().flatten();
        facts.program = Some(ProgramFacts {
            at_exec: at_exec(shared.tables.exec(key), now.clone()),
            now,
            home: entries
                .find_map(|entry| entry.strip_prefix("HOME="))
                .map(Into::into),
            environment: environment.map(|entries| entries.iter().map(|it| digested(it)).collect()),
        });
    }
    facts
}

/// An entry with no `=` is a piece of a long process title, and comes out empty.
fn digested(entry: &str) -> String {
    match entry.split_once('=') {
        Some((name, value)) => format!(
            "{name}={:.32}",
            blake3::hash(value.as_bytes()).to_hex().as_str()
        ),
        None => String::new(),
    }
}

/// What the kernel did not keep is taken as it is now.
fn at_exec(exec: Option<Exec>, mut invocation: Invocation) -> Invocation {
    let Some(exec) = exec.filter(|exec| exec.command_line_length > 0) else {
        return invocation;
    };
    let whole = exec.command_line.get(..exec.command_line_length as usize);
    let kept = procfs::zero_terminated(whole.unwrap_or(&exec.command_line));
    // Of one that was cut, /proc has the rest, unless the process has written over it.
    let is_intact = invocation
        .command_line
        .starts_with(&kept[..kept.len().saturating_sub(1)]);
    if whole.is_some() || !is_intact {
        invocation.command_line = kept;
    }
    if let Some(directory) = directory(&exec) {
        invocation.directory = directory;
    }
    invocation
}

fn directory(exec: &Exec) -> Option<String> {
    if exec.has_directory == 0 {
        return None;
    }
    let mut names = procfs::zero_terminated(exec.directory.get(..exec.directory_length as usize)?);
    names.reverse();
    Some(format!("/{}", names.join("/")))
}
