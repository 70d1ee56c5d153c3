//! Calls under path rules: what a user of the starter policies pays.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::echo::SLOW_TOOL;
use crate::figure::{Bound, Figure, Reading, quantile};
use crate::lab::Contender::{self, Direct, Mcpfence, Socat};
use crate::lab::{Lab, time};
use crate::stdio::Session;

const CALLS: usize = 1000;

/// Those that go together, and let a read of the project pass.
const STARTERS: [(&str, &str); 5] = [
    (
        "approve-risky.yaml",
        include_str!("../../../../policies/starters/approve-risky.yaml"),
    ),
    (
        "contents.yaml",
        include_str!("../../../../policies/starters/contents.yaml"),
    ),
    (
        "credentials.yaml",
        include_str!("../../../../policies/starters/credentials.yaml"),
    ),
    (
        "project-files.yaml",
        include_str!("../../../../policies/starters/project-files.yaml"),
    ),
    (
        "runaway.yaml",
        include_str!("../../../../policies/starters/runaway.yaml"),
    ),
];

/// Makes a git project of the lab's folder, and gives a file in it.
fn project_file(lab: &Lab) -> Result<String> {
    for folder in [".git", "src"] {
        fs::create_dir_all(lab.file(folder))?;
    }
    fs::write(lab.file("src/main.rs"), "")?;
    Ok(lab.file("src/main.rs").to_string_lossy().into_owned())
}

/// Only their server's name and their ceilings are changed.
pub(super) fn use_starters(lab: &Lab) -> Result<()> {
    fs::create_dir_all(lab.file("starters"))?;
    for (name, text) in STARTERS {
        let text = text
            .replace("\"py:mcp-server-git\"", "\"exe:*\"")
            .replace("max: 300,", "max: 20000,");
        fs::write(lab.file("starters").join(name), text)?;
    }
    lab.daemon_policy.set("starters");
    Ok(())
}

pub fn cost(lab: &Lab) -> Result<Vec<Figure>> {
    let path = project_file(lab)?;
    use_starters(lab)?;
    let turns = lab.interleave([Mcpfence, Socat, Direct], lab.setup.rounds, |who| {
        let mut session = Session::spawn(lab, who)?;
        session.initialize()?;
        who.check(session.call_on(SLOW_TOOL, "/etc/hostname")?)?;
        timed_calls(&mut session, SLOW_TOOL, &path, CALLS / 10)?;
        let before = cpu_seconds(lab, who, &session)?;
        let round_trips = timed_calls(&mut session, SLOW_TOOL, &path, CALLS)?;
        let cpu = cpu_seconds(lab, who, &session)? - before;
        Ok(vec![(round_trips, cpu * 1e6 / CALLS as f64)])
    })?;
    let [ours, socat, direct] = turns.map(|turns| {
        let (round_trips, cpu): (Vec<_>, Vec<_>) = turns.into_iter().unzip();
        (round_trips.concat(), cpu)
    });
    let cpu = [
        Reading::median(Mcpfence.name(), &ours.1),
        Reading::median(Socat.name(), &socat.1),
    ];
    let others = [(Mcpfence, &ours.0[..]), (Socat, &socat.0)];
    Ok(vec![
        Figure::new("The starters, 1 ms server, CPU for a call", "µs", cpu)
            .against("socat", Bound::AtMost(3.0)),
        Figure::added_latency(
            "The starters, 1 ms server, added round trip",
            &direct.0,
            &others,
        )
        .against("socat", Bound::None),
    ])
}

fn timed_calls(session: &mut Session, tool: &str, path: &str, count: usize) -> Result<Vec<f64>> {
    let mut seconds = Vec::new();
    for _ in 0..count {
        seconds.push(time(|| {
            ensure!(session.call_on(tool, path)?, "an allowed call was denied");
            Ok(())
        })?);
    }
    Ok(seconds)
}

/// Of every thread and process of the proxy, in the kernel too.
fn cpu_seconds(lab: &Lab, who: Contender, session: &Session) -> Result<f64> {
    if who == Mcpfence {
        let stat = fs::read_to_string(lab.beside.path.join("cpu.stat"))?;
        let micros = stat
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec "));
        return Ok(micros.context("the cgroup counts no CPU")?.parse::<f64>()? / 1e6);
    }
    let stat = fs::read_to_string(format!("/proc/{}/schedstat", session.pid()))?;
    Ok(stat.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
}

/// Writes the policy's text for a number of globs.
type PolicyOf = fn(&Path, usize) -> String;

fn path_globs(project: &Path, count: usize) -> String {
    let globs = (0..count).map(|n| match n % 5 {
        0 => format!("/srv/private{n}"),
        1 => format!("${{home}}/.tool{n}/**/*.json"),
        2 => format!("/**/*.key{n}"),
        3 => format!("/opt/app{n}/secrets"),
        _ => format!("{}/src/generated{n}/**", project.display()),
    });
    let condition = format!(
        "{{path: args.path, op: path_under, value: {:?}}}",
        Vec::from_iter(globs)
    );
    format!("version: 1\ndefault: allow\nall_tools: {{deny_if: [{{conditions: [{condition}]}}]}}\n")
}

fn tool_globs(_: &Path, count: usize) -> String {
    let blocks: String = (0..count)
        .map(|n| format!("  '*word{n}x*': {{action: deny}}\n"))
        .collect();
    format!("version: 1\ndefault: allow\ntools:\n{blocks}")
}

pub fn by_glob_count(lab: &Lab) -> Result<Vec<Figure>> {
    let path = project_file(lab)?;
    lab.daemon_policy.set("globs.yaml");
    fs::write(lab.file("globs.yaml"), "")?;
    let kinds: [(&str, PolicyOf, [&str; 2]); 2] = [
        ("path globs", path_globs, ["read_file", "/srv/private0/a"]),
        ("`*text*` tool globs", tool_globs, ["a_word0x_b", "/"]),
    ];
    let mut figures = Vec::new();
    for (kind, policy_of, [forbidden_tool, forbidden_path]) in kinds {
        let mut samples = [Vec::new(), Vec::new()];
        for _ in 0..lab.setup.rounds {
            for (count, samples) in [500, 5].into_iter().zip(&mut samples) {
                fs::write(lab.file("globs.yaml"), policy_of(&lab.file(""), count))?;
                let _daemon = crate::daemon::Daemon::start(lab)?;
                let mut session = Session::spawn(lab, Mcpfence)?;
                session.initialize()?;
                Mcpfence.check(session.call_on(forbidden_tool, forbidden_path)?)?;
                // The daemon has just made a folder in the project, and looks anew while that is recent.
                std::thread::sleep(Duration::from_millis(2100));
                timed_calls(&mut session, "read_file", &path, CALLS / 10)?;
                samples.extend(timed_calls(&mut session, "read_file", &path, CALLS)?);
            }
        }
        let readings = [("mcpfence", &samples[0]), ("5 globs", &samples[1])];
        let readings = readings.map(|(who, it)| Reading::median(who, &[quantile(it, 0.5) * 1e6]));
        let figure = Figure::new(&format!("A round trip under 500 {kind}"), "µs", readings);
        figures.push(figure.against("5 globs", Bound::AtMost(2.0)));
    }
    Ok(figures)
}
