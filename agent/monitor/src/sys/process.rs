//! A process addressed by pidfd, so that a reused pid is never mistaken for it.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use mcpfence_link::ipc::is_readable_within;
use mcpfence_link::process::ProcessKey;
use rustix::process::{self, Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit, Signal};

use super::procfs::{self, Stat};

pub struct Process {
    /// As it was when opened.
    pub stat: Stat,
    pid: Pid,
    pidfd: OwnedFd,
}

impl Process {
    pub fn open(id: ProcessKey) -> io::Result<Self> {
        let pid = Pid::from_raw(id.pid.try_into().unwrap_or(0)).ok_or(rustix::io::Errno::SRCH)?;
        let pidfd = process::pidfd_open(pid, PidfdFlags::empty())?;
        let stat = Stat::again(id)?;
        Ok(Self { stat, pid, pidfd })
    }

    /// For a pid that cannot have been reused, such as that of our own child.
    pub fn by_pid(pid: u32) -> io::Result<Self> {
        Self::open(Stat::of(pid)?.id)
    }

    pub fn id(&self) -> ProcessKey {
        self.stat.id
    }

    pub fn pid(&self) -> u32 {
        self.stat.id.pid
    }

    /// Does nothing if the process has ended, or a security module refuses it the signal.
    pub fn signal(&self, signal: Signal) {
        let _ = self.try_signal(signal);
    }

    pub(crate) fn try_signal(&self, signal: Signal) -> io::Result<()> {
        Ok(process::pidfd_send_signal(&self.pidfd, signal)?)
    }

    /// Whether it has ended, or does within `patience`.
    pub fn ends_within(&self, patience: Duration) -> bool {
        is_readable_within(&self.pidfd, patience)
    }

    /// Whether all its threads are dead, or are within `patience`. Unlike [`Self::ends_within`],
    /// this does not wait for a tracer to let them go.
    pub fn dies_within(&self, patience: Duration) -> bool {
        let is_alive = |tid| Stat::of(tid).is_ok_and(|thread| !thread.is_dead());
        let threads = || procfs::threads(self.pid()).unwrap_or_default();
        (0..10).any(|_| !threads().into_iter().any(is_alive) || self.ends_within(patience / 10))
    }

    /// Our own descriptor for one of its open files. The two share their flags.
    pub fn copy_descriptor(&self, fd: RawFd) -> io::Result<OwnedFd> {
        let flags = PidfdGetfdFlags::empty();
        Ok(process::pidfd_getfd(&self.pidfd, fd, flags)?)
    }

    pub fn set_descriptor_limits(&self, (soft, hard): (u64, u64)) -> io::Result<()> {
        let limits = Rlimit {
            current: Some(soft),
            maximum: Some(hard),
        };
        process::prlimit(Some(self.pid), Resource::Nofile, limits)?;
        Ok(())
    }
}

/// Readable once the process has ended.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// The process that the kernel programs describe by its start in nanoseconds since boot.
pub fn key_from_kernel(pid: u32, start_nanos: u64) -> ProcessKey {
    let nanos_per_tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    ProcessKey {
        pid,
        start: start_nanos / nanos_per_tick,
    }
}

/// Another process's memory.
pub struct Memory(File);

impl Memory {
    pub fn of(tid: u32) -> io::Result<Self> {
        let path = format!("/proc/{tid}/mem");
        Ok(Self(File::options().read(true).write(true).open(path)?))
    }

    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact_at(&mut bytes, address)?;
        Ok(bytes)
    }

    pub fn word(&self, address: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact_at(&mut bytes, address)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}
