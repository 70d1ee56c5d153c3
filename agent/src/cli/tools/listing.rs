//! Tables of tools, the riskiest first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io;

use mcpfence_core::poison::Suspicion;
use mcpfence_core::policy::{Standing, ToolVerdict};
use mcpfence_core::risk::Class;
use serde::Serialize;

use crate::cli::output::{Cell, Table, Tone, counted, print_line};
use crate::judge::ToolView;

/// Its JSON fields are those of [`ToolView`] that need no server.
#[derive(PartialEq, Serialize)]
pub(crate) struct ToolRow<'a> {
    pub name: &'a str,
    pub class: Class,
    pub risk: &'a str,
    pub evidence: &'a [String],
    #[serde(flatten)]
    pub standing: Standing,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub findings: &'a [Suspicion],
    #[serde(skip)]
    pub changed: bool,
}

impl<'a> From<&'a ToolView> for ToolRow<'a> {
    fn from(tool: &'a ToolView) -> Self {
        Self {
            name: &tool.name,
            class: tool.class,
            risk: &tool.risk,
            evidence: &tool.evidence,
            standing: Standing {
                verdict: tool.verdict,
                rule: tool.rule.clone(),
                would: tool.would,
            },
            findings: &tool.findings,
            changed: tool.diff.is_some(),
        }
    }
}

/// One table for each server, shared by the users to whom it looks the same.
pub(crate) fn print_by_server(tools: &[ToolView]) -> io::Result<()> {
    let mut by_user: BTreeMap<(&str, &str), Vec<ToolRow<'_>>> = BTreeMap::new();
    for tool in tools {
        let user = tool.user.as_deref().unwrap_or("an unknown user");
        let key = (tool.server.as_str(), user);
        by_user.entry(key).or_default().push(tool.into());
    }
    let mut tables: Vec<(&str, Vec<&str>, Vec<ToolRow<'_>>)> = Vec::new();
    for ((server, user), rows) in by_user {
        match tables
            .iter_mut()
            .find(|table| table.0 == server && table.2 == rows)
        {
            Some((_, users, _)) => users.push(user),
            None => tables.push((server, vec![user], rows)),
        }
    }
    for (index, (server, users, rows)) in tables.into_iter().enumerate() {
        if index > 0 {
            print_line("")?;
        }
        let mut heading = Table::default();
        let title = format!("{server}, used by {}", users.join(", "));
        heading.row([Cell::new(title, Tone::Strong)]);
        heading.print()?;
        print(rows, true)?;
    }
    Ok(())
}

pub(crate) fn print(mut rows: Vec<ToolRow<'_>>, with_verdicts: bool) -> io::Result<()> {
    rows.sort_by_key(|row| (Reverse(row.class), row.name));
    let mut header = vec!["TOOL", "CLASS", "RISK"];
    if with_verdicts {
        header.push("VERDICT");
    }
    header.push("EVIDENCE");
    let mut table = Table::new(&header);
    for row in &rows {
        let tone = class_tone(row.class);
        let mut cells = vec![
            row.name.into(),
            Cell::new(row.class.as_str(), tone),
            Cell::new(row.risk, tone),
        ];
        if with_verdicts {
            cells.push(verdict(row));
        }
        cells.push(match row.findings.first() {
            Some(finding) => Cell::new(finding.to_string(), Tone::Bad),
            None => Cell::new(row.evidence.join("; "), Tone::Faint),
        });
        table.row(cells);
    }
    table.print()?;
    let classes: Vec<String> = rows
        .chunk_by(|a, b| a.class == b.class)
        .filter_map(|alike| Some(format!("{} {}", alike.len(), alike.first()?.class)))
        .collect();
    let total = counted(rows.len() as u64, "tool");
    print_line(format!("{total}: {}", classes.join(", ")).trim_end_matches(": "))
}

fn verdict(row: &ToolRow<'_>) -> Cell {
    let standing = &row.standing;
    let mut text = standing.verdict.as_str().to_owned();
    if let Some(would) = standing.would {
        text += &format!(" (if enforced: {})", would.as_str());
    }
    if row.changed {
        text += ", changed";
    }
    let tone = match standing.verdict {
        ToolVerdict::Deny | ToolVerdict::Hidden => Tone::Bad,
        ToolVerdict::Allow | ToolVerdict::Limited if !row.changed => Tone::Good,
        _ => Tone::Warning,
    };
    Cell::new(text, tone)
}

fn class_tone(class: Class) -> Tone {
    match class {
        Class::Read | Class::Write => Tone::Plain,
        Class::Execute | Class::Other => Tone::Warning,
        Class::Destructive | Class::Financial => Tone::Bad,
    }
}
