//! What the hooks cost programs that have nothing to do with MCP.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::{Direct, Mcpfence};
use crate::lab::{Lab, time};

/// Each script's input and output are pipes, as under an agent, so its processes are watched.
const WORKLOADS: [(&str, &str, Bound); 3] = [
    (
        "A loop of one-byte reads and writes",
        "dd if=/dev/zero of=/dev/null bs=1 count=1000000 status=none",
        Bound::None,
    ),
    (
        "A script of short pipelines",
        r#"for i in $(seq 60); do seq 20000 | sed 's/.*/{"n":&}/' | grep 7 | sort | wc -l; done"#,
        Bound::None,
    ),
    (
        "A C compile",
        "find crypto -name '*.c' | xargs -n 1 cc -O2 -pipe -c -I include -I pregenerated -o /dev/null",
        Bound::Under(1.0),
    ),
];

pub fn slowdown(lab: &Lab) -> Result<Vec<Figure>> {
    let measure = |(title, script, bound)| {
        let run = || {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]).current_dir(&lab.setup.ring);
            let output = shell.stdin(Stdio::piped()).output()?;
            ensure!(
                output.status.success(),
                "{}",
                String::from_utf8_lossy(&output.stderr)
            );
            Ok(())
        };
        run()?;
        // One percent is less than the noise of a single pair of runs.
        let pairs = lab.setup.rounds * 3;
        let [with, without] =
            lab.interleave([Mcpfence, Direct], pairs, |_| Ok(vec![time(run)? * 1e3]))?;
        let slower = with
            .iter()
            .zip(&without)
            .map(|(with, without)| (with / without - 1.0) * 100.0);
        let slower: Vec<f64> = slower.collect();
        let spread = (quantile(&slower, 0.75) - quantile(&slower, 0.25)) / 2.0;
        let readings = [
            Reading::median("mcpfence", &with),
            Reading::median("no daemon", &without),
        ];
        Ok(Figure::new(title, "ms", readings)
            .judge("", quantile(&slower, 0.5), "% slower", bound)
            .judge("half of the pairs within", spread, " points", Bound::None))
    };
    WORKLOADS.into_iter().map(measure).collect()
}
