//! One line of the results: what each contender measured, and how that compares with the targets.

use serde::{Deserialize, Serialize};

use crate::lab::Contender;

#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub title: String,
    pub unit: String,
    /// Ours comes first.
    pub readings: Vec<Reading>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Reading {
    pub who: String,
    pub median: f64,
    pub p99: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub result: String,
    pub target: Option<String>,
    pub met: bool,
}

#[derive(Clone, Copy)]
pub enum Bound {
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
    /// Published with no target.
    None,
}

impl Figure {
    pub fn new(title: &str, unit: &str, readings: impl IntoIterator<Item = Reading>) -> Self {
        Self {
            title: title.to_owned(),
            unit: unit.to_owned(),
            readings: readings.into_iter().collect(),
            findings: Vec::new(),
        }
    }

    /// A figure of ours alone, and its target.
    pub fn single(title: &str, value: f64, unit: &str, bound: Bound) -> Self {
        let reading = Reading::median(Contender::Mcpfence.name(), &[value]);
        Self::new(title, unit, [reading]).judge("", value, &format!(" {unit}"), bound)
    }

    /// What each contender adds to the round trips of `direct`, given in seconds.
    pub fn added_latency(title: &str, direct: &[f64], others: &[(Contender, &[f64])]) -> Self {
        let added = |samples, share| (quantile(samples, share) - quantile(direct, share)) * 1e6;
        let readings = others.iter().map(|(who, samples)| Reading {
            who: who.name().to_owned(),
            median: added(samples, 0.5),
            p99: Some(added(samples, 0.99)),
        });
        let direct = quantile(direct, 0.5) * 1e6;
        Self::new(title, "µs", readings).judge("direct takes", direct, " µs", Bound::None)
    }

    /// Compares our median with that of the reading `other`.
    pub fn against(self, other: &str, bound: Bound) -> Self {
        let theirs = self.readings.iter().find(|reading| reading.who == other);
        let ratio = theirs.map_or(f64::NAN, |theirs| self.readings[0].median / theirs.median);
        self.judge("", ratio, &format!("x {other}"), bound)
    }

    /// Adds a finding that reads `{label} {value}{unit}`.
    pub fn judge(mut self, label: &str, value: f64, unit: &str, bound: Bound) -> Self {
        let (target, met) = match bound {
            Bound::Under(limit) => (Some(format!("under {limit}")), value < limit),
            Bound::AtMost(limit) => (Some(format!("at most {limit}")), value <= limit),
            Bound::AtLeast(limit) => (Some(format!("at least {limit}")), value >= limit),
            Bound::None => (None, true),
        };
        let result = format!("{label} {}{unit}", rounded(value))
            .trim()
            .to_owned();
        self.findings.push(Finding {
            result,
            target,
            met,
        });
        self
    }
}

impl Reading {
    pub fn median(who: &str, samples: &[f64]) -> Self {
        Self {
            who: who.to_owned(),
            median: quantile(samples, 0.5),
            p99: None,
        }
    }
}

/// The smallest sample that `share` of the samples do not exceed.
pub fn quantile(samples: &[f64], share: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (share * sorted.len() as f64).ceil() as usize;
    sorted
        .get(rank.saturating_sub(1))
        .copied()
        .unwrap_or(f64::NAN)
}

/// About three significant digits, which is more than the noise allows.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_nearest_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!(
            [0.5, 0.99].map(|share| quantile(&samples, share)),
            [100.0, 198.0]
        );
    }

    #[test]
    fn a_ratio_compares_what_is_added_and_a_missing_peer_is_a_miss() {
        let others = [
            (Contender::Mcpfence, &[30e-6][..]),
            (Contender::Kvlar, &[50e-6][..]),
        ];
        let figure = Figure::added_latency("", &[10e-6], &others)
            .against("kvlar", Bound::AtMost(0.55))
            .against("socat", Bound::AtMost(1.0));

        assert_eq!(figure.findings[1].result, "0.50x kvlar");
        assert!(figure.findings[1].met && !figure.findings[2].met);
    }
}
