//! Waiting on conditions, so that a slow machine makes a test slow and not wrong.

use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before the test fails.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `probe` has a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(probe) {
        Some(value) => value,
        None => give_up(what),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Fails the test, showing its processes while they are still as they were.
#[track_caller]
pub(crate) fn give_up(what: &str) -> ! {
    panic!(
        "waited {DEADLINE:?} for {what}\n{}",
        crate::process::listing()
    )
}

/// As [`wait_for`], for clean-up, which must not panic.
pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match probe() {
            None if waited < DEADLINE => {}
            outcome => return outcome,
        }
        thread::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

/// Runs `job(0..count)`, each on a thread of its own, and returns the results in order.
pub fn parallel<T: Send>(count: usize, job: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let job = &job;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|n| scope.spawn(move || job(n))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}
