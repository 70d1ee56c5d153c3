//! The pause that a new server sees while the daemon puts itself in its path.

use std::process::{Command, Stdio};
use std::time::Duration;
use std::{io, thread};

use anyhow::Result;

use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::{Direct, FirstRelease, Mcpfence};
use crate::lab::{Lab, Process, time};
use crate::stdio::Session;

pub fn at_session_start(lab: &Lab) -> Result<Vec<Figure>> {
    let quiet = measure(lab, "The hold at a session's start")?;
    // They end when the pipe closes, should we be killed.
    let (silence, _open) = io::pipe()?;
    let idler = |_| {
        Process::spawn(
            Command::new("cat")
                .stdin(silence.try_clone()?)
                .stdout(Stdio::null()),
        )
    };
    let _crowd = (0..2000).map(idler).collect::<Result<Vec<_>>>()?;
    Ok(vec![
        quiet,
        measure(lab, "The hold, among 2,000 processes")?,
    ])
}

/// Timed from the client, so it counts all that the first request waits for.
fn measure(lab: &Lab, title: &str) -> Result<Figure> {
    let [ours, first, direct] =
        lab.interleave([Mcpfence, FirstRelease, Direct], lab.setup.rounds, |who| {
            let first_round_trip = |_| {
                let mut session = Session::spawn(lab, who)?;
                session.wait_for_server()?;
                // Lets the server reach its read, and keeps us under the cap on holds a second.
                thread::sleep(Duration::from_millis(5));
                let seconds = time(|| session.initialize())?;
                session.check(who)?;
                Ok(seconds * 1e3)
            };
            (0..100).map(first_round_trip).collect()
        })?;
    let readings = [(Mcpfence, &ours), (FirstRelease, &first)].map(|(who, samples)| Reading {
        who: who.name().to_owned(),
        median: quantile(samples, 0.5) - quantile(&direct, 0.5),
        p99: Some(quantile(samples, 0.99) - quantile(&direct, 0.5)),
    });
    let median = readings[0].median;
    let p99 = readings[0].p99.unwrap_or(f64::NAN);
    Ok(Figure::new(title, "ms", readings)
        .against(FirstRelease.name(), Bound::AtMost(0.667))
        .judge("median", median, " ms", Bound::Under(2.0))
        .judge("p99", p99, " ms", Bound::Under(10.0)))
}
