//! Calls on stdio sessions that are already open.

use anyhow::Result;

use crate::daemon::Daemon;
use crate::figure::{Bound, Figure, Reading};
use crate::lab::Contender::{self, Direct, Kvlar, Mcpfence, Socat};
use crate::lab::{Lab, time};
use crate::stdio::{SMALL, Session};

const CONTENDERS: [Contender; 4] = [Mcpfence, Kvlar, Socat, Direct];
const MIB: usize = 1 << 20;

pub fn latency(lab: &Lab) -> Result<Vec<Figure>> {
    let on = |(cpus, words, bound)| {
        lab.use_cpus(cpus)?;
        let [ours, kvlar, socat, direct] = lab.interleave(CONTENDERS, lab.setup.rounds, |who| {
            let mut session = Session::open(lab, who)?;
            (0..300).try_for_each(|_| session.call(SMALL))?;
            (0..3000).map(|_| time(|| session.call(SMALL))).collect()
        })?;
        let others = [(Mcpfence, &ours[..]), (Kvlar, &kvlar), (Socat, &socat)];
        Ok(Figure::added_latency(
            &format!("stdio, echo server, added round trip, {words}"),
            &direct,
            &others,
        )
        .against("kvlar", bound)
        .against("socat", Bound::None))
    };
    [
        (1, "one CPU", Bound::AtMost(0.5)),
        (2, "two CPUs", Bound::Under(1.0)),
    ]
    .into_iter()
    .map(on)
    .collect()
}

pub fn many_sessions(lab: &Lab) -> Result<Vec<Figure>> {
    const SESSIONS: usize = 64;
    const LAPS: usize = 250;
    let rates = lab.interleave(CONTENDERS, lab.setup.rounds, |who| {
        let sessions = (0..SESSIONS).map(|_| Session::open(lab, who));
        let mut sessions = sessions.collect::<Result<Vec<_>>>()?;
        sessions
            .iter_mut()
            .try_for_each(|session| session.send("read_file", SMALL))?;
        // Each session has one call under way at all times.
        let mut lap = |_| {
            sessions.iter_mut().try_for_each(|session| {
                session.receive(SMALL)?;
                session.send("read_file", SMALL)
            })
        };
        (0..LAPS / 10).try_for_each(&mut lap)?;
        let seconds = time(|| (0..LAPS).try_for_each(lap))?;
        Ok(vec![(SESSIONS * LAPS) as f64 / seconds])
    })?;
    let figure = Figure::new("stdio, 64 sessions", "calls/s", readings(&rates));
    Ok(vec![figure.against("kvlar", Bound::AtLeast(2.0))])
}

pub fn large_result(lab: &Lab) -> Result<Vec<Figure>> {
    let rates = lab.interleave(CONTENDERS, lab.setup.rounds, |who| {
        let mut session = Session::open(lab, who)?;
        session.call(16 * MIB)?;
        (0..7)
            .map(|_| Ok(16.0 / time(|| session.call(16 * MIB))?))
            .collect()
    })?;
    let speed = Figure::new("stdio, a 16 MiB result", "MiB/s", readings(&rates));

    let daemon = Daemon::start(lab)?;
    let mut session = Session::open(lab, Mcpfence)?;
    daemon.forget_peak()?;
    let mut peak = |size| {
        session
            .call(size * MIB)
            .and_then(|()| daemon.status("VmHWM"))
    };
    let (small, large) = (peak(1)?, peak(256)?);
    let title = "Peak memory for a 256 MiB result, over that for 1 MiB";
    Ok(vec![
        speed.against("socat", Bound::AtLeast(0.8)),
        Figure::single(title, (large - small) / 1024.0, "MiB", Bound::Under(1.0)),
    ])
}

fn readings(samples: &[Vec<f64>; 4]) -> impl Iterator<Item = Reading> {
    let named = CONTENDERS.iter().zip(samples);
    named.map(|(who, samples)| Reading::median(who.name(), samples))
}
