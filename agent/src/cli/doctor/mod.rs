//! `mcpfence doctor`.

mod grade;
mod sudo;
mod trial;

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;

use self::grade::Grade;
use super::output::{self, Cell, JsonArg, Table, Tone};
use mcpfence_monitor::REQUIREMENTS;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    json: JsonArg,
}

#[derive(Serialize)]
struct CheckRow {
    check: &'static str,
    result: Grade,
    detail: String,
}

impl CheckRow {
    fn new(check: &'static str, outcome: Result<String>, otherwise: Grade) -> Self {
        let (result, detail) = match outcome {
            Ok(detail) => (Grade::Ok, detail),
            Err(error) => (otherwise, format!("{error:#}")),
        };
        Self {
            check,
            result,
            detail,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    super::daemon::start_logging(tracing::Level::ERROR);
    let mut rows = Vec::new();
    for needed in REQUIREMENTS {
        let outcome = (needed.check)().map(|()| needed.met.to_owned());
        rows.push(CheckRow::new(needed.name, outcome, Grade::Failed));
    }
    for (check, attempt, otherwise) in trial::TRIALS {
        if rows.iter().any(|row| row.result == Grade::Failed) {
            rows.push(CheckRow::new(
                check,
                Err(anyhow::anyhow!("")),
                Grade::Untried,
            ));
        } else {
            rows.push(CheckRow::new(check, attempt(), otherwise));
        }
    }
    rows.push(CheckRow::new("sudo", sudo::check(), Grade::Warning));

    if args.json.json {
        output::print_json_lines(&rows)?;
    } else {
        print_table(&rows)?;
    }
    let is_clean = rows.iter().all(|row| row.result == Grade::Ok);
    Ok(output::exit_code(!is_clean))
}

fn print_table(rows: &[CheckRow]) -> Result<()> {
    let mut table = Table::new(&["CHECK", "RESULT", "DETAIL"]).whole(&[2]);
    for row in rows {
        let result = match row.result {
            Grade::Ok => Cell::new("ok", Tone::Good),
            Grade::Warning => Cell::new("warning", Tone::Warning),
            Grade::Failed => Cell::new("failed", Tone::Bad),
            Grade::Untried => "untried".into(),
        };
        table.row([row.check.into(), result, row.detail.as_str().into()]);
    }
    Ok(table.print()?)
}
