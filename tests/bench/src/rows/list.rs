//! What a client waits for when it lists tools that the daemon has never seen.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::starters::use_starters;
use crate::echo::TOOLS_FILE;
use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::{self, Direct, FirstRelease, Mcpfence};
use crate::lab::{Lab, time};
use crate::stdio::Session;

const TOOLS: usize = 100;

pub fn first(lab: &Lab) -> Result<Vec<Figure>> {
    fs::write(lab.file(TOOLS_FILE), real_definitions(lab)?.to_string())?;
    let measured = measure(lab);
    fs::remove_file(lab.file(TOOLS_FILE))?;
    measured
}

fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    // Each turn has a new daemon, and so gives one sample.
    let rounds = lab.setup.rounds * 2;
    let [ours, first, direct] =
        lab.interleave([Mcpfence, FirstRelease, Direct], rounds, |who| {
            turn(lab, who)
        })?;
    use_starters(lab)?;
    let [inspecting] = lab.interleave([Mcpfence], rounds, |who| turn(lab, who))?;
    let each =
        |samples: &[f64]| (quantile(samples, 0.5) - quantile(&direct, 0.5)) * 1e6 / TOOLS as f64;
    let readings = [(Mcpfence, &ours), (FirstRelease, &first)];
    let readings = readings.map(|(who, samples)| Reading::median(who.name(), &[each(samples)]));
    Ok(vec![
        Figure::new("A first `tools/list`, added for each tool", "µs", readings)
            .against(FirstRelease.name(), Bound::AtMost(0.1))
            .judge("under the starters", each(&inspecting), " µs", Bound::None),
    ])
}

fn turn(lab: &Lab, who: Contender) -> Result<Vec<f64>> {
    let mut session = Session::spawn(lab, who)?;
    session.initialize()?;
    // The daemon looks at a new server's code meanwhile, which is no part of a list.
    std::thread::sleep(std::time::Duration::from_millis(100));
    let mut list = String::new();
    let seconds = time(|| {
        list = session.list_tools()?;
        Ok(())
    })?;
    ensure!(
        list.matches("inputSchema").count() == TOOLS,
        "the list is not whole"
    );
    session.check(who)?;
    Ok(vec![seconds])
}

/// The official filesystem server's, repeated under further names.
fn real_definitions(lab: &Lab) -> Result<Value> {
    let mut server = Command::new(&lab.setup.filesystem_server);
    let mut session = Session::spawn_command(server.arg(lab.file("")).stderr(Stdio::null()))?;
    session.initialize()?;
    let reply: Value = serde_json::from_str(&session.list_tools()?)?;
    let real = reply["result"]["tools"]
        .as_array()
        .context("it lists no tools")?;
    let mut tools = Vec::from_iter(real.iter().cycle().take(TOOLS).cloned());
    for (index, tool) in tools.iter_mut().enumerate() {
        let letter = char::from(b'a' + (index / real.len()) as u8);
        tool["name"] = json!(format!(
            "{}_{letter}",
            tool["name"].as_str().unwrap_or_default()
        ));
    }
    Ok(json!({"tools": tools}))
}
