//! Calls a second, over the last minutes.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// More than the columns of a wide terminal.
const KEPT_SECONDS: usize = 600;
const AVERAGED_SECONDS: u32 = 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct Second {
    pub calls: u32,
    pub stopped: u32,
}

#[derive(Default)]
pub(crate) struct Rates(BTreeMap<i64, Second>);

impl Rates {
    pub fn count(&mut self, time: Timestamp, stopped: bool) {
        let second = self.0.entry(time.as_second()).or_default();
        second.calls = second.calls.saturating_add(1);
        second.stopped = second.stopped.saturating_add(stopped.into());
        if self.0.len() > KEPT_SECONDS {
            self.0.pop_first();
        }
    }

    /// The last `count` whole seconds, oldest first.
    pub fn history(&self, now: Timestamp, count: u32) -> impl Iterator<Item = Second> {
        let seconds = now.as_second() - i64::from(count)..now.as_second();
        seconds.map(|second| self.0.get(&second).copied().unwrap_or_default())
    }

    pub fn average(&self, now: Timestamp, part: impl Fn(Second) -> u32) -> f64 {
        let counts = self.history(now, AVERAGED_SECONDS).map(part);
        counts.map(f64::from).sum::<f64>() / f64::from(AVERAGED_SECONDS)
    }
}
