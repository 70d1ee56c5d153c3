//! Fits text to the screen. Everything that is drawn passes through here and is escaped.

use mcpfence_core::text::{clipped, printable};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};

use crate::cli::output::{columns_of, fitting};

const GAP: u16 = 2;

/// More than any terminal shows of one cell.
const MAX_CELL_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fit {
    Whole,
    /// Whole, and aligned to the right.
    Number,
    /// May lose its end.
    Start,
    /// May lose its start: servers and rules differ at the end of their names.
    End,
}

pub(crate) struct Column {
    pub title: &'static str,
    pub fit: Fit,
    /// The column is left out on a screen narrower than this.
    pub needs: usize,
}

/// One row, with a cell for each column.
pub(crate) type RowCells = Vec<Span<'static>>;

pub(crate) fn text(text: impl AsRef<str>) -> Span<'static> {
    Span::raw(printable(clipped(text.as_ref(), MAX_CELL_BYTES)).into_owned())
}

/// The widest columns are narrowed until all fit in `width`. ratatui would cut a cell's end
/// with no mark, so each cell is shortened here first.
pub(crate) fn table(columns: &[Column], mut rows: Vec<RowCells>, width: usize) -> Table<'static> {
    rows.insert(0, columns.iter().map(|column| column.title.dim()).collect());
    let mut shown = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        if column.needs <= width {
            let widest = rows.iter().map(|row| row[index].width()).max();
            shown.push((index, column.fit, widest.unwrap_or(0) as u16));
        }
    }
    let needed = shown.iter().map(|(.., width)| usize::from(width + GAP));
    for _ in width + usize::from(GAP)..needed.sum() {
        let flexible = shown
            .iter_mut()
            .filter(|(_, fit, _)| matches!(fit, Fit::Start | Fit::End));
        if let Some(width) = flexible.map(|(.., width)| width).max() {
            *width = width.saturating_sub(1);
        }
    }
    let mut rows = rows.iter().map(|row| {
        Row::new(
            shown
                .iter()
                .map(|&(index, fit, width)| cell(&row[index], fit, width.into())),
        )
    });
    Table::default()
        .header(rows.next().unwrap_or_default())
        .rows(rows)
        .widths(shown.iter().map(|(.., width)| *width))
        .column_spacing(GAP)
}

fn cell(span: &Span<'static>, fit: Fit, width: usize) -> Line<'static> {
    let room = width.saturating_sub(1);
    let text: String = match fit {
        Fit::Number => return span.clone().into_right_aligned_line(),
        _ if span.width() <= width => return span.clone().into(),
        Fit::End => {
            let end = fitting(span.content.chars().rev(), room);
            ['…'].iter().chain(end.iter().rev()).collect()
        }
        _ => fitting(span.content.chars(), room)
            .iter()
            .chain(&['…'])
            .collect(),
    };
    Line::styled(text, span.style)
}

/// Breaks lines at `width`, keeping every character.
pub(crate) fn wrapped(lines: &[String], width: usize) -> Vec<Line<'static>> {
    let mut rows = Vec::new();
    for line in lines {
        let mut row = String::new();
        let mut used = 0;
        for character in printable(line).chars() {
            if used + columns_of(character) > width && used > 0 {
                rows.push(Line::raw(std::mem::take(&mut row)));
                used = 0;
            }
            row.push(character);
            used += columns_of(character);
        }
        rows.push(Line::raw(row));
    }
    rows
}
