//! What the hook adds to one system call of a program that has nothing to do with MCP.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::daemon::Daemon;
use crate::empty_hook;
use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Lab;

const CALLS: usize = 20_000;
const BATCHES: usize = 15;

/// The lines that [`make_calls`] prints, and whether the program's input and output are pipes.
const CASES: [(&str, usize, bool); 3] = [
    ("a call that moves no bytes", 0, false),
    ("a read or write", 1, false),
    ("a read or write, between pipes", 1, true),
];

pub fn cost(lab: &Lab) -> Result<Vec<Figure>> {
    lab.use_cpus(1)?;
    let mut turns = [Vec::new(), Vec::new(), Vec::new()];
    for _ in 0..lab.setup.rounds {
        let daemon = Daemon::start(lab)?;
        turns[0].push(turn(lab)?);
        drop(daemon);
        let hook = empty_hook::attach()?;
        turns[1].push(turn(lab)?);
        drop(hook);
        // The kernel takes a while to take its tracepoint out of every system call again.
        std::thread::sleep(std::time::Duration::from_millis(300));
        turns[2].push(turn(lab)?);
    }
    let mut figures = Vec::new();
    for (case, (words, ..)) in CASES.iter().enumerate() {
        let [ours, empty, none] = turns
            .each_ref()
            .map(|turns| quantile(&Vec::from_iter(turns.iter().map(|it| it[case])), 0.5));
        let readings = [
            Reading::median("mcpfence", &[ours - none]),
            Reading::median("empty", &[empty - none]),
        ];
        let figure = Figure::new(&format!("The hook, added to {words}"), "ns", readings);
        figures.push(figure.against("empty", Bound::AtMost(2.0)));
    }
    Ok(figures)
}

fn turn(lab: &Lab) -> Result<Vec<f64>> {
    let mut nanos = Vec::new();
    for (_, line, has_pipes) in CASES {
        let mut program = lab.helper("system-calls");
        let output = program
            .stdin(if has_pipes {
                Stdio::piped()
            } else {
                Stdio::null()
            })
            .output()?;
        ensure!(output.status.success(), "the workload failed");
        nanos.push(
            String::from_utf8(output.stdout)?
                .lines()
                .nth(line)
                .unwrap_or_default()
                .parse()?,
        );
    }
    Ok(nanos)
}

/// Prints the nanoseconds of a `getppid`, and then those of a read or write of 64 bytes.
pub fn make_calls() -> Result<()> {
    let mut zero = File::open("/dev/zero")?;
    let mut null = File::create("/dev/null")?;
    let mut bytes = [0; 64];
    print_median(|| {
        std::hint::black_box([nix::unistd::getppid(), nix::unistd::getppid()]);
        Ok(())
    })?;
    print_median(|| {
        zero.read_exact(&mut bytes)?;
        Ok(null.write_all(&bytes)?)
    })
}

fn print_median(mut two_calls: impl FnMut() -> Result<()>) -> Result<()> {
    let mut nanos = Vec::new();
    for _ in 0..BATCHES {
        let start = Instant::now();
        for _ in 0..CALLS / 2 {
            two_calls()?;
        }
        nanos.push(start.elapsed().as_nanos() as f64 / CALLS as f64);
    }
    println!("{}", quantile(&nanos, 0.5));
    Ok(())
}
