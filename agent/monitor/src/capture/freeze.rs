//! Takes hold of every thread of a process, so that not even a SIGCONT lets one run.

use std::io;
use std::time::{Duration, Instant};

use crate::sys::alarm::Alarm;
use crate::sys::process::Process;
use crate::sys::procfs::{self, Stat, Status};
use crate::sys::ptrace::{Stop, Tracee, is_gone};

/// A thread in uninterruptible sleep, or in a frozen cgroup, may never stop.
const PATIENCE: Duration = Duration::from_secs(5);

/// The kernel's code for a call that it makes again, unless a signal's handler runs first.
const ERESTARTNOHAND: i32 = 514;
const SOCKET_CALLS: [i64; 10] = [
    libc::SYS_read,
    libc::SYS_readv,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_accept,
    libc::SYS_accept4,
];

/// Lets go when dropped. A thread that never stopped is let go only when our own thread ends.
pub struct Frozen {
    threads: Vec<Tracee>,
    /// The process is stopped by a signal too, so it would not run if we died.
    pub is_group_stop: bool,
}

impl Frozen {
    /// Starts with the thread `first`, which has the bytes that matter.
    pub fn new(process: &Process, first: u32) -> io::Result<Self> {
        let _alarm = Alarm::after(PATIENCE)?;
        let deadline = Instant::now() + PATIENCE;
        let mut frozen = Self {
            threads: Vec::new(),
            is_group_stop: false,
        };
        let mut tried = vec![first];
        frozen.seize(process, first)?;
        let mut stopped = 0;
        loop {
            // A thread may start another until it stops.
            let listed = tried.len();
            for tid in procfs::threads(process.pid())? {
                if !tried.contains(&tid) {
                    tried.push(tid);
                    frozen.seize(process, tid)?;
                }
            }
            if tried.len() == listed && stopped == frozen.threads.len() {
                break;
            }
            while let Some(&thread) = frozen.threads.get(stopped) {
                match stop(thread, deadline) {
                    Ok(stop) => frozen.is_group_stop |= stop == Stop::Group,
                    Err(error) if is_gone(&error) => {}
                    Err(error) => return Err(error),
                }
                stopped += 1;
            }
        }
        // Thread ids are plain numbers, so this shows that they were still this process's.
        Stat::again(process.id())?;
        Ok(frozen)
    }

    /// A stop makes a call on a socket with a timeout fail with `EINTR`, which a program with no
    /// signal handler does not expect. This has the kernel make those calls again.
    pub fn restart_socket_calls(&self) {
        for thread in &self.threads {
            if let Ok(registers) = thread.registers()
                && registers.result() == -libc::EINTR as u64
                && registers
                    .current_call()
                    .is_some_and(|it| SOCKET_CALLS.contains(&it))
            {
                // A thread that has been killed needs nothing.
                let _ = thread.set_registers(registers.with_result(-ERESTARTNOHAND as u64));
            }
        }
    }

    /// Has one thread take a waiting SIGCONT, so that no handler runs for it. It runs no instruction.
    pub fn discard_sigcont(&self, tid: u32) {
        let _alarm = Alarm::after(PATIENCE);
        let Ok(thread) = self.thread(tid) else {
            return;
        };
        let Ok(mask) = thread.signal_mask() else {
            return;
        };
        let sigcont = 1 << (libc::SIGCONT - 1);
        let is_waiting = Status::of(tid).is_ok_and(|it| it.waiting_signals & !mask & sigcont != 0);
        if !is_waiting {
            return;
        }
        while thread.resume(0).is_ok() {
            match thread.wait() {
                // The end of the group's stop is reported first.
                Ok(Stop::Interrupt | Stop::Syscall) => {}
                // Letting it go from here discards the signal.
                Ok(Stop::Signal(libc::SIGCONT) | Stop::Group) | Err(_) => return,
                Ok(Stop::Signal(other)) => {
                    // Its handler may block SIGCONT, and then nothing would stop the thread again.
                    let _ = thread.interrupt().and_then(|()| thread.resume(other));
                    let _ = stop(thread, Instant::now() + PATIENCE);
                    return;
                }
            }
        }
    }

    pub fn threads(&self) -> &[Tracee] {
        &self.threads
    }

    pub fn thread(&self, tid: u32) -> io::Result<Tracee> {
        let found = self.threads.iter().find(|thread| thread.tid() == tid);
        found.copied().ok_or(rustix::io::Errno::SRCH.into())
    }

    fn seize(&mut self, process: &Process, tid: u32) -> io::Result<()> {
        // The thread may have ended, and its id gone to another process. Once seized, it cannot.
        let is_member = || procfs::has_thread(process.pid(), tid);
        if !is_member() {
            return Ok(());
        }
        match Tracee::seize(tid) {
            Ok(_) if !is_member() => Ok(()),
            Ok(thread) => {
                self.threads.push(thread);
                let _ = thread.interrupt();
                Ok(())
            }
            Err(_) if !Stat::of(tid).is_ok_and(|stat| !stat.is_dead()) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for thread in &self.threads {
            let _ = thread.detach();
        }
    }
}

/// Waits for an interrupted thread to stop. A signal that it was about to take is delivered,
/// and it stops before the handler's first instruction.
fn stop(thread: Tracee, deadline: Instant) -> io::Result<Stop> {
    loop {
        match thread.wait() {
            Ok(Stop::Signal(signal)) => {
                thread.interrupt()?;
                thread.resume(signal)?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                if Instant::now() >= deadline {
                    let text = format!("a thread did not stop within {PATIENCE:?}");
                    return Err(io::Error::new(io::ErrorKind::TimedOut, text));
                }
            }
            result => return result,
        }
    }
}
