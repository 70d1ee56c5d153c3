//! From the bytes of a YAML or JSON file to a serde type, keeping the place of each value.

mod de;
mod decode;
mod json;
mod suggest;
mod tree;
mod yaml;

use serde::de::DeserializeOwned;

pub use de::{At, JsonText};
pub(super) use suggest::suggest;
pub(super) use tree::{LineColumn, Mistake, Node};

use super::{Diagnostic, Severity};
use crate::text;

pub const MAX_FILE_BYTES: usize = 16 << 20;
const MAX_EXCERPT_BYTES: usize = 240;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub path: String,
    pub bytes: Vec<u8>,
}

/// Reads any YAML or JSON file with the care that policy files get.
pub fn parse<T: DeserializeOwned>(source: &Source) -> Result<T, Diagnostic> {
    let text = SourceText::decode(source)?;
    let tree = text.tree().map_err(|problem| text.error(problem))?;
    tree.read().map_err(|problem| text.error(problem))
}

/// A file's text with LF line ends, whether it was saved as UTF-8 or as UTF-16.
pub fn decode(source: &Source) -> Result<String, Diagnostic> {
    decode::to_text(&source.bytes)
        .map_err(|problem| problem.into_diagnostic(Severity::Error, &source.path))
}

/// A file in UTF-8, with LF line ends.
pub(super) struct SourceText<'a> {
    path: &'a str,
    content: String,
}

impl<'a> SourceText<'a> {
    pub fn decode(source: &'a Source) -> Result<Self, Diagnostic> {
        if source.bytes.len() > MAX_FILE_BYTES {
            let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
            let problem = Mistake::new(message).fix("split it");
            return Err(problem.into_diagnostic(Severity::Error, &source.path));
        }
        Ok(Self {
            path: &source.path,
            content: decode(source)?,
        })
    }

    pub fn tree(&self) -> Result<Node, Mistake> {
        let start = self.content.trim_start();
        if !["{", "[", "//", "/*"]
            .iter()
            .any(|it| start.starts_with(it))
        {
            return yaml::read(&self.content);
        }
        // Version 0.1.0 loaded both JSON with comments and YAML in braces from a `.yaml` file.
        // Neither reader takes the other's form, and only reading tells them apart.
        match json::read(&self.content) {
            Err(_) if !self.path.to_ascii_lowercase().ends_with(".json") => {
                yaml::read(&self.content)
            }
            result => result,
        }
    }

    pub fn error(&self, problem: Mistake) -> Diagnostic {
        self.diagnostic(Severity::Error, problem)
    }

    pub fn diagnostic(&self, severity: Severity, problem: Mistake) -> Diagnostic {
        let line = problem.at.and_then(|at| {
            let line = self.content.lines().nth(at.line.checked_sub(1)? as usize)?;
            let line = text::clipped(line, MAX_EXCERPT_BYTES).replace('\t', " ");
            Some(text::printable(&line).into_owned())
        });
        Diagnostic {
            excerpt: line,
            ..problem.into_diagnostic(severity, self.path)
        }
    }
}
