//! A page for a terminal or for Markdown. Any of its text may come from the wire, and stays text.

use std::io::{self, Write};

use mcpfence_core::text::printable;

use crate::cli::output::{Cell, Table, Tone, use_color};

/// Past this, a list of names ends in a count. `--json` has them all.
const MAX_LISTED: usize = 8;
const MARKDOWN_SIGNS: &str = r"\`*_[]<>#|~&$@!";

pub(super) struct Page {
    title: String,
    sections: Vec<(&'static str, Body)>,
}

enum Body {
    /// With no header, each row is a name and a value.
    Rows(&'static [&'static str], Vec<Vec<String>>),
    Yaml(String),
}

impl Page {
    pub fn new(title: String) -> Self {
        Self {
            title,
            sections: Vec::new(),
        }
    }

    /// A fact with no value is left out, and so is a section with no fact.
    pub fn facts(&mut self, title: &'static str, facts: Vec<(&str, Option<String>)>) {
        let facts = facts.into_iter();
        let rows = facts.filter_map(|(name, value)| Some(vec![name.to_owned(), value?]));
        self.table(title, &[], rows.collect());
    }

    pub fn table(
        &mut self,
        title: &'static str,
        header: &'static [&'static str],
        rows: Vec<Vec<String>>,
    ) {
        if !rows.is_empty() {
            self.sections.push((title, Body::Rows(header, rows)));
        }
    }

    pub fn yaml(&mut self, title: &'static str, text: &str) {
        self.sections.push((title, Body::Yaml(text.to_owned())));
    }

    pub fn print(&self, as_markdown: bool) -> io::Result<()> {
        let text = if as_markdown {
            self.markdown()
        } else {
            self.for_terminal(use_color())
        };
        io::stdout().write_all(text.as_bytes())
    }

    fn for_terminal(&self, color: bool) -> String {
        let mut out = heading(&self.title, color);
        for (title, body) in &self.sections {
            out += &format!("\n{}", heading(title, color));
            let text = match body {
                Body::Yaml(text) => printable_lines(text),
                Body::Rows(header, rows) => {
                    let mut table = Table::default();
                    if !header.is_empty() {
                        table.row(header.iter().map(|it| Cell::new(it, Tone::Faint)));
                    }
                    for row in rows {
                        table.row(row);
                    }
                    table.render(color)
                }
            };
            for line in text.lines() {
                out += format!("  {line}").trim_end();
                out.push('\n');
            }
        }
        out
    }

    fn markdown(&self) -> String {
        let mut out = format!("# {}\n", escaped(&self.title));
        for (title, body) in &self.sections {
            out += &format!("\n## {title}\n\n");
            match body {
                Body::Yaml(text) => {
                    let longest_run = text.split(|it| it != '`').map(str::len).max();
                    let fence = "`".repeat(longest_run.unwrap_or(0).max(2) + 1);
                    out += &format!("{fence}yaml\n{}{fence}\n", printable_lines(text));
                }
                Body::Rows(header, rows) => {
                    let header = if header.is_empty() {
                        &["", ""]
                    } else {
                        *header
                    };
                    out += &markdown_row(header);
                    out += &format!("|{}\n", "---|".repeat(header.len()));
                    out.extend(rows.iter().map(|row| markdown_row(row)));
                }
            }
        }
        out
    }
}

/// Such as `a, b and 3 more`. `None` if there is none.
pub(super) fn listed(names: &[String]) -> Option<String> {
    match names.split_at_checked(MAX_LISTED) {
        _ if names.is_empty() => None,
        Some((first, rest @ [_, ..])) => {
            Some(format!("{} and {} more", first.join(", "), rest.len()))
        }
        _ => Some(names.join(", ")),
    }
}

fn heading(text: &str, color: bool) -> String {
    let mut line = Table::default();
    line.row([Cell::new(text, Tone::Strong)]);
    line.render(color)
}

fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

fn markdown_row(cells: &[impl AsRef<str>]) -> String {
    let cells = cells.iter().map(|cell| escaped(cell.as_ref()));
    format!("| {} |\n", Vec::from_iter(cells).join(" | "))
}

fn escaped(text: &str) -> String {
    let mut out = String::new();
    for character in printable(text).chars() {
        if MARKDOWN_SIGNS.contains(character) {
            out.push('\\');
        }
        out.push(character);
    }
    // Some renderers make a link of a bare address.
    out.replace("://", r"\://").replace("www.", r"www\.")
}
