//! Gives `waitid`, which has no timeout, a deadline.

use std::io;
use std::sync::Once;
use std::time::Duration;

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
            extern "C" fn ring(_: i32) {}
            let action =
                SigAction::new(SigHandler::Handler(ring), SaFlags::empty(), SigSet::empty());
            // SAFETY: the handler does nothing. The call fails only for an invalid signal.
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
