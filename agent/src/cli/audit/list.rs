//! Prints records, and follows them across restarts of the daemon.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::builder::PossibleValuesParser;
use mcpfence_core::record::{Event, Summary};

use super::csv::Csv;
use super::cursor::{BlockedSignals, CursorFile};
use super::filters::Filters;
use super::ocsf::Ocsf;
use super::printer::{JsonLines, Printer};
use super::rows::{self, Rows};
use crate::audit::{Extent, Query, ScanError};
use crate::control::{ClientError, Records, Source};

/// On a terminal only, so that a pipe never gets less than was asked for.
const SHOWN_BY_DEFAULT: u64 = 100;

const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[group(id = "list")]
pub(crate) struct Args {
    /// Only the last N [default: all, or 100 in a table on a terminal]
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<u64>,
    /// Keep printing new records, also after the daemon restarts
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// Start after the record with this number
    #[arg(long, value_name = "SEQ", visible_alias = "cursor")]
    after: Option<u64>,
    /// Start where this file says, and keep it up to date
    #[arg(long, value_name = "FILE", conflicts_with = "after")]
    cursor_file: Option<PathBuf>,
    /// Only these kinds of record [default: all, less the routine ones in a table]
    #[arg(long, value_delimiter = ',', value_parser = kinds())]
    kind: Vec<String>,
    #[command(flatten)]
    filters: Filters,
}

fn kinds() -> PossibleValuesParser {
    PossibleValuesParser::new(Event::KINDS.into_iter().chain(["all"]))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Json,
    Csv,
    Ocsf,
}

pub(crate) fn run(source: &Source, args: &Args, format: Format) -> anyhow::Result<ExitCode> {
    let is_table = format == Format::Table;
    let kind = match args.kind.as_slice() {
        kinds if format == Format::Ocsf => {
            let is_calls = kinds.iter().all(|kind| kind == "call");
            ensure!(is_calls, "only calls are API activity; leave --kind out");
            Some("call".to_owned())
        }
        [] if is_table => Some(rows::NOTABLE_KINDS.to_owned()),
        kinds if kinds.is_empty() || kinds.iter().any(|kind| kind == "all") => None,
        kinds => Some(kinds.join(",")),
    };
    let has_many_hosts = matches!(source, Source::Dirs(_));
    ensure!(
        !has_many_hosts || args.cursor_file.is_none(),
        "--cursor-file is for one host's trail; --since works on many"
    );
    let mut query = Query {
        kind,
        after: args.after,
        last: args.last,
        follow: args.follow,
        outcomes: is_table,
        effects: is_table,
        ..args.filters.query()
    };
    let has_start = query.since.is_some() || args.after.is_some() || args.cursor_file.is_some();
    let is_cut = is_table && io::stdout().is_terminal() && !has_start && args.last.is_none();
    if is_cut {
        query.last = Some(SHOWN_BY_DEFAULT);
    }
    let cursor = args.cursor_file.as_deref().map(CursorFile::new);
    if let Some(cursor) = &cursor {
        cursor.resume(source, &mut query)?;
    }

    let mut listing = Listing {
        source,
        query,
        cursor,
    };
    match format {
        Format::Json => listing.print(&mut JsonLines)?,
        Format::Ocsf => listing.print(&mut Ocsf)?,
        Format::Csv => listing.print(&mut Csv::default())?,
        Format::Table => {
            let mut rows = Rows::new(
                args.kind.iter().any(|kind| kind == "outcome"),
                args.follow,
                has_many_hosts,
            );
            listing.print(&mut rows)?;
            if rows.count() == 0 {
                eprintln!("No record matches.");
            } else if is_cut && rows.count() >= SHOWN_BY_DEFAULT {
                eprintln!("These are the last {SHOWN_BY_DEFAULT}. --since or --last shows more.");
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

struct Listing<'a> {
    source: &'a Source,
    /// Moves on as records are printed, so that asking again repeats and skips nothing.
    query: Query,
    cursor: Option<CursorFile<'a>>,
}

impl Listing<'_> {
    fn print(&mut self, printer: &mut impl Printer) -> anyhow::Result<()> {
        let mut opened = Ok(self.source.records(&self.query)?);
        loop {
            let was_connected = opened.is_ok();
            let result = opened.and_then(|records| self.drain(records, printer));
            printer.flush()?;
            match result {
                Err(error) if self.query.follow && is_temporary(&error) => {
                    if was_connected {
                        eprintln!(
                            "mcpfence: the stream broke off; resuming when the trail can be read"
                        );
                    }
                    std::thread::sleep(RECONNECT_PAUSE);
                }
                result => return result,
            }
            opened = self.source.records(&self.query);
        }
    }

    fn drain(&mut self, mut records: Records, printer: &mut impl Printer) -> anyhow::Result<()> {
        let extent = records.extent();
        self.check_start(extent)?;
        while let Some(batch) = records.next_batch()? {
            let _blocked = self.cursor.as_ref().map(|_| BlockedSignals::begin());
            printer.switch_trail(records.trail());
            printer.print(&batch)?;
            if let Some(newest) = Records::lines(&batch).last().and_then(Summary::of) {
                self.continue_after(newest.seq);
                if let Some(cursor) = &self.cursor {
                    printer.flush()?;
                    cursor.save(&newest)?;
                }
            } else if self.query.last == Some(0) {
                self.continue_after(extent.last);
            }
        }
        Ok(())
    }

    fn continue_after(&mut self, seq: u64) {
        self.query.after = Some(seq);
        self.query.last = None;
    }

    fn check_start(&self, extent: Extent) -> anyhow::Result<()> {
        match self.query.after {
            Some(after) if after > extent.last => {
                bail!(
                    "there is no record {after}: the trail ends at {}",
                    extent.last
                )
            }
            Some(after) if after.saturating_add(1) < extent.complete_from => eprintln!(
                "mcpfence: of records {} to {}, only those that pruning spared are left",
                after + 1,
                extent.complete_from - 1
            ),
            _ => {}
        }
        Ok(())
    }
}

fn is_temporary(error: &anyhow::Error) -> bool {
    use ClientError::{HungUp, NotRunning};
    matches!(error.downcast_ref(), Some(HungUp | NotRunning(_)))
        || matches!(error.downcast_ref(), Some(ScanError::Overtaken(_)))
}
