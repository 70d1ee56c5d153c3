//! Fits text to the screen. Everything that is drawn passes through here and is escaped.

use mcpfence_core::text::{clipped, printable};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;

/// More than any terminal shows of one cell.
const MAX_CELL_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Whole,
    /// Whole, and aligned to the right.
    Number,
    /// May lose its end.
    Start,
    /// May lose its start: servers and rules differ at the end of their names.
    End,
}

pub struct Column {
    pub title: &'static str,
    pub fit: Fit,
    /// The column is left out on a screen narrower than this.
    pub needs: usize,
}

pub fn text(text: impl AsRef<str>) -> Span<'static> {
    Span::raw(printable(clipped(text.as_ref(), MAX_CELL_BYTES)).into_owned())
}

/// The header and the rows, with the widest columns cut until all fit in `width`.
pub fn lines(
    columns: &[Column],
    mut rows: Vec<Vec<Span<'static>>>,
    width: usize,
) -> Vec<Line<'static>> {
    rows.insert(0, columns.iter().map(|column| column.title.dim()).collect());
    let shown = columns
        .iter()
        .enumerate()
        .filter(|(_, column)| column.needs <= width);
    let widest = |index: usize| {
        rows.iter()
            .filter_map(|row| row.get(index))
            .map(Span::width)
            .max()
    };
    let mut shown: Vec<(usize, Fit, usize)> = shown
        .map(|(index, column)| (index, column.fit, widest(index).unwrap_or(0)))
        .collect();
    let needed: usize = shown.iter().map(|(_, _, width)| width + GAP).sum();
    for _ in width + GAP..needed {
        let flexible = shown
            .iter_mut()
            .filter(|(_, fit, _)| matches!(fit, Fit::Start | Fit::End));
        if let Some(width) = flexible.map(|(_, _, width)| width).max() {
            *width = width.saturating_sub(1);
        }
    }
    let line = |row: &Vec<Span<'static>>| {
        let cells = shown
            .iter()
            .filter_map(|&(index, fit, width)| Some(cell(row.get(index)?, fit, width)));
        Line::from_iter(cells)
    };
    rows.iter().map(line).collect()
}

fn cell(span: &Span<'_>, fit: Fit, width: usize) -> Span<'static> {
    let room = width.saturating_sub(1);
    let text = match fit {
        _ if span.width() <= width => span.content.to_string(),
        Fit::End => {
            let end: Vec<char> = within(span.content.chars().rev(), room).collect();
            ['…'].iter().chain(end.iter().rev()).collect()
        }
        _ => within(span.content.chars(), room).chain(['…']).collect(),
    };
    let padding = width.saturating_sub(text.width());
    let before = if fit == Fit::Number { padding } else { 0 };
    let after = padding - before + GAP;
    Span::styled(format!("{:before$}{text}{:after$}", "", ""), span.style)
}

fn within(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    let mut used = 0;
    characters.take_while(move |character| {
        used += columns_of(*character);
        used <= width
    })
}

/// Never less than the terminal uses, so that no character is pushed out of sight.
fn columns_of(character: char) -> usize {
    character.width().unwrap_or(1).max(1)
}

/// Breaks lines at `width`, keeping every character.
pub fn wrapped(lines: &[String], width: usize) -> Vec<Line<'static>> {
    let mut rows = Vec::new();
    for line in lines {
        let (mut row, mut used) = (String::new(), 0);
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
