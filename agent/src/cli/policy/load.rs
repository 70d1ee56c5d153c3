//! Reads a policy for a command, and shows its mistakes beside their source.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mcpfence_core::policy::{Diagnostic, Loaded, Policy};
use unicode_width::UnicodeWidthStr;

use crate::judge;

pub const INSTALLED: &str = "/etc/mcpfence/policy.d";

/// Characters shown on each side of a mistake: minified JSON is all one line.
const EXCERPT_REACH: usize = 70;

/// Fails only if `path` cannot be looked at. Mistakes in the files are in the result.
pub fn read(path: &Path) -> anyhow::Result<Loaded> {
    if path == Path::new(INSTALLED) && !path.exists() {
        bail!("there is no installed policy at {INSTALLED}; name a policy file or directory");
    }
    path.metadata()
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(judge::read_policy(path))
}

/// The policy at `path`, or an error that shows each mistake in it.
pub fn valid(path: &Path) -> anyhow::Result<Policy> {
    let loaded = read(path)?;
    loaded.policy.with_context(|| {
        let errors = loaded.diagnostics.iter().filter(|found| found.is_error());
        let shown: Vec<String> = errors.flat_map(render).collect();
        format!("{} is not a valid policy\n{}", path.display(), shown.join("\n"))
    })
}

/// The named policy; else the installed one, which may be absent.
pub fn named_or_installed(path: Option<&PathBuf>) -> anyhow::Result<Policy> {
    match path {
        Some(path) => valid(path),
        None if Path::new(INSTALLED).exists() => valid(Path::new(INSTALLED)),
        None => Ok(Policy::default()),
    }
}

/// The lines that show one finding. The first has the form that editors and CI logs link.
pub fn render(found: &Diagnostic) -> Vec<String> {
    let headline = Diagnostic {
        suggestion: None,
        ..found.clone()
    };
    let mut lines = vec![headline.to_string()];
    let number = found.line.map(|line| line.to_string()).unwrap_or_default();
    let gutter = " ".repeat(number.len());
    if let Some(excerpt) = &found.excerpt {
        let column = found.column.unwrap_or(1).saturating_sub(1) as usize;
        let (before, after) = around(excerpt, column);
        lines.push(format!("  {number} | {before}{after}"));
        if found.column.is_some() {
            lines.push(format!("  {gutter} | {}^", " ".repeat(before.width())));
        }
    }
    let fixes = found.suggestion.iter();
    lines.extend(fixes.map(|fix| format!("  {gutter} = {fix}")));
    lines
}

fn around(line: &str, column: usize) -> (String, String) {
    let skipped = column.saturating_sub(EXCERPT_REACH);
    let mut characters = line.chars().skip(skipped);
    let mut before: String = characters.by_ref().take(column - skipped).collect();
    let mut after: String = characters.by_ref().take(EXCERPT_REACH).collect();
    if skipped > 0 {
        before.insert(0, '…');
    }
    after.extend(characters.next().map(|_| '…'));
    (before, after)
}

#[cfg(test)]
mod tests {
    use mcpfence_core::policy::Severity;

    use super::*;

    #[test]
    fn the_caret_finds_its_column_in_a_long_line_of_wide_characters() {
        let found = Diagnostic {
            line: Some(1),
            column: Some(501),
            excerpt: Some(format!("{}HERE{}", "語".repeat(500), "x".repeat(500))),
            ..Diagnostic::about(Severity::Error, "p.json", "unknown key", Some("remove it"))
        };
        let lines = render(&found);
        let (before, _) = lines[1].split_once("HERE").unwrap();
        assert_eq!(lines[0], "p.json:1:501: error: unknown key");
        assert_eq!(lines[2].find('^'), Some(before.width()));
        assert!(lines[1].chars().count() < 160);
        assert_eq!(lines[3], "    = remove it");
    }
}
