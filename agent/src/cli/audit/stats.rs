//! `mcpfence audit stats`.

use std::process::ExitCode;

use super::filters::Filters;
use crate::audit::stats::By;
use crate::cli::output::{self, Cell, Table, Tone};
use crate::control::Source;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to group calls by; times are in UTC
    #[arg(long, value_delimiter = ',', default_value = "user,server,tool")]
    by: Vec<By>,
    #[command(flatten)]
    filters: Filters,
}

pub(crate) fn run(source: &Source, args: &Args, json: bool) -> anyhow::Result<ExitCode> {
    let rows = source.stats(&args.filters.query(), &args.by)?;
    if json {
        output::print_json_lines(&rows)?;
        return Ok(ExitCode::SUCCESS);
    }
    if rows.is_empty() {
        eprintln!("No call matches.");
        return Ok(ExitCode::SUCCESS);
    }

    let mut titles = Vec::new();
    for field in &args.by {
        let zone = if field.is_time() { " (UTC)" } else { "" };
        titles.push(field.as_str().to_uppercase() + zone);
    }
    let counts = ["CALLS", "ALLOW", "DENY", "PENDING", "WOULD STOP"];
    let header: Vec<&str> = titles.iter().map(String::as_str).chain(counts).collect();
    let mut table = Table::new(&header).right(&Vec::from_iter(titles.len()..header.len()));
    for row in &rows {
        let group = args.by.iter().map(|field| {
            let value = row.group.get(field.as_str());
            Cell::optional(value.and_then(|value| value.as_str()))
        });
        let counts = [
            (row.counts.calls, Tone::Plain),
            (row.counts.allow, Tone::Plain),
            (row.counts.deny, Tone::Bad),
            (row.counts.pending, Tone::Warning),
            (row.counts.would_stop, Tone::Warning),
        ];
        let counts = counts.map(|(count, tone)| match count {
            0 => Cell::new("0", Tone::Faint),
            _ => Cell::new(count.to_string(), tone),
        });
        table.row(group.chain(counts));
    }
    table.print()?;
    Ok(ExitCode::SUCCESS)
}
