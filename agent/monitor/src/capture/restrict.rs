//! Puts a server's layers on it, and on the children that it has already.

use std::io;
use std::time::Duration;

use mcpfence_ebpf::types::action;
use mcpfence_link::confine::InForce;
use mcpfence_link::process::ProcessKey;
use nix::unistd::{Pid, getpgid, getsid};
use rustix::process::Signal;

use super::freeze::Frozen;
use super::held::Held;
use super::landlocking::Landlocking;
use super::resume::resume;
use super::surgery::Patient;
use crate::confine::{OpenLayers, Walk};
use crate::host::relations;
use crate::shared::MonitorShared;
use crate::sys::arch::SYSCALL_INSTRUCTION;
use crate::sys::process::{Memory, Process};
use crate::sys::procfs::{self, Stat, Target};

const TURN_PATIENCE: Duration = Duration::from_secs(5);
const MAX_PROCESSES: usize = 256;

/// For a server that is held, on the thread that holds it.
pub(super) fn held(shared: &MonitorShared, held: &Held<'_>) -> io::Result<InForce> {
    let server = held.process.id();
    shared.confinements.restrict(server, |layers, walk| {
        if walk.next(Vec::new) == Some(server) {
            let patient = Patient {
                process: &held.process,
                frozen: held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?,
                memory: &Memory::of(held.hold.tid)?,
            };
            Landlocking::begin(patient, held.hold.pc, layers, &shared.runtime_dir)?
                .restrict(layers, held.hold.action == action::STOPPED)?;
            walk.finish(server, relations::children(&shared.settings.scope, server));
        }
        the_rest(shared, server, layers, walk)
    })
}

/// For one that runs.
pub(crate) fn running(shared: &MonitorShared, server: ProcessKey) -> io::Result<InForce> {
    shared.confinements.restrict(server, |layers, walk| {
        if shared.http.is_listener_of(Stat::again(server)?.parent) {
            let why = "it is one worker of an HTTP server, whose others would stay free";
            return Err(io::Error::other(why));
        }
        the_rest(shared, server, layers, walk)?;
        Stat::again(server).map(drop)
    })
}

fn the_rest(
    shared: &MonitorShared,
    server: ProcessKey,
    layers: &OpenLayers,
    walk: &mut Walk,
) -> io::Result<()> {
    for _ in 0..MAX_PROCESSES {
        let Some(key) = walk.next(|| shared.confinements.members(server)) else {
            return Ok(());
        };
        let process = match Process::open(key) {
            Err(_) if Stat::has_ended(key) => {
                walk.finish(key, Vec::new());
                continue;
            }
            opened => opened?,
        };
        let _turn = shared
            .turns
            .take_within(key.pid, TURN_PATIENCE)
            .ok_or(io::ErrorKind::ResourceBusy)?;
        // The end of a thread lets go of any tracee that never stopped.
        let restricted = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .spawn_scoped(scope, || one(shared, &process, layers))?;
            thread.join().unwrap_or(Err(io::ErrorKind::Other.into()))
        });
        match restricted {
            Ok(children) => walk.finish(key, children),
            Err(_) if process.dies_within(Duration::from_millis(100)) => {
                walk.finish(key, Vec::new())
            }
            Err(error) => return Err(io::Error::other(format!("process {}: {error}", key.pid))),
        }
    }
    Err(io::Error::other("it has too many processes"))
}

/// Returns the children that it had, which the layers do not reach.
fn one(
    shared: &MonitorShared,
    process: &Process,
    layers: &OpenLayers,
) -> io::Result<Vec<ProcessKey>> {
    if process.pid() == 1 || !shared.settings.scope.contains(process.pid()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let frozen = Frozen::new(process, process.pid())?;
    frozen.restart_socket_calls();
    let tid = frozen
        .threads()
        .first()
        .ok_or(rustix::io::Errno::SRCH)?
        .tid();
    let memory = Memory::of(tid)?;
    let patient = Patient {
        process,
        frozen: &frozen,
        memory: &memory,
    };
    let after_call = after_a_call(tid, &memory)?;
    let mut landlocking = Landlocking::begin(patient, after_call, layers, &shared.runtime_dir)?;
    // If we die, only a stop keeps it from running on our registers. A shell would take one for Ctrl-Z.
    let stops =
        !frozen.is_group_stop && !is_job(&process.stat) && process.try_signal(Signal::STOP).is_ok();
    let restricted = landlocking.restrict(layers, stops || frozen.is_group_stop);
    let children = relations::children(&shared.settings.scope, process.id());
    // A read that was held meanwhile has yet to be judged, and its hold continues the process.
    let mut holds = frozen
        .threads()
        .iter()
        .filter_map(|it| shared.tables.holds.get(it.tid()));
    if stops && holds.all(|hold| hold.action != action::STOPPED) {
        let _undo_log = landlocking.into_undo_log();
        resume(process, || drop(frozen));
        let input = Target::of(process.pid(), 0).channel();
        shared
            .wrappers
            .watch(&process.stat, input.unwrap_or_default());
    }
    restricted.map(|()| children)
}

/// Whether its parent has given it a process group of its own, as a shell does.
fn is_job(process: &Stat) -> bool {
    let own = Some(Pid::from_raw(process.id.pid as i32));
    let parent = Some(Pid::from_raw(process.parent as i32));
    getpgid(own) != getpgid(parent) && getsid(own) == getsid(parent)
}

/// The address after a system call instruction in the code that the kernel lends every process.
fn after_a_call(tid: u32, memory: &Memory) -> io::Result<u64> {
    let mappings = procfs::mappings(tid)?;
    let found = mappings.lines().find_map(|line| {
        let (range, _) = line.strip_suffix(" [vdso]")?.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let start = u64::from_str_radix(start, 16).ok()?;
        let length = u64::from_str_radix(end, 16).ok()?.checked_sub(start)?;
        let code = memory.read(start, length.min(1 << 16) as usize).ok()?;
        let size = SYSCALL_INSTRUCTION.len();
        let mut places = memchr::memmem::find_iter(&code, SYSCALL_INSTRUCTION);
        // Only x86 can start an instruction at any byte.
        let at = places.find(|at| cfg!(target_arch = "x86_64") || at % size == 0)?;
        Some(start + (at + size) as u64)
    });
    found.ok_or_else(|| io::Error::other("it has no vDSO in which to make a call"))
}
