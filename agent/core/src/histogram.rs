//! Durations counted in fixed buckets, for `status` and the metrics.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The upper bound of each bucket in microseconds. One more bucket holds the rest.
pub const BOUNDS_US: [u64; 16] = [
    10, 25, 50, 100, 250, 500, 1_000, 2_000, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    1_000_000, 5_000_000,
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Histogram {
    pub counts: [u64; BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

impl Histogram {
    pub fn observe(&mut self, duration: Duration) {
        let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
        self.counts[BOUNDS_US.partition_point(|bound| *bound < micros)] += 1;
        self.sum_us = self.sum_us.saturating_add(micros);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The least bound that `percent` of the durations are within, if there is one.
    pub fn percentile_us(&self, percent: u64) -> Option<u64> {
        let wanted = (self.count() * percent).div_ceil(100).max(1);
        let mut seen = 0;
        for (bound, count) in BOUNDS_US.into_iter().zip(self.counts) {
            seen += count;
            if seen >= wanted {
                return Some(bound);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_bound_of_its_bucket() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentile_us(50), None);
        for micros in [10, 11, 900, 60_000_000] {
            histogram.observe(Duration::from_micros(micros));
        }
        let found = [25, 50, 75, 99].map(|percent| histogram.percentile_us(percent));
        assert_eq!(found, [Some(10), Some(25), Some(1_000), None]);
    }
}
