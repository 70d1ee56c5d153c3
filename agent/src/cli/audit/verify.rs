//! `mcpfence audit verify`.

use std::process::ExitCode;

use mcpfence_core::record::Head;

use crate::audit::verify::Report;
use crate::cli::output::{self, Cell, Table, Tone, counted, print_line};
use crate::control::Source;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A head from the journal, which the trail must still contain; may be repeated
    #[arg(long, value_name = "SEQ:HASH")]
    head: Vec<Head>,
}

pub(crate) fn run(source: &Source, args: &Args, json: bool) -> anyhow::Result<ExitCode> {
    let report = source.verify(&args.head)?;
    if json {
        output::print_json(&report)?;
    } else {
        print(&report)?;
    }
    Ok(output::exit_code(!report.ok))
}

fn print(report: &Report) -> anyhow::Result<()> {
    let read = format!(
        "{} in {}",
        counted(report.records + report.kept_records, "record"),
        counted(report.files, "file")
    );
    if report.ok {
        print_line(&format!("The trail is intact: {read}."))?;
        print_line(&format!("Head: {}", report.head))?;
    } else {
        let mut table = Table::new(&["PROBLEM", "PLACE", "SEQ", "DETAIL"])
            .right(&[2])
            .whole(&[1]);
        for finding in &report.findings {
            let line = finding.place.line.map(|line| format!(":{line}"));
            table.row([
                Cell::new(finding.problem.as_str(), Tone::Bad),
                format!("{}{}", finding.place.file, line.unwrap_or_default()).into(),
                Cell::optional(finding.seq),
                Cell::from(&finding.detail),
            ]);
        }
        table.print()?;
        let problems = counted(
            report.findings.len() as u64 + report.unlisted_findings,
            "problem",
        );
        print_line("")?;
        print_line(&format!(
            "The trail does not verify: {problems} among {read}."
        ))?;
    }
    if report.pruned_records > 0 {
        let pruned = counted(report.pruned_records, "older record");
        print_line(&format!(
            "Pruning has removed {pruned} and spared {}.",
            report.kept_records
        ))?;
    }
    for note in &report.notes {
        print_line(&format!("Note: {note}"))?;
    }
    Ok(())
}
