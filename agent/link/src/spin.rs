//! Waits without sleeping, for an answer that is due sooner than a sleeping CPU would wake.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Waking an idle virtual CPU takes tens of microseconds.
pub const SPIN: Duration = Duration::from_micros(150);

/// Asks again and again for up to [`SPIN`]. With one CPU it does not ask at all, since whoever
/// has the answer needs that CPU.
pub fn spin_for<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    static HAS_SPARE_CPU: LazyLock<bool> =
        LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cpus| cpus.get() > 1));
    if !*HAS_SPARE_CPU {
        return None;
    }
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() > SPIN {
            return answer;
        }
        std::thread::yield_now();
    }
}
