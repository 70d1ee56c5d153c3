//! Leaves no process stopped by a daemon that has died or hangs.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use mcpfence_ebpf::types::{ChannelId, Hold, action, traffic};
use mcpfence_link::message::{MonitorMiss, MonitorMissCause};
use mcpfence_link::process::{Invocation, ProcessKey};
use serde::{Deserialize, Serialize};

use super::resume::resume;
use super::wrappers::WrapperWatch;
use super::{surgery, undo_log};
use crate::probe::Holds;
use crate::sys::cgroup::Scope;
use crate::sys::process::{Process, key_from_kernel};
use crate::sys::procfs::{self, Target};

/// The servers that sweeps have let go, one a line, for the next daemon to record.
const ESCAPES: &str = "escaped-v1";

/// With the fields that version 0.1.0 needs to read it as a miss.
#[derive(Serialize, Deserialize)]
struct Escape {
    reason: String,
    transport: String,
    server_process: Option<ProcessKey>,
    caller: EscapeCaller,
    killed: bool,
    detail: String,
    invocation: Option<Invocation>,
}

#[derive(Serialize, Deserialize)]
struct EscapeCaller {
    uid: Option<u32>,
}

/// Finishes or undoes the dead daemon's splices, and continues all that it held.
pub fn after_death(runtime_dir: &Path, holds: Option<&Holds>, scope: &Scope) {
    let logs = undo_log::left_in(runtime_dir);
    let open = holds.map(Holds::all).unwrap_or_default();
    if logs.is_empty() && open.is_empty() {
        return;
    }
    let mut sweep = Sweep::new(scope);
    for (log, entry) in logs {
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
            Ok(()) if entry.committed => sweep.accounted_for.push(process.pid()),
            Ok(()) => {}
            Err(error) => tracing::error!("cannot restore process {}: {error}", process.pid()),
        }
        drop(log);
        let hold = open.iter().find(|hold| hold.pid == process.pid());
        let input = hold.map(|hold| hold.channel);
        let input = input.or(Target::of(process.pid(), 0).channel());
        sweep.release(&process, input.unwrap_or_default());
    }
    if let Some(holds) = holds {
        sweep.release_all(
            runtime_dir,
            holds,
            "the daemon died while it held this process",
        );
    }
}

/// For holds that no daemon has touched.
pub(crate) fn release_all(runtime_dir: &Path, holds: &Holds, scope: &Scope, why: &str) {
    Sweep::new(scope).release_all(runtime_dir, holds, why);
}

/// Continues what a hung daemon holds, except where it may have changed registers. If it comes
/// back, it sees for itself that they ran on.
pub fn after_lapse(runtime_dir: &Path, holds: &Holds, scope: &Scope) {
    let sweep = Sweep::new(scope);
    for hold in holds.all() {
        if !undo_log::exists(runtime_dir, hold.pid) {
            sweep.release_hold(&hold);
        }
    }
}

pub(crate) fn take_misses(runtime_dir: &Path) -> Vec<MonitorMiss> {
    let path = runtime_dir.join(ESCAPES);
    let text = fs::read_to_string(&path).unwrap_or_default();
    let _ = fs::remove_file(path);
    let escapes = text.lines().flat_map(serde_json::from_str::<Escape>);
    let misses = escapes.map(|escape| MonitorMiss {
        cause: MonitorMissCause::Escaped,
        is_http: escape.transport == "http",
        process: escape.server_process,
        invocation: escape.invocation,
        uid: escape.caller.uid,
        killed: escape.killed,
        detail: escape.detail,
    });
    misses.collect()
}

struct Sweep {
    wrappers: Option<WrapperWatch>,
    /// The processes that are governed after all, or whose escape is noted.
    accounted_for: Vec<u32>,
}

impl Sweep {
    fn new(scope: &Scope) -> Self {
        Self {
            wrappers: WrapperWatch::start(scope.clone()).ok(),
            accounted_for: Vec::new(),
        }
    }

    fn release_all(&mut self, runtime_dir: &Path, holds: &Holds, why: &str) {
        for hold in holds.all() {
            // It may end as soon as it runs.
            let invocation = procfs::invocation(hold.pid);
            if self.release_hold(&hold) && !self.accounted_for.contains(&hold.pid) {
                self.accounted_for.push(hold.pid);
                note_escape(runtime_dir, &hold, invocation, why);
            }
            holds.remove(hold.tid);
        }
    }

    /// Returns whether there was a process to continue.
    fn release_hold(&self, hold: &Hold) -> bool {
        match Process::open(key_from_kernel(hold.pid, hold.process_start)) {
            Ok(process) if hold.action == action::STOPPED => {
                self.release(&process, hold.channel);
                true
            }
            _ => false,
        }
    }

    fn release(&self, process: &Process, input: ChannelId) {
        resume(process, || ());
        if let Some(wrappers) = &self.wrappers {
            wrappers.watch(&process.stat, input);
        }
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        if let Some(wrappers) = &self.wrappers {
            wrappers.finish();
        }
    }
}

fn note_escape(runtime_dir: &Path, hold: &Hold, invocation: Invocation, why: &str) {
    let transport = if hold.traffic == traffic::HTTP {
        "http"
    } else {
        "stdio"
    };
    let escape = Escape {
        reason: "escaped".to_owned(),
        transport: transport.to_owned(),
        server_process: Some(key_from_kernel(hold.pid, hold.process_start)),
        caller: EscapeCaller {
            uid: Some(hold.uid),
        },
        killed: false,
        detail: format!("{why}, which ran on unjudged"),
        invocation: Some(invocation),
    };
    // A command line may hold a secret.
    let mut options = File::options();
    options.append(true).create(true).mode(0o600);
    let file = options.open(runtime_dir.join(ESCAPES));
    if let Err(error) = file.and_then(|mut file| writeln!(file, "{}", serde_json::json!(escape))) {
        tracing::error!("cannot note that process {} escaped: {error}", hold.pid);
    }
}
