//! Records as CSV, one row each.

use std::borrow::Cow;
use std::io::{self, Stdout};

use mcpfence_core::record::{Event, Kept, Record, Summary};
use mcpfence_core::text::printable;

use super::describe;
use super::printer::Printer;
use crate::control::Records;

/// New columns go at the end.
const HEADER: [&str; 23] = [
    "seq",
    "time",
    "host",
    "kind",
    "user",
    "server",
    "session",
    "tool",
    "verdict",
    "rule",
    "would",
    "reason",
    "policy",
    "digest",
    "values",
    "args",
    "call",
    "outcome",
    "duration_us",
    "detail",
    "client_program",
    "client_name",
    "instance",
];

pub(crate) struct Csv {
    out: csv::Writer<Stdout>,
    has_header: bool,
}

impl Default for Csv {
    fn default() -> Self {
        let mut builder = csv::WriterBuilder::new();
        // Quoted, a cell stays one cell where the list separator is a semicolon.
        builder.quote_style(csv::QuoteStyle::NonNumeric);
        Self {
            out: builder.from_writer(io::stdout()),
            has_header: false,
        }
    }
}

impl Printer for Csv {
    fn print(&mut self, batch: &[u8]) -> anyhow::Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.out.write_record(HEADER).map_err(as_io_error)?;
        }
        for cells in Records::lines(batch).filter_map(row) {
            self.out.write_record(cells).map_err(as_io_error)?;
        }
        Ok(self.out.flush()?)
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.print(b"")
    }
}

/// So that a closed pipe is known for what it is.
fn as_io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn row(line: &[u8]) -> Option<[String; 23]> {
    let summary = Summary::of(line)?;
    let record = Record::parse(line);
    let event = record.as_ref().map(|record| &record.event);
    let (call, outcome, detail) = match event {
        Ok(Event::Call(call)) => (Some(call), None, None),
        Ok(Event::Outcome(outcome)) => (None, Some(outcome), None),
        Ok(event) => (None, None, Some(describe::detail(event))),
        Err(error) => (None, None, Some(error.to_string())),
    };
    let values = call
        .map(|call| &call.values)
        .filter(|values| !values.is_empty());
    let values = values.and_then(|values| serde_json::to_string(values).ok());
    Some([
        summary.seq.to_string(),
        record
            .as_ref()
            .map_or_else(|_| text(Some(summary.time)), |_| summary.time.to_owned()),
        text(record.as_ref().ok().map(|record| &record.host)),
        text(Some(summary.kind)),
        text(summary.user),
        text(summary.server),
        text(summary.session),
        text(summary.tool),
        text(summary.verdict),
        text(summary.rule),
        text(summary.would),
        text(call.and_then(|call| call.reason.as_ref())),
        text(call.and_then(|call| call.policy.as_ref())),
        text(call.and_then(|call| call.digest.as_ref())),
        text(values),
        text(call.and_then(|call| call.args.as_ref()).map(Kept::json)),
        number(summary.call),
        text(outcome.map(|outcome| &outcome.outcome)),
        number(outcome.map(|outcome| outcome.duration_us)),
        text(detail),
        text(summary.client_program),
        text(summary.client_name),
        text(call.and_then(|call| call.instance.as_ref())),
    ])
}

fn number(value: Option<u64>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

/// An apostrophe goes before whatever a spreadsheet would run, or turn into a number or a date.
fn text(value: Option<impl AsRef<str>>) -> String {
    let shown = value
        .as_ref()
        .map_or(Cow::Borrowed(""), |value| printable(value.as_ref()));
    let first = shown.chars().next();
    let starts_safely = first.is_none_or(|it| it.is_alphabetic() || "{[/_".contains(it));
    let is_boolean = ["true", "false"]
        .iter()
        .any(|word| word.eq_ignore_ascii_case(&shown));
    if starts_safely && !is_boolean {
        shown.into_owned()
    } else {
        format!("'{shown}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_spreadsheet_would_interpret_stays_text() {
        for cell in [
            "=1+1",
            "+1",
            "-1",
            "@SUM(A1)",
            " =1",
            "＝1",
            "12e345678901",
            "1-2",
            "TRUE",
            "'a",
        ] {
            assert_eq!(text(Some(cell)), format!("'{cell}"));
        }
        assert_eq!(text(Some("\t=1")), "'\\t=1");
        assert_eq!(text(Some("write_file")), "write_file");
    }
}
