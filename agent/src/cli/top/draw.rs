//! Lays out the screen.

use jiff::Timestamp;
use mcpfence_core::record::Verdict;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, HighlightSpacing, Padding, Paragraph, TableState};

use super::grid::{self, text};
use super::panels;
use super::state::{Choice, Dialog, Panel, Screen};
use crate::cli::output::counted;

const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];

/// A panel's title and its header.
const PANEL_HEAD: u16 = 2;

pub(crate) fn screen(frame: &mut Frame<'_>, state: &mut Screen, now: Timestamp) {
    let hosted_rows = Length((!state.snapshot.hosted.is_empty()).into());
    let [head, rates, hosted, body, foot] =
        Layout::vertical([Length(1), Length(1), hosted_rows, Fill(1), Length(1)])
            .areas(frame.area());
    frame.render_widget(hosted_line(state), hosted);
    frame.render_widget(headline(state), head);
    frame.render_widget(rate_line(state, now, rates.width), rates);
    frame.render_widget(footer(state), foot);
    if let Some(dialog) = &mut state.dialog {
        return draw_dialog(frame, dialog, body);
    }
    let heights = Panel::ALL.map(|panel| {
        let most = match panel {
            Panel::Calls => return Fill(1),
            Panel::Sessions => body.height / 5,
            Panel::Limits | Panel::Approvals => body.height / 10,
        };
        match u16::try_from(state.row_count(panel)).unwrap_or(u16::MAX) {
            0 => Length(1),
            rows => Length(PANEL_HEAD + rows.min(most.max(1))),
        }
    });
    let areas = Layout::vertical(heights).areas::<4>(body);
    for (panel, area) in Panel::ALL.into_iter().zip(areas) {
        draw_panel(frame, state, panel, area);
    }
}

fn headline(state: &Screen) -> Line<'static> {
    let mut line = Line::from(vec![" mcpfence ".bold().reversed(), " ".into()]);
    if let Some(cause) = &state.unreachable {
        let cause = cause.lines().next().unwrap_or_default();
        line.push_span(text(format!("Reconnecting: {cause}")).red().bold());
        return line;
    }
    let status = &state.snapshot.status;
    let files = &status.policy.files;
    let enforced = files.iter().filter(|file| file.enforced).count();
    let mut parts = vec![match enforced {
        0 => "observing only".yellow(),
        files => text(format!("enforcing {}", counted(files as u64, "file"))),
    }];
    // What is wrong comes before the counts, which a narrow screen may cut off.
    let problems = [
        (status.misses.values().sum(), "missed"),
        (status.tools_changed, "changed"),
        (status.findings.values().sum(), "found"),
    ];
    if status.policy.error.is_some() {
        parts.push("reload failed".red().bold());
    }
    for (count, what) in problems {
        if count > 0 {
            parts.push(text(format!("{count} {what}")).red().bold());
        }
    }
    for (verdict, what) in [
        (Verdict::Allow, "allowed"),
        (Verdict::Deny, "denied"),
        (Verdict::Pending, "asked"),
    ] {
        let count = status.calls.get(&verdict).unwrap_or(&0);
        parts.push(text(format!("{count} {what}")).fg(panels::color(verdict)));
    }
    let separated = parts.into_iter().flat_map(|part| [" · ".dim(), part]);
    line.extend(separated.skip(1));
    line
}

/// The averages, then a bar for each second: red if a call was stopped in it.
fn rate_line(state: &Screen, now: Timestamp, width: u16) -> Line<'static> {
    let calls = state.rates.average(now, |second| second.calls);
    let stopped = state.rates.average(now, |second| second.stopped);
    let mut line = Line::from(format!("{calls:7.1} calls/s {stopped:6.1} stopped/s  "));
    let room = u32::from(width).saturating_sub(line.width() as u32);
    let seconds: Vec<_> = state.rates.history(now, room).collect();
    let peak = seconds.iter().map(|it| it.calls).max().unwrap_or(0) as usize;
    for second in seconds {
        let bar = match second.calls as usize {
            0 => " ",
            calls => BARS[(calls * BARS.len()).div_ceil(peak) - 1],
        };
        line.push_span(if second.stopped > 0 {
            bar.red()
        } else {
            bar.cyan()
        });
    }
    line
}

fn hosted_line(state: &Screen) -> Line<'static> {
    let hosted = &state.snapshot.hosted;
    let heading = format!(" {} hosted, seen and not inspected:", hosted.len());
    let mut line = Line::from(text(heading).yellow());
    for server in hosted {
        line.push_span(text(format!(" {}", server.name)));
        line.push_span(text(format!(" ({})", server.users.join(", "))).dim());
    }
    line
}

/// The result of the last decision, or else each key with what it does.
fn footer(state: &Screen) -> Line<'static> {
    let keys = match (&state.notice, &state.dialog) {
        (Some(Ok(done)), _) => return text(done).green().into(),
        (Some(Err(cause)), _) => return text(cause).red().bold().into(),
        (None, Some(dialog)) => match dialog.asking {
            Some(Choice::Approve) => "y yes, approve this call|n no|↑↓ scroll",
            Some(Choice::Reject) => "y yes, reject this call|n no|↑↓ scroll",
            None if dialog.approval.is_some() => "a approve|r reject|↑↓ scroll|esc back",
            None => "↑↓ scroll|esc back",
        },
        (None, None) => {
            let filter = if state.only_stopped { "all" } else { "stopped" };
            let pause = state.held.as_ref().map_or("pause", |_| "resume");
            &format!("tab panel|enter open|a approve|r reject|d {filter}|p {pause}|q quit")
        }
    };
    let mut line = Line::default();
    for (key, does) in keys.split('|').filter_map(|hint| hint.split_once(' ')) {
        line.push_span(text(format!(" {key}")).bold().cyan());
        line.push_span(text(format!(" {does} ")));
    }
    line
}

fn draw_panel(frame: &mut Frame<'_>, state: &Screen, panel: Panel, area: Rect) {
    let focused = state.focus == panel;
    let title = text(format!(" {} ", panels::title(panel, state)))
        .bold()
        .not_dim();
    let block = Block::new()
        .borders(Borders::TOP)
        .border_style(if focused {
            Style::new().cyan()
        } else {
            Style::new().dim()
        })
        .title(Line::from(vec!["─".into(), title]));
    let room = usize::from(area.height.saturating_sub(PANEL_HEAD));
    let selected = state.selected(panel);
    let first = (selected + 1).saturating_sub(room);
    let (columns, rows) = panels::content(panel, state, first..first + room);
    let mut table = grid::table(columns, rows, usize::from(area.width).saturating_sub(2))
        .block(block)
        .highlight_symbol("▸ ".cyan())
        .highlight_spacing(HighlightSpacing::Always);
    if focused {
        table = table.row_highlight_style(Style::new().bold());
    }
    let mut selection = TableState::new();
    // `a` and `r` act on the selected approval, whichever panel has the focus.
    if focused || panel == Panel::Approvals {
        selection.select(selected.checked_sub(first));
    }
    frame.render_stateful_widget(table, area, &mut selection);
}

fn draw_dialog(frame: &mut Frame<'_>, dialog: &mut Dialog, area: Rect) {
    let (title, color) = match dialog.asking {
        Some(Choice::Approve) => (" Approve this call? ", Color::Yellow),
        Some(Choice::Reject) => (" Reject this call? ", Color::Red),
        None => (" Details ", Color::Cyan),
    };
    let mut block = Block::bordered()
        .border_style(color)
        .title(title.bold())
        .padding(Padding::horizontal(1));
    let inner = block.inner(area);
    let lines = grid::wrapped(&dialog.lines, inner.width.into());
    let overflow = lines.len().saturating_sub(inner.height.into());
    dialog.scroll = dialog.scroll.min(overflow);
    if let below @ 1.. = overflow - dialog.scroll {
        let more = format!(" ↓ {} ", counted(below as u64, "more line"));
        block = block.title_bottom(more.bold().reversed());
    }
    let visible: Vec<Line<'_>> = lines
        .into_iter()
        .skip(dialog.scroll)
        .take(inner.height.into())
        .collect();
    frame.render_widget(Paragraph::new(visible).block(block), area);
}
