//! The rows of the results, each of which can be measured alone.

mod audit;
mod bystanders;
mod confine;
mod export;
mod hold;
mod hook;
mod http;
mod inspection;
mod list;
mod memory;
mod starters;
mod stdio;
mod verdict;

use std::time::Instant;

use anyhow::{Result, bail, ensure};

use crate::figure::Figure;
use crate::lab::{Lab, PLAIN_POLICY, Setup};

pub use hook::make_calls as make_system_calls;

type Measure = fn(&Lab) -> Result<Vec<Figure>>;

const ROWS: &[(&str, Measure)] = &[
    ("starters", starters::cost),
    ("globs", starters::by_glob_count),
    ("latency", stdio::latency),
    ("sessions", stdio::many_sessions),
    ("large", stdio::large_result),
    ("inspection", inspection::cost),
    ("http", http::latency),
    ("hosted", http::hosted_latency),
    ("hold", hold::at_session_start),
    ("list", list::first),
    ("confine", confine::cost),
    ("hook", hook::cost),
    ("bystanders", bystanders::slowdown),
    ("memory", memory::idle),
    ("verdict", verdict::by_policy_size),
    ("audit", audit::queries),
    ("export", export::under_load),
];

/// One row's failure does not cost the figures of the others.
pub fn measure(setup: Setup, wanted: &[String]) -> Result<()> {
    let names: Vec<&str> = ROWS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = wanted.iter().find(|name| !names.contains(&name.as_str())) {
        bail!(
            "there is no row `{unknown}`; the rows are {}",
            names.join(", ")
        );
    }
    let lab = Lab::enter(setup)?;
    let mut failed = Vec::new();
    for (name, measure) in ROWS {
        if !wanted.is_empty() && !wanted.iter().any(|wanted| wanted == name) {
            continue;
        }
        let start = Instant::now();
        lab.use_cpus(2)?;
        lab.daemon_config.take();
        lab.daemon_policy.set(PLAIN_POLICY);
        match measure(&lab) {
            Ok(figures) => {
                eprintln!("{name}: measured in {:.0?}", start.elapsed());
                for figure in figures {
                    println!("{}", serde_json::to_string(&figure)?);
                }
            }
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "could not measure {}", failed.join(", "));
    Ok(())
}
