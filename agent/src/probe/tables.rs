//! The tables that we share with the kernel programs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, PerCpuArray};
use aya::programs::ProgramFd;
use mcpfence_core::identity::ProcessId;
use mcpfence_ebpf::types::{
    ChannelId, Doubt, Exec, ExemptKey, Hold, Maker, Watched, dismissal, loss,
};
use parking_lot::Mutex;

use super::take_map;
use crate::sys::process::id_from_kernel;
use crate::sys::{Plain, procfs};

const BPF_NOEXIST: u64 = 1;

pub struct Tables {
    pub holds: Holds,
    pub lease: Lease,
    watched: Mutex<HashMap<MapData, u32, Plain<Watched>>>,
    dismissed: Mutex<HashMap<MapData, Plain<ChannelId>, u8>>,
    doubts: Mutex<HashMap<MapData, u32, Plain<Doubt>>>,
    execs: Mutex<HashMap<MapData, u32, Plain<Exec>>>,
    exempt: Mutex<HashMap<MapData, ExemptKey, u8>>,
    makers: HashMap<MapData, Plain<ChannelId>, Plain<Maker>>,
    losses: PerCpuArray<MapData, u64>,
    read_hook: ProgramFd,
}

/// What the kernel programs did not see, or had no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub holds: u64,
    pub watches: u64,
    /// System calls on which the kernel did not run our hook, because it was running already.
    pub skipped: u64,
}

impl Tables {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let read_hook = ebpf.program(super::READ_HOOK).context("no read hook")?;
        Ok(Self {
            read_hook: read_hook.fd()?.try_clone()?,
            holds: Holds::new(take_map(ebpf, "HOLDS")?)?,
            lease: Lease::new(take_map(ebpf, "LEASE")?)?,
            watched: Mutex::new(take_map(ebpf, "WATCHED")?.try_into()?),
            dismissed: Mutex::new(take_map(ebpf, "DISMISSED")?.try_into()?),
            doubts: Mutex::new(take_map(ebpf, "DOUBTS")?.try_into()?),
            execs: Mutex::new(take_map(ebpf, "EXECS")?.try_into()?),
            exempt: Mutex::new(take_map(ebpf, "EXEMPT")?.try_into()?),
            makers: take_map(ebpf, "MAKERS")?.try_into()?,
            losses: take_map(ebpf, "LOSSES")?.try_into()?,
        })
    }

    pub fn watched(&self, pid: u32) -> Option<Watched> {
        Some(self.watched.lock().get(&pid, 0).ok()?.0)
    }

    /// Leaves alone an entry that the kernel programs have made.
    pub fn watch(&self, pid: u32, watched: Watched) {
        let _ = self.watched.lock().insert(pid, Plain(watched), BPF_NOEXIST);
    }

    pub fn unwatch(&self, pid: u32) {
        let _ = self.watched.lock().remove(&pid);
    }

    /// `None` for a process whose `exec` we did not see.
    pub fn exec(&self, process: ProcessId) -> Option<Exec> {
        let exec = self.execs.lock().get(&process.pid, 0).ok()?.0;
        (id_from_kernel(process.pid, exec.process_start) == process).then_some(exec)
    }

    pub fn has_exec(&self, pid: u32) -> bool {
        self.execs.lock().get(&pid, 0).is_ok()
    }

    /// For a process that has left the scope, and whose exit we will not see.
    pub fn forget(&self, pid: u32) {
        self.unwatch(pid);
        let _ = self.execs.lock().remove(&pid);
    }

    /// From its next `exec` on, a program with this path or short name is never held.
    pub fn exempt(&self, program: &[u8]) -> Result<()> {
        let mut key: ExemptKey = [0; _];
        let start = key.get_mut(..program.len());
        start.context("it is too long")?.copy_from_slice(program);
        Ok(self.exempt.lock().insert(key, 1, 0)?)
    }

    /// The same for one process that runs already, and those that it forks.
    pub fn exempt_running(&self, pid: u32, process_start: u64) {
        let exec = Exec {
            process_start,
            command_line_length: 0,
            directory_length: 0,
            has_directory: 0,
            is_exempt: 1,
            command_line: [0; _],
            directory: [0; _],
        };
        let _ = self.execs.lock().insert(pid, Plain(exec), 0);
    }

    /// Whether a program was started with this pipe as its standard output.
    pub fn is_output(&self, pipe: ChannelId) -> bool {
        let maker = self.makers.get(&Plain(pipe), 0);
        maker.is_ok_and(|maker| maker.0.is_output != 0)
    }

    /// No read of this channel is held from now on.
    pub fn dismiss(&self, channel: ChannelId) {
        let mut table = self.dismissed.lock();
        let _ = table.insert(Plain(channel), dismissal::FOR_GOOD, 0);
    }

    /// From now on, only a read that could hold one of MCP's own methods is held.
    pub fn dismiss_until_mcp(&self, channel: ChannelId) {
        let mut table = self.dismissed.lock();
        let _ = table.insert(Plain(channel), dismissal::UNTIL_MCP, BPF_NOEXIST);
    }

    /// The same for a channel whose reader was taken for a bystander.
    pub fn dismiss_as_bystander(&self, channel: ChannelId) {
        let mut table = self.dismissed.lock();
        let _ = table.insert(Plain(channel), dismissal::BYSTANDER, 0);
    }

    pub fn is_bystander(&self, channel: ChannelId) -> bool {
        self.dismissed.lock().get(&Plain(channel), 0).ok() == Some(dismissal::BYSTANDER)
    }

    /// Has the process's next writes reported.
    pub fn doubt(&self, pid: u32, doubt: Doubt) {
        let _ = self.doubts.lock().insert(pid, Plain(doubt), 0);
    }

    pub fn is_dismissed(&self, channel: ChannelId) -> bool {
        self.dismissed.lock().get(&Plain(channel), 0).ok() == Some(dismissal::FOR_GOOD)
    }

    /// Dismisses a channel for as long as we feed it ourselves.
    pub fn feed(self: &Arc<Self>, channel: ChannelId) -> Fed {
        self.dismiss(channel);
        Fed(self.clone(), channel)
    }

    pub fn watched_count(&self) -> usize {
        self.watched.lock().keys().count()
    }

    pub fn dismissed_count(&self) -> usize {
        self.dismissed.lock().keys().count()
    }

    pub fn losses(&self) -> Losses {
        let total = |kind| {
            self.losses
                .get(&kind, 0)
                .map_or(0, |cpus| cpus.iter().sum())
        };
        Losses {
            holds: total(loss::HOLD),
            watches: total(loss::WATCH),
            skipped: procfs::own_counter(self.read_hook.as_fd(), "recursion_misses:"),
        }
    }
}

/// See [`Tables::feed`].
pub struct Fed(Arc<Tables>, ChannelId);

impl Drop for Fed {
    fn drop(&mut self) {
        let _ = self.0.dismissed.lock().remove(&Plain(self.1));
    }
}

/// The reads on which threads are stopped, by thread id.
pub struct Holds(Mutex<HashMap<MapData, u32, Plain<Hold>>>);

impl Holds {
    fn new(map: Map) -> Result<Self> {
        Ok(Self(Mutex::new(map.try_into()?)))
    }

    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Self::new(Map::HashMap(MapData::from_fd(fd)?))
    }

    pub fn from_pin(path: &Path) -> Result<Self> {
        Self::new(Map::HashMap(MapData::from_pin(path)?))
    }

    /// Keeps the table after we die, for whoever must undo our stops.
    pub fn pin(&self, path: &Path) -> Result<()> {
        Ok(self.0.lock().map().pin(path)?)
    }

    pub fn to_fd(&self) -> io::Result<OwnedFd> {
        fd_of(self.0.lock().map()).try_clone_to_owned()
    }

    pub fn get(&self, tid: u32) -> Option<Hold> {
        Some(self.0.lock().get(&tid, 0).ok()?.0)
    }

    pub fn all(&self) -> Vec<Hold> {
        let table = self.0.lock();
        table.iter().flatten().map(|(_, hold)| hold.0).collect()
    }

    pub fn remove(&self, tid: u32) {
        let _ = self.0.lock().remove(&tid);
    }
}

/// The time up to which the kernel programs may stop processes.
pub struct Lease(Mutex<Array<MapData, u64>>);

impl Lease {
    fn new(map: Map) -> Result<Self> {
        Ok(Self(Mutex::new(map.try_into()?)))
    }

    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Self::new(Map::Array(MapData::from_fd(fd)?))
    }

    pub fn to_fd(&self) -> io::Result<OwnedFd> {
        fd_of(self.0.lock().map()).try_clone_to_owned()
    }

    pub fn set(&self, term: Duration) {
        let until = now().saturating_add(term).as_nanos();
        let _ = self
            .0
            .lock()
            .set(0, until.try_into().unwrap_or(u64::MAX), 0);
    }

    pub fn end(&self) {
        let _ = self.0.lock().set(0, 0, 0);
    }

    pub fn remaining(&self) -> Duration {
        self.until().saturating_sub(now())
    }

    /// Whether it ran out, as opposed to being ended or not yet begun.
    pub fn has_lapsed(&self) -> bool {
        let until = self.until();
        !until.is_zero() && until <= now()
    }

    fn until(&self) -> Duration {
        Duration::from_nanos(self.0.lock().get(&0, 0).unwrap_or(0))
    }
}

/// The kernel programs' clock.
pub fn now() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.try_into().unwrap_or_default()
}

fn fd_of(map: &MapData) -> BorrowedFd<'_> {
    map.fd().as_fd()
}
