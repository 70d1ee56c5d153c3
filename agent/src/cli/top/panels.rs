//! The title, columns and rows of each panel.

use std::ops::Range;

use jiff::tz::TimeZone;
use mcpfence_core::record::Verdict;
use ratatui::style::{Color, Stylize};
use ratatui::text::Span;

use super::details;
use super::feed::{RecordedCall, Snapshot};
use super::grid::{Column, Fit, RowCells, text};
use super::state::{Panel, Screen};
use crate::cli::approvals::time_left;
use crate::cli::output::age;
use crate::judge::{ApprovalView, Coverage, LimitView, SessionView};

/// The share of its cap at which a limit turns yellow.
const NEAR: f64 = 0.8;
const BAR_CELLS: usize = 10;

const WIDE: usize = 100;
const VERY_WIDE: usize = 130;

const fn column(title: &'static str, fit: Fit, needs: usize) -> Column {
    Column { title, fit, needs }
}

const SESSIONS: [Column; 10] = [
    column("USER", Fit::Start, 0),
    column("CLIENT", Fit::End, WIDE),
    column("SERVER", Fit::End, 0),
    column("GRADE", Fit::Whole, 0),
    column("VIA", Fit::Whole, WIDE),
    column("COVERAGE", Fit::Whole, 0),
    column("CALLS", Fit::Number, 0),
    column("DENIED", Fit::Number, 0),
    column("IDLE", Fit::Number, 0),
    column("POLICY", Fit::Start, VERY_WIDE),
];

const LIMITS: [Column; 6] = [
    column("USED", Fit::Whole, 0),
    column("", Fit::Number, 0),
    column("PER", Fit::Whole, 0),
    column("COUNTER", Fit::Start, 0),
    column("USER", Fit::Start, 0),
    column("SERVER", Fit::End, 0),
];

const APPROVALS: [Column; 6] = [
    column("ID", Fit::Whole, 0),
    column("LEFT", Fit::Number, WIDE),
    column("USER", Fit::Start, 0),
    column("SERVER", Fit::End, WIDE),
    column("TOOL", Fit::Start, 0),
    column("ARGUMENTS", Fit::Start, 0),
];

const CALLS: [Column; 7] = [
    column("TIME", Fit::Whole, 0),
    column("VERDICT", Fit::Whole, 0),
    column("USER", Fit::Start, 0),
    column("CLIENT", Fit::End, WIDE),
    column("SERVER", Fit::End, 0),
    column("TOOL", Fit::Start, 0),
    column("RULE OR EFFECT", Fit::End, 0),
];

pub(crate) fn title(panel: Panel, state: &Screen) -> String {
    let count = state.row_count(panel);
    match panel {
        Panel::Calls => {
            let name = if state.only_stopped {
                "Stopped calls"
            } else {
                "Calls"
            };
            let paused = state
                .held
                .as_ref()
                .map(|held| format!(": paused, {} new", held.len()));
            format!("{name}{}", paused.unwrap_or_default())
        }
        Panel::Sessions => format!("Sessions: {count}"),
        Panel::Limits => format!("Limits in use: {count}"),
        Panel::Approvals => format!("Waiting for approval: {count}"),
    }
}

/// Only the rows in `range` are built: there may be thousands.
pub(crate) fn content(
    panel: Panel,
    state: &Screen,
    range: Range<usize>,
) -> (&'static [Column], Vec<RowCells>) {
    let Snapshot {
        sessions,
        limits,
        approvals,
        ..
    } = &state.snapshot;
    match panel {
        Panel::Sessions => (&SESSIONS, rows(sessions.iter(), range, session)),
        Panel::Limits => (&LIMITS, rows(limits.iter(), range, limit)),
        Panel::Approvals => (&APPROVALS, rows(approvals.iter(), range, approval)),
        Panel::Calls => (&CALLS, rows(state.calls(), range, call)),
    }
}

fn rows<T>(
    items: impl Iterator<Item = T>,
    range: Range<usize>,
    row: fn(T) -> RowCells,
) -> Vec<RowCells> {
    items.take(range.end).skip(range.start).map(row).collect()
}

pub(crate) fn color(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Allow => Color::Green,
        Verdict::Pending => Color::Yellow,
        Verdict::Deny => Color::Red,
    }
}

fn optional(value: Option<impl AsRef<str>>) -> Span<'static> {
    value.map_or("-".dim(), text)
}

fn session(session: &SessionView) -> RowCells {
    let enforced = session.coverage == Coverage::Enforced;
    vec![
        optional(session.user.as_ref()),
        optional(session.client()),
        text(session.server.as_str()),
        optional(session.grade.map(|grade| grade.to_string())),
        text(session.transport.as_str()),
        text(session.coverage.as_str()).fg(if enforced {
            Color::Green
        } else {
            Color::Yellow
        }),
        text(session.calls.to_string()),
        text(session.denied.to_string()),
        text(age(session.last_call.unwrap_or(session.started))),
        text(session.files.join(",")),
    ]
}

fn limit(limit: &LimitView) -> RowCells {
    let filled = ((limit.share * BAR_CELLS as f64) as usize).min(BAR_CELLS);
    let bar = "█".repeat(filled) + &"░".repeat(BAR_CELLS - filled);
    let color = match limit.share {
        1.0.. => Color::Red,
        NEAR.. => Color::Yellow,
        _ => Color::Green,
    };
    let mode = if limit.enforced { "" } else { " (observe)" };
    vec![
        text(bar).fg(color),
        text(format!("{}/{}", limit.used, limit.max)),
        text(details::window(limit)),
        text(format!("{}{mode}", limit.counter)),
        optional(limit.user.as_ref()),
        optional(limit.server.as_ref().map(|server| server.as_str())),
    ]
}

fn approval(approval: &ApprovalView) -> RowCells {
    vec![
        text(&approval.id).yellow(),
        text(time_left(approval)),
        optional(approval.user.as_ref()),
        text(approval.server.as_str()),
        text(&approval.tool),
        text(&approval.arguments),
    ]
}

fn call(call: &RecordedCall) -> RowCells {
    let record = &call.record;
    let observed = record.observed.iter().max_by_key(|seen| seen.verdict);
    let (verdict, rule) = match observed.filter(|_| record.verdict == Verdict::Allow) {
        Some(seen) if seen.verdict == Verdict::Deny => ("would deny".magenta(), Some(&seen.rule)),
        Some(seen) if seen.verdict == Verdict::Pending => ("would ask".magenta(), Some(&seen.rule)),
        _ => (
            record.verdict.as_str().fg(color(record.verdict)),
            record.rule.as_ref(),
        ),
    };
    let program = record.client_program.as_ref().map(|name| name.as_str());
    let time = TimeZone::system().to_datetime(call.time);
    vec![
        text(time.strftime("%H:%M:%S").to_string()).dim(),
        verdict,
        optional(record.party.user.as_ref()),
        optional(program.or(record.client_name.as_deref())),
        optional(record.party.server.as_ref()),
        text(&record.tool),
        match (rule, &call.effect) {
            (None, Some(effect)) if effect.refused.is_empty() => text(effect.summary()).dim(),
            (None, Some(effect)) => text(effect.summary()).red(),
            _ => text(rule.map_or("", String::as_str)),
        },
    ]
}
