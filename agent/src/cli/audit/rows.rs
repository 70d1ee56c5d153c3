//! Records as a table, with each call's outcome in the call's own row.

use std::time::{Duration, Instant};

use mcpfence_core::record::{Event, OutcomeRecord, Record, Summary, Verdict};

use super::describe;
use super::printer::Printer;
use crate::cli::output::{self, Cell, Table, Tone};
use crate::control::Records;

/// What a table shows unless `--kind` says otherwise.
pub(crate) const NOTABLE_KINDS: &str = "call,refusal,miss,hosted,finding,approval,tool_changed,tools_accepted,gap,off,on,recovery,loss,state_loss";

/// Rows are held back for their outcomes, and to size the columns, up to these limits.
const MAX_HELD: usize = 2000;
const MAX_WAIT: Duration = Duration::from_millis(300);

const HEADER: [&str; 9] = [
    "SEQ", "TIME", "USER", "SERVER", "TOOL", "VERDICT", "OUTCOME", "CLIENT", "DETAIL",
];
const OUTCOME_COLUMN: usize = 6;
const DETAIL_COLUMN: usize = 8;

pub(crate) struct Rows {
    table: Table,
    held: Vec<HeldRow>,
    trail: usize,
    shows_host: bool,
    held_since: Instant,
    /// Outcomes were asked for, so none is left out.
    all_outcomes: bool,
    is_live: bool,
    count: u64,
}

struct HeldRow {
    trail: usize,
    seq: u64,
    host: Option<Cell>,
    cells: [Cell; 9],
}

impl Rows {
    pub fn new(all_outcomes: bool, is_live: bool, shows_host: bool) -> Self {
        let mut header = HEADER.to_vec();
        if shows_host {
            header.insert(0, "HOST");
        }
        Self {
            table: Table::new(&header).right(&[usize::from(shows_host)]),
            trail: 0,
            shows_host,
            held: Vec::new(),
            held_since: Instant::now(),
            all_outcomes,
            is_live,
            count: 0,
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    fn print_oldest(&mut self, rows: usize) -> anyhow::Result<()> {
        for row in self.held.drain(..rows) {
            self.table.row(row.host.into_iter().chain(row.cells));
        }
        if rows > 0 {
            self.table.print()?;
        }
        Ok(())
    }

    /// A call is seldom far above its outcome.
    fn held_call(&mut self, seq: u64) -> Option<&mut [Cell; 9]> {
        let own = self
            .held
            .iter_mut()
            .rev()
            .filter(|it| it.trail == self.trail);
        let row = own.take_while(|it| it.seq >= seq).last()?;
        Some(&mut row.cells).filter(|_| row.seq == seq)
    }

    fn add(&mut self, line: &[u8]) {
        let Some(summary) = Summary::of(line) else {
            return;
        };
        let event = Record::parse(line).map(|record| record.event);
        let mut outcome = Cell::from("");
        if let Ok(Event::Outcome(ended)) = &event {
            outcome = outcome_cell(ended);
            if let Some(call) = self.held_call(ended.call) {
                call[OUTCOME_COLUMN] = outcome;
                return;
            }
            // Its call has been printed, and only bad news is worth another row.
            if ended.outcome == "ok" && !self.all_outcomes {
                return;
            }
        }
        if let Ok(Event::Effect(effect)) = &event
            && let Some(call) = effect.call.and_then(|seq| self.held_call(seq))
        {
            return call[DETAIL_COLUMN].append(&effect.summary());
        }
        let verdict = match &event {
            Ok(Event::Call(call)) => {
                let name = call.verdict.as_str();
                if call.verdict == Verdict::Allow && call.would > Some(Verdict::Allow) {
                    Cell::new(name, Tone::Warning)
                } else {
                    Cell::new(name, Tone::of_verdict(name))
                }
            }
            Ok(Event::Refusal(refusal)) if refusal.verdict == Verdict::Deny => {
                Cell::new("refused", Tone::Bad)
            }
            Ok(Event::Hosted(hosted)) if hosted.verdict == Verdict::Deny => {
                Cell::new("refused", Tone::Bad)
            }
            _ => Cell::new(format!("({})", summary.kind), Tone::Warning),
        };
        let time = summary.time.parse().map(output::local_time);
        if self.held.is_empty() {
            self.held_since = Instant::now();
        }
        self.count += 1;
        let mut host = None;
        if self.shows_host {
            host = Some(Cell::optional(summary.host()));
        }
        self.held.push(HeldRow {
            trail: self.trail,
            seq: summary.seq,
            host,
            cells: [
                Cell::new(summary.seq.to_string(), Tone::Faint),
                Cell::optional(time.ok()),
                Cell::optional(summary.user),
                Cell::optional(summary.server),
                Cell::optional(summary.tool),
                verdict,
                outcome,
                Cell::optional(summary.client_program.or(summary.client_name)),
                event
                    .map_or_else(|error| error.to_string(), |event| describe::detail(&event))
                    .into(),
            ],
        });
    }
}

fn outcome_cell(ended: &OutcomeRecord) -> Cell {
    let text = format!("{} {}", ended.outcome, output::duration(ended.duration_us));
    match ended.outcome.as_str() {
        "ok" => text.into(),
        _ => Cell::new(text, Tone::Warning),
    }
}

impl Printer for Rows {
    fn print(&mut self, batch: &[u8]) -> anyhow::Result<()> {
        for line in Records::lines(batch) {
            self.add(line);
        }
        if self.held.len() > MAX_HELD {
            // The newer half stays, since its outcomes are still to come.
            self.print_oldest(MAX_HELD / 2)?;
        } else if self.is_live && self.held_since.elapsed() > MAX_WAIT {
            self.flush()?;
        }
        Ok(())
    }

    fn switch_trail(&mut self, position: usize) {
        self.trail = position;
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.print_oldest(self.held.len())
    }
}
