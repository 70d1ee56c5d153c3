//! Aligned tables. Every cell is escaped, so it may hold text from the wire.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write as _};

use mcpfence_core::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;

/// Wider cells are cut in the middle, except in the last column. `--json` has them whole.
const MAX_COLUMNS: usize = 64;

pub fn use_color() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tone {
    #[default]
    Plain,
    Good,
    Warning,
    Bad,
    Faint,
    Strong,
}

impl Tone {
    pub fn of_verdict(verdict: &str) -> Self {
        match verdict {
            "allow" => Self::Good,
            "deny" => Self::Bad,
            _ => Self::Warning,
        }
    }

    fn code(self) -> Option<u8> {
        match self {
            Self::Plain => None,
            Self::Good => Some(32),
            Self::Warning => Some(33),
            Self::Bad => Some(31),
            Self::Faint => Some(2),
            Self::Strong => Some(1),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Cell {
    text: String,
    tone: Tone,
}

impl Cell {
    pub fn new(text: impl AsRef<str>, tone: Tone) -> Self {
        let text = printable(text.as_ref()).into_owned();
        Self { text, tone }
    }

    /// A dash where there is no value.
    pub fn optional(value: Option<impl ToString>) -> Self {
        match value {
            Some(value) => Self::new(value.to_string(), Tone::Plain),
            None => Self::new("-", Tone::Faint),
        }
    }

    /// Joined by commas, or a dash if there is none.
    pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> Self {
        let items = items.into_iter().map(|item| item.to_string());
        Self::optional(items.reduce(|all, item| all + "," + &item))
    }

    pub(crate) fn append(&mut self, text: &str) {
        if !self.text.is_empty() {
            self.text.push_str("; ");
        }
        self.text.push_str(&printable(text));
    }

    fn shorten(&mut self) {
        if self.text.width() <= MAX_COLUMNS {
            return;
        }
        let start = fitting(self.text.chars(), MAX_COLUMNS / 2 - 1);
        let end = fitting(self.text.chars().rev(), MAX_COLUMNS / 2 - 1);
        self.text = start.iter().chain(&['…']).chain(end.iter().rev()).collect();
    }
}

/// The first characters, as many as fit in `width` columns.
pub(crate) fn fitting(characters: impl Iterator<Item = char>, width: usize) -> Vec<char> {
    let mut used = 0;
    let fitting = characters.take_while(|character| {
        used += columns_of(*character);
        used <= width
    });
    fitting.collect()
}

/// Never less than the terminal uses, so that no character is pushed out of sight.
pub(crate) fn columns_of(character: char) -> usize {
    character.width().unwrap_or(1).max(1)
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(text, Tone::Plain)
    }
}

#[derive(Debug, Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
    widths: Vec<usize>,
    right: Vec<usize>,
    whole: Vec<usize>,
    has_body: bool,
}

impl Table {
    /// `Table::default()` has no header, for lists of names and values.
    pub fn new(header: &[&str]) -> Self {
        let header = header.iter().map(|title| Cell::new(title, Tone::Strong));
        Self {
            rows: vec![header.collect()],
            ..Self::default()
        }
    }

    /// Aligns these columns to the right, for numbers.
    pub fn right(mut self, columns: &[usize]) -> Self {
        self.right = columns.to_vec();
        self
    }

    /// Never cuts these columns, for text that is meant to be pasted.
    pub fn whole(mut self, columns: &[usize]) -> Self {
        self.whole = columns.to_vec();
        self
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        let mut row: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        for (column, cell) in row.iter_mut().enumerate().rev().skip(1) {
            if !self.whole.contains(&column) {
                cell.shorten();
            }
        }
        self.rows.push(row);
        self.has_body = true;
    }

    /// No row was ever added.
    pub fn is_empty(&self) -> bool {
        !self.has_body
    }

    /// Prints the rows added since the last call. Columns only widen, so a stream stays aligned.
    pub fn print(&mut self) -> io::Result<()> {
        let text = self.render(use_color());
        io::stdout().write_all(text.as_bytes())
    }

    /// Takes the rows added since the last call, as text.
    pub fn render(&mut self, color: bool) -> String {
        for row in &self.rows {
            self.widths.resize(self.widths.len().max(row.len()), 0);
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.text.width().max(*width);
            }
        }
        let mut out = String::new();
        for row in self.rows.drain(..) {
            for (column, (cell, width)) in row.iter().zip(&self.widths).enumerate() {
                let padding = width - cell.text.width();
                let before = padding * usize::from(self.right.contains(&column));
                out.extend(std::iter::repeat_n(' ', before));
                match cell.tone.code().filter(|_| color && !cell.text.is_empty()) {
                    Some(code) => _ = write!(out, "\x1b[{code}m{}\x1b[0m", cell.text),
                    None => out.push_str(&cell.text),
                }
                out.extend(std::iter::repeat_n(' ', padding - before + GAP));
            }
            out.truncate(out.trim_end_matches(' ').len());
            out.push('\n');
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_and_escaped_text() {
        let mut table = Table::new(&["TOOL", "CALLS", "NOTE"]).right(&[1]);
        table.row(["読む", "7", ""]);
        table.row(["\x1b[2J", "1200", "x"]);
        let expected = "TOOL       CALLS  NOTE\n読む           7\n\\u{1b}[2J   1200  x\n";
        assert_eq!(table.render(false), expected);
    }

    #[test]
    fn a_long_cell_loses_its_middle_unless_it_is_last() {
        let long = format!("start{}end", "-".repeat(200));
        let mut table = Table::default();
        table.row([&long, &long]);
        let text = table.render(false);
        let (cut, last) = text.trim_end().split_once("  ").unwrap();
        assert!(cut.starts_with("start") && cut.ends_with("end") && cut.width() <= MAX_COLUMNS);
        assert_eq!(last, long);
    }
}
