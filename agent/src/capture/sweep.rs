//! Leaves no process stopped by a daemon that has died or hangs.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use mcpfence_core::identity::{Miss, MissReason, Transport};
use mcpfence_ebpf::types::{ChannelId, Hold, action, traffic};
use rustix::process::Signal;

use super::mirrors::Mirrors;
use super::{identify, journal, surgery};
use crate::probe::Holds;
use crate::sys::accounts;
use crate::sys::cgroup::Scope;
use crate::sys::process::{Process, id_from_kernel};
use crate::sys::procfs::Target;

/// Finishes or undoes the dead daemon's splices, and continues all that it held.
pub fn after_death(runtime_dir: &Path, holds: Option<&Holds>, scope: &Scope) {
    let journals = journal::left_in(runtime_dir);
    let open = holds.map(Holds::all).unwrap_or_default();
    if journals.is_empty() && open.is_empty() {
        return;
    }
    let mut sweep = Sweep::new(scope);
    let mut governed = Vec::new();
    for (journal, entry) in journals {
        let Some(entry) = entry else {
            continue;
        };
        if let Some(file) = entry.session_file.as_ref().filter(|_| !entry.committed) {
            let _ = fs::remove_file(file);
        }
        let Ok(process) = Process::open(entry.process) else {
            continue;
        };
        match surgery::resume(&process, &entry) {
            Ok(()) => governed.extend(entry.committed.then_some(process.pid())),
            Err(error) => tracing::error!("cannot restore process {}: {error}", process.pid()),
        }
        drop(journal);
        let hold = open.iter().find(|hold| hold.pid == process.pid());
        let input = hold.map(|hold| hold.channel);
        let input = input.or(Target::of(process.pid(), 0).channel());
        sweep.release(&process, input.unwrap_or_default());
    }
    for hold in open {
        let was_stopped = sweep.release_hold(&hold);
        if was_stopped && !governed.contains(&hold.pid) {
            governed.push(hold.pid);
            note(runtime_dir, &hold);
        }
        holds.inspect(|holds| holds.remove(hold.tid));
    }
}

/// Continues what a hung daemon holds, except where it may have changed registers. If it comes
/// back, it sees for itself that they ran on.
pub fn after_lapse(runtime_dir: &Path, holds: &Holds, scope: &Scope) {
    let mut sweep = Sweep::new(scope);
    for hold in holds.all() {
        if !journal::exists(runtime_dir, hold.pid) {
            sweep.release_hold(&hold);
        }
    }
}

/// The servers that sweeps have let go, for the next daemon to record.
pub fn take_misses(runtime_dir: &Path) -> Vec<Miss> {
    let path = notes(runtime_dir);
    let text = fs::read_to_string(&path).unwrap_or_default();
    let _ = fs::remove_file(path);
    let misses = text.lines().map(serde_json::from_str);
    misses.flatten().collect()
}

struct Sweep(Option<Mirrors>);

impl Sweep {
    fn new(scope: &Scope) -> Self {
        Self(Mirrors::start(scope.clone()).ok())
    }

    /// Returns whether there was a process to continue.
    fn release_hold(&mut self, hold: &Hold) -> bool {
        let process = Process::open(id_from_kernel(hold.pid, hold.process_start));
        let stopped = process.ok().filter(|_| hold.action == action::STOPPED);
        stopped
            .inspect(|it| self.release(it, hold.channel))
            .is_some()
    }

    fn release(&mut self, process: &Process, input: ChannelId) {
        process.signal(Signal::CONT);
        if let Some(mirrors) = &self.0 {
            mirrors.watch(&process.stat, input);
        }
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        self.0.iter().for_each(Mirrors::finish);
    }
}

fn note(runtime_dir: &Path, hold: &Hold) {
    let miss = Miss {
        reason: MissReason::Escaped,
        transport: match hold.traffic {
            traffic::HTTP => Transport::Http,
            _ => Transport::Stdio,
        },
        server: Some(identify::name_from_proc(hold.pid)),
        server_process: Some(id_from_kernel(hold.pid, hold.process_start)),
        caller: accounts::user(hold.uid),
        killed: false,
        detail: "the daemon died while it held this process, which ran on unjudged".to_owned(),
    };
    let mut options = File::options();
    let file = options.append(true).create(true).open(notes(runtime_dir));
    if let Err(error) = file.and_then(|mut file| writeln!(file, "{}", serde_json::json!(miss))) {
        tracing::error!("cannot note that process {} escaped: {error}", hold.pid);
    }
}

fn notes(runtime_dir: &Path) -> PathBuf {
    runtime_dir.join("escaped-v1")
}
