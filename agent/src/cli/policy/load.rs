//! Reads a policy for a command, and shows its mistakes beside their source.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use mcpfence_core::policy::{Diagnostic, Loaded, Policy};
use unicode_width::UnicodeWidthStr;

use crate::judge;

pub(crate) const INSTALLED: &str = "/etc/mcpfence/policy.d";

/// Fails only if `path` cannot be looked at. Mistakes in the files are in the result.
pub(crate) fn read(path: &Path) -> anyhow::Result<Loaded> {
    if path == Path::new(INSTALLED) && !path.exists() {
        bail!(
            "there is no installed policy at {INSTALLED}; name a file or directory to use instead"
        );
    }
    path.metadata()
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(judge::read_policy(path))
}

/// The policy at `path`, or an error that shows each mistake in it.
pub(crate) fn valid(path: &Path) -> anyhow::Result<Policy> {
    Ok(with_warnings(path)?.0)
}

pub(crate) fn with_warnings(path: &Path) -> anyhow::Result<(Policy, Vec<Diagnostic>)> {
    let loaded = read(path)?;
    let policy = loaded.policy.with_context(|| {
        let errors = loaded.diagnostics.iter().filter(|found| found.is_error());
        let shown = errors.flat_map(render).collect::<Vec<_>>().join("\n");
        format!("{} is not a valid policy\n{shown}", path.display())
    })?;
    Ok((policy, loaded.diagnostics))
}

/// The named policy; else the installed one, which may be absent.
pub(crate) fn named_or_installed(path: Option<&PathBuf>) -> anyhow::Result<Policy> {
    match path {
        Some(path) => valid(path),
        None if Path::new(INSTALLED).exists() => valid(Path::new(INSTALLED)),
        None => Ok(Policy::default()),
    }
}

/// The lines that show one finding. The first has the form that editors and CI logs link.
pub(crate) fn render(found: &Diagnostic) -> Vec<String> {
    let headline = Diagnostic {
        suggestion: None,
        ..found.clone()
    };
    let mut lines = vec![headline.to_string()];
    let number = found.line.map(|line| line.to_string()).unwrap_or_default();
    let gutter = " ".repeat(number.len());
    let column = found.column.unwrap_or(1).saturating_sub(1) as usize;
    // Of a long line, as in minified JSON, only the start is known.
    let excerpt = found.excerpt.as_ref();
    if let Some(excerpt) = excerpt.filter(|text| text.chars().count() >= column) {
        lines.push(format!("  {number} | {excerpt}"));
        let before: String = excerpt.chars().take(column).collect();
        lines.push(format!("  {gutter} | {}^", " ".repeat(before.width())));
    }
    let fixes = found.suggestion.iter();
    lines.extend(fixes.map(|fix| format!("  {gutter} = {fix}")));
    lines
}

#[cfg(test)]
mod tests {
    use mcpfence_core::policy::Severity;

    use super::*;

    #[test]
    fn the_caret_is_under_the_mistake_or_is_not_shown() {
        let at = |column| {
            render(&Diagnostic {
                line: Some(1),
                column: Some(column),
                excerpt: Some("語: x".into()),
                ..Diagnostic::about(Severity::Error, "p.yaml", "wrong", Some("fix it"))
            })
        };
        assert_eq!(
            at(4),
            [
                "p.yaml:1:4: error: wrong",
                "  1 | 語: x",
                "    |     ^",
                "    = fix it"
            ]
        );
        assert_eq!(at(500), ["p.yaml:1:500: error: wrong", "    = fix it"]);
    }
}
