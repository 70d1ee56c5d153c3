//! The figures as text for a terminal, and as the table and chart of docs/performance.md.

mod chart;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::figure::{Figure, Finding, Reading, rounded};

const TABLE_START: &str = "<!-- results -->\n";
const TABLE_END: &str = "<!-- end of results -->\n";

pub fn run(figures: &Path, docs: Option<&Path>) -> Result<()> {
    let figures = fs::read_to_string(figures)?;
    let figures = figures.lines().map(serde_json::from_str);
    let figures = figures.collect::<Result<Vec<Figure>, _>>()?;

    for figure in &figures {
        println!("\n{} ({})", figure.title, figure.unit);
        for reading in &figure.readings {
            println!("  {:<14}{}", reading.who, amount(reading, ""));
        }
        for finding in &figure.findings {
            println!("  => {}", verdict(finding));
        }
    }

    let Some(docs) = docs else { return Ok(()) };
    let page = docs.join("performance.md");
    let text = fs::read_to_string(&page)?;
    let (before, rest) = text
        .split_once(TABLE_START)
        .context("the page has no results")?;
    let (_, after) = rest
        .split_once(TABLE_END)
        .context("the results have no end")?;
    let (machine, table) = (machine()?, table(&figures));
    fs::write(
        page,
        format!("{before}{TABLE_START}{machine}\n\n{table}{TABLE_END}{after}"),
    )?;
    Ok(fs::write(
        docs.join("performance.svg"),
        chart::draw(&figures),
    )?)
}

fn amount(reading: &Reading, unit: &str) -> String {
    let p99 = reading.p99.map(|p99| format!(" (p99 {})", rounded(p99)));
    format!(
        "{}{unit}{}",
        rounded(reading.median),
        p99.unwrap_or_default()
    )
}

fn verdict(finding: &Finding) -> String {
    let result = &finding.result;
    match &finding.target {
        None => result.clone(),
        Some(target) if finding.met => format!("{result}: met ({target})"),
        Some(target) => format!("{result}: **missed** ({target})"),
    }
}

fn table(figures: &[Figure]) -> String {
    let row = |figure: &Figure| {
        let unit = format!(" {}", figure.unit);
        let named = |reading: &Reading| format!("{} {}", reading.who, amount(reading, &unit));
        let others: Vec<_> = figure.readings[1..].iter().map(named).collect();
        let findings: Vec<_> = figure.findings.iter().map(verdict).collect();
        let (title, ours) = (&figure.title, amount(&figure.readings[0], &unit));
        format!(
            "| {title} | {ours} | {} | {} |\n",
            others.join("<br>"),
            findings.join("<br>")
        )
    };
    let head = "| What | mcpfence | Others | Against the target |\n|---|---|---|---|\n";
    head.to_owned() + &figures.iter().map(row).collect::<String>()
}

fn machine() -> Result<String> {
    let cpu = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpu
        .lines()
        .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let kind = if cpu.contains(" hypervisor") {
        "a virtual machine"
    } else {
        "a machine"
    };
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let version: Vec<_> = release.split(['.', '-']).take(2).collect();
    Ok(format!(
        "Measured on two CPUs of {kind} ({model}), with Linux {}.",
        version.join(".")
    ))
}
