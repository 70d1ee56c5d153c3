//! What is wrong with a policy file, and where.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

/// Every text in it is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    /// Both count from 1. They are absent when the file as a whole is meant.
    pub line: Option<u32>,
    pub column: Option<u32>,
    pub message: String,
    pub suggestion: Option<String>,
    /// The text of that line.
    pub excerpt: Option<String>,
}

impl Diagnostic {
    /// A finding about a file as a whole.
    pub fn about(severity: Severity, file: &str, message: &str, suggestion: Option<&str>) -> Self {
        Self {
            severity,
            file: text::printable(file).into_owned(),
            line: None,
            column: None,
            message: text::printable(message).into_owned(),
            suggestion: suggestion.map(|fix| text::printable(fix).into_owned()),
            excerpt: None,
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        for number in self.line.iter().chain(&self.column) {
            write!(f, ":{number}")?;
        }
        let severity = if self.is_error() { "error" } else { "warning" };
        write!(f, ": {severity}: {}", self.message)?;
        if let Some(fix) = &self.suggestion {
            write!(f, "; {fix}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}
