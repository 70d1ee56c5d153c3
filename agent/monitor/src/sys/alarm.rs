//! Gives `waitid`, which has no timeout, a deadline.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Once;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::{
    SaFlags, SigAction, SigEvent, SigHandler, SigSet, SigevNotify, Signal, sigaction,
};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::time::ClockId;

/// Its default action is to do nothing, so a handler changes nothing for anyone who sends it.
const SIGNAL: Signal = Signal::SIGURG;
/// It repeats, in case it rang just before the wait began.
const REPEAT: Duration = Duration::from_millis(50);

/// Until dropped, interrupts the system calls of the thread that made it once its time is up.
pub struct Alarm {
    _timer: Timer,
}

impl Alarm {
    pub fn after(delay: Duration) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        HANDLER.call_once(|| {
            let action =
                SigAction::new(SigHandler::Handler(ring), SaFlags::empty(), SigSet::empty());
            // SAFETY: the handler is async-signal-safe. The call fails only for an invalid signal.
            let _ = unsafe { sigaction(SIGNAL, &action) };
        });
        let event = SigEvent::new(SigevNotify::SigevThreadId {
            signal: SIGNAL,
            thread_id: nix::unistd::gettid().as_raw(),
            si_value: 0,
        });
        let mut timer = Timer::new(ClockId::CLOCK_MONOTONIC, event)?;
        let times = Expiration::IntervalDelayed(delay.into(), REPEAT.into());
        timer.set(times, TimerSetTimeFlags::empty())?;
        Ok(Self { _timer: timer })
    }
}

/// Reaps this thread's dead tracees. A thread that calls `exec` waits for that, while holding a
/// lock for which our next seize waits, and a seize is restarted after every signal.
extern "C" fn ring(_: i32) {
    let errno = Errno::last_raw();
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // With `__WCLONE`, our own children do not count unless this thread traces them.
    let flags = libc::WEXITED | libc::WNOHANG | libc::__WCLONE | libc::__WNOTHREAD;
    // SAFETY: `info` is a whole `siginfo_t`.
    unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags) };
    Errno::set_raw(errno);
}
