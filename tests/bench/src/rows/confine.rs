//! What confinement and evidence cost the official filesystem server, on Node.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStderr, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::echo::INITIALIZE;
use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::Mcpfence;
use crate::lab::{Lab, Process, time};

const OPEN: &str = "version: 1\ndefault: allow\n";
const FILES: usize = 1000;

pub fn cost(lab: &Lab) -> Result<Vec<Figure>> {
    fs::create_dir_all(lab.file("files"))?;
    let paths = Vec::from_iter((0..FILES).map(|it| lab.file(&format!("files/{it}"))));
    for path in &paths {
        fs::write(path, "x".repeat(1000))?;
    }
    let policy = fs::read(lab.file("mcpfence.yaml"))?;
    let figures = hold(lab).and_then(|hold| Ok(vec![hold, evidence(lab, &json!(paths))?]));
    fs::write(lab.file("mcpfence.yaml"), policy)?;
    figures
}

fn hold(lab: &Lab) -> Result<Figure> {
    let folder = json!(lab.file("files"));
    let confining = format!("{OPEN}confine: {{write: [{folder}], network: []}}");
    let policies = [Some(confining.as_str()), Some(OPEN), None];
    let mut samples: [Vec<f64>; 3] = Default::default();
    for _ in 0..lab.setup.rounds {
        for (policy, samples) in policies.into_iter().zip(&mut samples) {
            let _daemon = policy.map(|it| start(lab, it)).transpose()?;
            // A server that was never seen is confined only at its first call.
            Server::start(lab)?.ask(INITIALIZE)?;
            for _ in 0..15 {
                let mut server = Server::start(lab)?;
                samples.push(time(|| server.ask(INITIALIZE).map(drop))? * 1e3);
                let is_asked = policy == Some(&confining);
                ensure!(server.is_confined()? == is_asked, "wrongly confined");
            }
        }
    }
    let [confined, free, direct] = samples.map(|it| quantile(&it, 0.5));
    let readings = [(Mcpfence.name(), confined), ("unconfined", free)];
    let readings = readings.map(|(who, median)| Reading::median(who, &[median - direct]));
    let figure = Figure::new("The hold of a Node server, confined", "ms", readings);
    Ok(figure.against("unconfined", Bound::AtMost(2.0)))
}

fn evidence(lab: &Lab, paths: &Value) -> Result<Figure> {
    let params = json!({"name": "read_multiple_files", "arguments": {"paths": paths}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let call = call.to_string();
    let mut samples: [Vec<f64>; 2] = Default::default();
    for _ in 0..lab.setup.rounds {
        for (is_on, samples) in [true, false].into_iter().zip(&mut samples) {
            let config = format!("[judge]\neffects = {is_on}");
            lab.daemon_config.replace(config);
            let _daemon = start(lab, OPEN)?;
            let mut server = Server::start(lab)?;
            server.ask(INITIALIZE)?;
            for _ in 0..10 {
                ensure!(server.ask(&call)? > FILES * 1000, "the files were not read");
            }
            for _ in 0..30 {
                samples.push(time(|| server.ask(&call).map(drop))? * 1e3);
            }
        }
    }
    let readings = [
        Reading::median(Mcpfence.name(), &samples[0]),
        Reading::median("without", &samples[1]),
    ];
    let title = "A call that reads 1,000 files, with evidence";
    Ok(Figure::new(title, "ms", readings).against("without", Bound::AtMost(1.1)))
}

fn start(lab: &Lab, policy: &str) -> Result<Daemon> {
    fs::write(lab.file("mcpfence.yaml"), policy)?;
    Daemon::start(lab)
}

struct Server {
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    _log: BufReader<ChildStderr>,
    process: Process,
}

impl Server {
    fn start(lab: &Lab) -> Result<Self> {
        let mut command = Command::new(mcpfence_tests::cache_dir().join("bin/node"));
        command
            .arg(&lab.setup.filesystem_server)
            .arg(lab.file("files"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(command.stderr(Stdio::piped()))?;
        let mut log = BufReader::new(process.0.stderr.take().context("no log")?);
        ensure!(log.skip_until(b'\n')? > 0, "the server did not start");
        // Lets it fall idle.
        thread::sleep(Duration::from_millis(50));
        Ok(Self {
            requests: process.0.stdin.take().context("no input")?,
            replies: BufReader::new(process.0.stdout.take().context("no output")?),
            _log: log,
            process,
        })
    }

    /// Gives the length of the reply.
    fn ask(&mut self, request: &str) -> Result<usize> {
        self.requests.write_all(format!("{request}\n").as_bytes())?;
        Ok(self.replies.skip_until(b'\n')?)
    }

    fn is_confined(&self) -> Result<bool> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        Ok(status.contains("NoNewPrivs:\t1"))
    }
}
