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
const PATIENCE: Duration = Duration::from_secs(5);

/// `let_go` must end our own trace of the process, if there is one. It is called only if the signal
/// is refused.
pub(super) fn resume(process: &Process, let_go: impl FnOnce()) {
    if process
        .try_signal(Signal::CONT)
        .is_err_and(|it| !is_gone(&it))
    {
        let_go();
        if let Err(error) = resume_as_tracer(process)
            && !is_gone(&error)
        {
            tracing::error!("process {} stays stopped: {error}", process.pid());
        }
    }
}

fn resume_as_tracer(process: &Process) -> io::Result<()> {
    let _alarm = Alarm::after(PATIENCE)?;
    let mut threads = procfs::threads(process.pid())?.into_iter();
    let thread = threads.find_map(|tid| Tracee::seize(tid).ok());
    let thread = thread.ok_or(io::ErrorKind::PermissionDenied)?;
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
