//! Shows how a tool's definition differs from the accepted one, and why it looks like an attack.

use std::io;

use crate::cli::output::{Cell, Table, Tone, print_line};
use crate::judge::ToolView;

/// Each change, and the command that accepts just that one.
pub(crate) fn print_waiting(tools: &[ToolView]) -> io::Result<()> {
    for tool in tools.iter().filter(|tool| tool.awaits_review()) {
        print_line("")?;
        let what = if tool.diff.is_some() {
            "Changed"
        } else {
            "Suspicious"
        };
        print(what, tool)?;
        // By hash, since the server chooses the name and this line is pasted into a root shell.
        if let Some(hash) = &tool.hash {
            print_line(&format!(
                "To accept it: mcpfence tools accept --hash {hash}"
            ))?;
        }
    }
    Ok(())
}

pub(crate) fn print(what: &str, tool: &ToolView) -> io::Result<()> {
    let user = tool.user.as_deref().unwrap_or("an unknown user");
    let mut lines = Table::default();
    let heading = format!("{what}: {} on {}, for {user}", tool.name, tool.server);
    lines.row([Cell::new(heading, Tone::Strong)]);
    for finding in &tool.findings {
        lines.row([Cell::new(format!("  {finding}"), Tone::Warning)]);
    }
    for line in tool.diff.iter().flat_map(|diff| diff.lines()) {
        let tone = match line.chars().next() {
            Some('+') => Tone::Good,
            Some('-') => Tone::Bad,
            _ => Tone::Plain,
        };
        lines.row([Cell::new(format!("  {line}"), tone)]);
    }
    lines.print()
}
