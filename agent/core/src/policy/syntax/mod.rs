//! From the bytes of a YAML or JSON file to a serde type, keeping the place of each value.

mod de;
mod decode;
mod json;
mod tree;
mod yaml;

use serde::de::DeserializeOwned;

pub use de::{At, JsonText};
pub(super) use tree::{Node, Place, Problem};

use super::{Diagnostic, MAX_FILE_BYTES, Severity, Source};
use crate::text;

const MAX_EXCERPT_BYTES: usize = 240;

/// Reads any YAML or JSON file with the care that policy files get.
pub fn parse<T: DeserializeOwned>(source: &Source) -> Result<T, Diagnostic> {
    let text = Text::decode(source)?;
    let tree = text.tree().map_err(|problem| text.error(problem))?;
    tree.read().map_err(|problem| text.error(problem))
}

/// A file's text with LF line ends, whether it was saved as UTF-8 or as UTF-16.
pub fn decode(source: &Source) -> Result<String, Diagnostic> {
    decode::to_text(&source.bytes)
        .map_err(|problem| problem.into_diagnostic(Severity::Error, &source.path))
}

/// A file in UTF-8, with LF line ends.
pub(super) struct Text<'a> {
    path: &'a str,
    content: String,
}

impl<'a> Text<'a> {
    pub fn decode(source: &'a Source) -> Result<Self, Diagnostic> {
        if source.bytes.len() > MAX_FILE_BYTES {
            let problem = Problem::new(format!(
                "the file is larger than {} MiB",
                MAX_FILE_BYTES >> 20
            ));
            return Err(problem
                .fix("split it")
                .into_diagnostic(Severity::Error, &source.path));
        }
        Ok(Self {
            path: &source.path,
            content: decode(source)?,
        })
    }

    pub fn tree(&self) -> Result<Node, Problem> {
        let start = self.content.trim_start();
        let may_be_json = ["{", "[", "//", "/*"]
            .iter()
            .any(|opener| start.starts_with(opener));
        if may_be_json && self.path.to_ascii_lowercase().ends_with(".json") {
            json::read(&self.content)
        } else if may_be_json {
            json::read(&self.content).or_else(|_| yaml::read(&self.content))
        } else {
            yaml::read(&self.content)
        }
    }

    pub fn error(&self, problem: Problem) -> Diagnostic {
        self.diagnostic(Severity::Error, problem)
    }

    pub fn diagnostic(&self, severity: Severity, problem: Problem) -> Diagnostic {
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

/// Names the closest of the known words, or else all of them.
pub(super) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MAX_LISTED: usize = 16;
    let word = text::clipped(word, 256).to_lowercase().replace('-', "_");
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| {
        let other = other.to_lowercase().replace('-', "_");
        let begins = word.len() > 2 && (other.starts_with(&word) || word.starts_with(&other));
        let edits = strsim::normalized_damerau_levenshtein(&word, &other);
        edits.max(if begins { 0.6 } else { 0.0 })
    };
    let closest = known
        .iter()
        .map(|other| (likeness(other), other))
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match closest {
        Some((likeness, other)) if likeness >= 0.6 => format!("did you mean `{other}`?"),
        Some(_) => format!(
            "use one of: {}",
            known[..known.len().min(MAX_LISTED)].join(", ")
        ),
        None => "remove it".into(),
    }
}
