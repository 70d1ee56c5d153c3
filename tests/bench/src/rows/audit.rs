//! Queries of a large audit trail.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::daemon::Daemon;
use crate::figure::{Bound, Figure, quantile};
use crate::lab::Contender::Mcpfence;
use crate::lab::{Lab, time};
use crate::stdio::{SMALL, Session};

/// This many calls are under way at a time, and one is denied after each such batch.
const BATCH: usize = 100;
/// An allowed call has a second record for its outcome.
const RECORDS_PER_BATCH: usize = 2 * BATCH + 1;

pub fn queries(lab: &Lab) -> Result<Vec<Figure>> {
    let daemon = Daemon::start(lab)?;
    let mut session = Session::open(lab, Mcpfence)?;
    let mut denials = 1;
    let mut grow_to = |records: usize| {
        while denials <= records.div_ceil(RECORDS_PER_BATCH) {
            (0..BATCH).try_for_each(|_| session.send("read_file", SMALL))?;
            (0..BATCH).try_for_each(|_| session.receive(SMALL))?;
            session.check(Mcpfence)?;
            denials += 1;
        }
        anyhow::Ok(denials)
    };
    let scan = ["--verdict", "deny", "--tool", "delete_*"];
    let (_, small_mib) = query(lab, &daemon, &scan, grow_to(100_000)?)?;
    let (scan_seconds, mib) = query(lab, &daemon, &scan, grow_to(1_000_000)?)?;
    let (last_seconds, _) = query(lab, &daemon, &["--last", "100"], 100)?;

    let last = "Audit, the last 100 of a million records";
    Ok(vec![
        Figure::single(last, last_seconds * 1e3, "ms", Bound::Under(50.0)),
        Figure::single(
            "Audit, a filtered scan of them all",
            scan_seconds,
            "s",
            Bound::Under(2.0),
        )
        .judge("in", mib, " MiB", Bound::Under(50.0))
        .judge("a tenth as many in", small_mib, " MiB", Bound::None),
    ])
}

/// The median seconds and peak MiB of a command that must print `rows` records.
fn query(lab: &Lab, daemon: &Daemon, filters: &[&str], rows: usize) -> Result<(f64, f64)> {
    let (mut seconds, mut mib) = (Vec::new(), Vec::new());
    for _ in 0..lab.setup.rounds {
        let mut command = Command::new("time");
        command
            .args(["--quiet", "--format=%M"])
            .arg(&lab.setup.mcpfence);
        command
            .args(["audit", "--json", "--state-dir"])
            .arg(daemon.state_dir());
        seconds.push(time(|| {
            let output = command.args(filters).output()?;
            let errors = String::from_utf8_lossy(&output.stderr);
            let printed = memchr::memchr_iter(b'\n', &output.stdout).count();
            ensure!(
                printed == rows,
                "{printed} records came instead of {rows}: {errors}"
            );
            mib.push(errors.trim().parse::<f64>()? / 1024.0);
            Ok(())
        })?);
    }
    Ok((quantile(&seconds, 0.5), quantile(&mib, 0.5)))
}
