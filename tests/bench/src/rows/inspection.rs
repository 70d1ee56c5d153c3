//! What `inspect` adds to stdio calls in which it finds nothing.

use std::fs;

use anyhow::Result;

use crate::daemon::Daemon;
use crate::echo::SOURCE_TOOL;
use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::{self, Direct, Mcpfence, Socat};
use crate::lab::{Lab, time};
use crate::stdio::{SMALL, Session};

const KEYS: &str = "\ninspect: {results: redact, arguments: deny, definitions: hide}\n";

#[derive(Default)]
struct Samples {
    small_seconds: Vec<f64>,
    large_rates: Vec<f64>,
}

pub fn cost(lab: &Lab) -> Result<Vec<Figure>> {
    let path = lab.file("mcpfence.yaml");
    let policy = fs::read_to_string(&path)?;
    let [mut inspecting, mut plain, mut socat, mut direct] = Default::default();
    for _ in 0..lab.setup.rounds {
        fs::write(&path, [&policy, KEYS].concat())?;
        let measured = turn(lab, Mcpfence, &mut inspecting);
        fs::write(&path, &policy)?;
        measured?;
        turn(lab, Mcpfence, &mut plain)?;
        turn(lab, Socat, &mut socat)?;
        turn(lab, Direct, &mut direct)?;
    }
    let added = |who, samples: &Samples| {
        let seconds = quantile(&samples.small_seconds, 0.5) - quantile(&direct.small_seconds, 0.5);
        Reading::median(who, &[seconds * 1e6])
    };
    let latency = [
        added(Mcpfence.name(), &inspecting),
        added("uninspected", &plain),
    ];
    let rates = [
        (Mcpfence.name(), &inspecting),
        ("uninspected", &plain),
        (Socat.name(), &socat),
    ];
    let rates = rates.map(|(who, samples)| Reading::median(who, &samples.large_rates));
    Ok(vec![
        Figure::new("stdio, inspected, added round trip, one CPU", "µs", latency)
            .against("uninspected", Bound::AtMost(1.15)),
        Figure::new("stdio, inspected, 16 MiB of source", "MiB/s", rates)
            .against("socat", Bound::AtLeast(0.5)),
    ])
}

fn turn(lab: &Lab, who: Contender, samples: &mut Samples) -> Result<()> {
    for cpus in [1, 2] {
        lab.use_cpus(cpus)?;
        let mut _daemon = None;
        if who == Mcpfence {
            _daemon = Some(Daemon::start(lab)?);
        }
        let mut session = Session::open(lab, who)?;
        (0..300).try_for_each(|_| session.call(SMALL))?;
        if cpus == 1 {
            for _ in 0..3000 {
                samples.small_seconds.push(time(|| session.call(SMALL))?);
            }
            continue;
        }
        for _ in 0..7 {
            let seconds = time(|| {
                session.send(SOURCE_TOOL, 16 << 20)?;
                session.receive(16 << 20)
            })?;
            samples.large_rates.push(16.0 / seconds);
        }
    }
    Ok(())
}
