//! The tables that we share with the kernel programs.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, PerCpuArray, RingBuf};
use aya::programs::ProgramFd;
use mcpfence_ebpf::http::{Flow, Owner};
use mcpfence_ebpf::types::{
    ChannelId, DockerRequests, Doubt, Event, Exec, ExemptKey, Hold, Maker, Watched, dismissal, loss,
};
pub use mcpfence_link::effects::now;
use mcpfence_link::message::Losses;
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;

use super::object::{READ_HOOK, take_map};
use crate::sys::process::key_from_kernel;
use crate::sys::{Plain, procfs};

pub(super) const BPF_NOEXIST: u64 = 1;
/// A hook that saw the lease just before it ended may still be about to stop a process.
const LAST_HOLDS: Duration = Duration::from_millis(20);

pub struct Tables {
    pub holds: Holds,
    pub lease: Lease,
    watched: Mutex<HashMap<MapData, u32, Plain<Watched>>>,
    dismissed: Mutex<HashMap<MapData, Plain<ChannelId>, u8>>,
    docker_requests: Mutex<HashMap<MapData, u32, Plain<DockerRequests>>>,
    doubts: Mutex<HashMap<MapData, u32, Plain<Doubt>>>,
    execs: Mutex<HashMap<MapData, u32, Plain<Exec>>>,
    exempt: Mutex<HashMap<MapData, ExemptKey, u8>>,
    makers: Mutex<HashMap<MapData, Plain<ChannelId>, Plain<Maker>>>,
    gate_pid: Mutex<Array<MapData, u32>>,
    losses: PerCpuArray<MapData, u64>,
    read_hook: ProgramFd,
}

impl Tables {
    pub(super) fn new(ebpf: &mut Ebpf) -> Result<Self> {
        let read_hook = ebpf.program(READ_HOOK).context("no read hook")?;
        Ok(Self {
            read_hook: read_hook.fd()?.try_clone()?,
            holds: Holds::new(take_map(ebpf, "HOLDS")?)?,
            lease: Lease::new(take_map(ebpf, "LEASE")?)?,
            watched: Mutex::new(take_map(ebpf, "WATCHED")?.try_into()?),
            dismissed: Mutex::new(take_map(ebpf, "DISMISSED")?.try_into()?),
            docker_requests: Mutex::new(take_map(ebpf, "DOCKER_REQUESTS")?.try_into()?),
            doubts: Mutex::new(take_map(ebpf, "DOUBTS")?.try_into()?),
            execs: Mutex::new(take_map(ebpf, "EXECS")?.try_into()?),
            exempt: Mutex::new(take_map(ebpf, "EXEMPT")?.try_into()?),
            makers: Mutex::new(take_map(ebpf, "MAKERS")?.try_into()?),
            gate_pid: Mutex::new(take_map(ebpf, "GATE_PID")?.try_into()?),
            losses: take_map(ebpf, "LOSSES")?.try_into()?,
        })
    }

    /// That process is never held. Zero is none.
    pub fn set_gate(&self, pid: u32) {
        let _ = self.gate_pid.lock().set(0, pid, 0);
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
    pub fn exec(&self, process: ProcessKey) -> Option<Exec> {
        let exec = self.execs.lock().get(&process.pid, 0).ok()?.0;
        if key_from_kernel(process.pid, exec.process_start) != process {
            return None;
        }
        Some(exec)
    }

    pub(crate) fn docker_requests(&self, process: ProcessKey) -> Option<DockerRequests> {
        let requests = self.docker_requests.lock().get(&process.pid, 0).ok()?.0;
        Some(requests).filter(|it| key_from_kernel(process.pid, it.process_start) == process)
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
        let maker = self.makers.lock().get(&Plain(pipe), 0);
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
        Losses {
            holds: self.loss(loss::HOLD),
            watches: self.loss(loss::WATCH),
            skipped: procfs::own_counter(self.read_hook.as_fd(), "recursion_misses:"),
        }
    }

    pub(crate) fn lost_contacts(&self) -> u64 {
        self.loss(loss::CONTACT)
    }

    pub(crate) fn lost_children(&self) -> u64 {
        self.loss(loss::MEMBER)
    }

    fn loss(&self, kind: u32) -> u64 {
        self.losses
            .get(&kind, 0)
            .map_or(0, |cpus| cpus.iter().sum())
    }

    /// What [`OldTables::from_fds`] takes. The holds and the lease come first.
    pub fn to_fds(&self, events: OwnedFd, dialers: OwnedFd) -> io::Result<Vec<OwnedFd>> {
        Ok(vec![
            self.holds.to_fd()?,
            self.lease.to_fd()?,
            fd_of(self.watched.lock().map())?,
            fd_of(self.execs.lock().map())?,
            fd_of(self.makers.lock().map())?,
            dialers,
            events,
        ])
    }

    /// Learns of the processes and pipes that the last daemon's programs saw being made.
    pub fn copy_processes(&self, old: &OldTables) {
        copy_new(&old.makers, &mut self.makers.lock());
        copy_new(&old.execs, &mut self.execs.lock());
        copy_new(&old.watched, &mut self.watched.lock());
    }

    /// Makes the old programs' holds ours, and returns their events. Their lease must have ended.
    pub fn take_holds(&self, old: &mut OldTables) -> Vec<Event> {
        let mut events = Vec::new();
        while let Some(event) = old
            .events
            .next()
            .and_then(|bytes| Plain::<Event>::from_bytes(&bytes))
        {
            let hold = event.hold;
            if let Some(open) = old.holds.get(hold.tid) {
                // While both leases ran, both sets of programs may have held the same read.
                if self
                    .holds
                    .0
                    .lock()
                    .insert(hold.tid, Plain(open), BPF_NOEXIST)
                    .is_err()
                {
                    continue;
                }
                if let Ok(watched) = old.watched.get(&hold.pid, 0) {
                    let _ = self.watched.lock().insert(hold.pid, watched, 0);
                }
            }
            events.push(event);
        }
        events
    }
}

/// The tables of the last daemon's programs, which a standby has kept.
pub struct OldTables {
    holds: Holds,
    pub lease: Lease,
    watched: HashMap<MapData, u32, Plain<Watched>>,
    execs: HashMap<MapData, u32, Plain<Exec>>,
    makers: HashMap<MapData, Plain<ChannelId>, Plain<Maker>>,
    /// `None` from layout 1, whose keys had no network namespace.
    pub(super) dialers: Option<HashMap<MapData, Plain<Flow>, Plain<Owner>>>,
    events: RingBuf<MapData>,
}

impl OldTables {
    pub fn from_fds(fds: &mut impl Iterator<Item = OwnedFd>) -> Result<Self> {
        Ok(Self {
            holds: Holds::new(Map::HashMap(next_map(fds)?))?,
            lease: Lease::new(Map::Array(next_map(fds)?))?,
            watched: Map::HashMap(next_map(fds)?).try_into()?,
            execs: Map::HashMap(next_map(fds)?).try_into()?,
            makers: Map::LruHashMap(next_map(fds)?).try_into()?,
            dialers: Map::LruHashMap(next_map(fds)?).try_into().ok(),
            events: Map::RingBuf(next_map(fds)?).try_into()?,
        })
    }
}

/// Names the layout of [`OldTables`]. Raise the number when a field changes its meaning.
pub fn layout() -> String {
    numbered_layout(2)
}

pub fn can_take_over(layout: &str) -> bool {
    [1, 2].map(numbered_layout).iter().any(|it| it == layout)
}

fn numbered_layout(number: u32) -> String {
    let sizes = [
        size_of::<Event>(),
        size_of::<Watched>(),
        size_of::<Exec>(),
        size_of::<Maker>(),
    ];
    format!("{number} {sizes:?}")
}

fn next_map(fds: &mut impl Iterator<Item = OwnedFd>) -> Result<MapData> {
    Ok(MapData::from_fd(fds.next().context("a table is missing")?)?)
}

fn copy_new<K: aya::Pod, V: aya::Pod>(
    from: &HashMap<MapData, K, V>,
    to: &mut HashMap<MapData, K, V>,
) {
    for (key, value) in from.iter().flatten() {
        let _ = to.insert(key, value, BPF_NOEXIST);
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
        fd_of(self.0.lock().map())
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
        fd_of(self.0.lock().map())
    }

    pub fn set(&self, term: Duration) {
        let until = now().saturating_add(term).as_nanos();
        let _ = self
            .0
            .lock()
            .set(0, until.try_into().unwrap_or(u64::MAX), 0);
    }

    /// Returns once no further hold can come.
    pub fn end(&self) {
        let was_running = !self.remaining().is_zero();
        let _ = self.0.lock().set(0, 0, 0);
        if was_running {
            std::thread::sleep(LAST_HOLDS);
        }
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

pub(super) fn fd_of(map: &MapData) -> io::Result<OwnedFd> {
    map.fd().as_fd().try_clone_to_owned()
}
