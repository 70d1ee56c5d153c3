//! Ends a stop that the kernel programs have made.
//!
//! No security module is asked about their SIGSTOP, but one may refuse us the SIGCONT, as an AppArmor
//! profile with no `signal` rule does. A tracer can still hand that to the process.

use std::io;
use std::time::Duration;

use rustix::process::Signal;

use crate::sys::alarm::Alarm;
use crate::sys::process::Process;
use crate::sys::procfs;
use crate::sys::ptrace::{Stop, Tracee, is_gone};

/// For a thread to come to its next system call.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_ATTEMPTS: usize = 8;

/// `let_go` must end our own trace of the process, if there is one. It is called only if the signal
/// is refused.
pub(super) fn resume(process: &Process, let_go: impl FnOnce()) {
    if process
        .try_signal(Signal::CONT)
        .is_err_and(|it| !is_gone(&it))
    {
        let_go();
        let threads = procfs::threads(process.pid()).unwrap_or_default();
        let mut attempts = threads.into_iter().take(MAX_ATTEMPTS);
        if !attempts.any(|tid| attempt(process, tid)) && !process.dies_within(Duration::ZERO) {
            tracing::error!("process {} stays stopped", process.pid());
        }
    }
}

/// On a thread of its own, whose end lets go of a tracee that makes no system call.
fn attempt(process: &Process, tid: u32) -> bool {
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, || as_tracer(process, tid));
        tracer.is_ok_and(|tracer| matches!(tracer.join(), Ok(Ok(()))))
    })
}

fn as_tracer(process: &Process, tid: u32) -> io::Result<()> {
    let _alarm = Alarm::after(PATIENCE)?;
    let thread = Tracee::seize(tid)?;
    // The thread may have ended before, and its id gone to another process.
    if !procfs::has_thread(process.pid(), tid) {
        return Err(io::ErrorKind::NotFound.into());
    }
    thread.interrupt()?;
    loop {
        match thread.wait()? {
            // Only at such a stop is a signal sent anew, which is what ends a group's stop.
            Stop::Syscall => return thread.detach_with(libc::SIGCONT),
            Stop::Signal(signal) => thread.resume_until_syscall(signal)?,
            Stop::Group | Stop::Interrupt => thread.resume_until_syscall(0)?,
        }
    }
}
