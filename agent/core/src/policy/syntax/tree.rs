//! A parsed file, whichever syntax it had.

use std::collections::HashMap;

use crate::json;
use crate::policy::{Diagnostic, Severity};
use crate::text;

pub(super) const MAX_DEPTH: usize = 64;
const MAX_MESSAGE_BYTES: usize = 512;

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LineColumn {
    pub line: u32,
    pub column: u32,
}

impl LineColumn {
    pub fn new(line: usize, column: usize) -> Self {
        Self {
            line: line.try_into().unwrap_or(u32::MAX),
            column: column.try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn after(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self::new(text.split('\n').count(), last_line.chars().count() + 1)
    }

    pub fn problem(self, message: impl Into<String>) -> Mistake {
        Mistake::new(message).or_at(self)
    }

    pub(super) fn too_deep(self) -> Mistake {
        self.problem(format!("nested more than {MAX_DEPTH} deep"))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Mistake {
    pub at: Option<LineColumn>,
    message: String,
    suggestion: Option<String>,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            at: None,
            message: message.into(),
            suggestion: None,
        }
    }

    pub fn fix(mut self, suggestion: impl Into<String>) -> Self {
        self.suggestion = Some(suggestion.into());
        self
    }

    /// Places the problem, unless it has a more exact place already.
    pub fn or_at(mut self, at: LineColumn) -> Self {
        self.at.get_or_insert(at);
        self
    }

    pub fn into_diagnostic(self, severity: Severity, file: &str) -> Diagnostic {
        let message = text::clipped(&self.message, MAX_MESSAGE_BYTES);
        Diagnostic {
            line: self.at.map(|at| at.line),
            column: self.at.map(|at| at.column),
            ..Diagnostic::about(severity, file, message, self.suggestion.as_deref())
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub at: LineColumn,
    pub(super) value: NodeValue,
}

#[derive(Clone, Debug)]
pub(super) enum NodeValue {
    Null,
    Bool(bool),
    /// In JSON's syntax, with the digits as written.
    Number(String),
    Text(String),
    /// YAML's `<<` with no quotes. It is text, except as a key.
    Merge,
    List(Vec<Node>),
    /// The keys are scalars, and differ.
    Map(Vec<(Node, Node)>),
}

impl NodeValue {
    pub fn map(members: Vec<(Node, Node)>) -> Result<Self, Mistake> {
        let mut seen = HashMap::new();
        for (key, _) in &members {
            let Some(name) = key.scalar() else {
                let message = format!("a key must be text, not {}", key.kind());
                return Err(key.at.problem(message).fix("put it in quotes"));
            };
            if let Some(line) = seen.insert(name, key.at.line) {
                let message = format!("duplicate key `{name}`, first used on line {line}");
                return Err(key.at.problem(message).fix("merge the two"));
            }
        }
        Ok(Self::Map(members))
    }

    /// `null`, `true`, `false` or a number, as JSON spells them.
    pub fn of_word(word: &str) -> Option<Self> {
        let value = json::Json::parse(word.as_bytes()).ok()?;
        match value.kind() {
            json::Kind::Null => Some(Self::Null),
            json::Kind::Bool => value.as_bool().map(Self::Bool),
            json::Kind::Number => Some(Self::Number(word.into())),
            _ => None,
        }
    }
}

impl Node {
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.value {
            NodeValue::Bool(true) => Some("true"),
            NodeValue::Bool(false) => Some("false"),
            NodeValue::Merge => Some("<<"),
            NodeValue::Number(text) | NodeValue::Text(text) => Some(text),
            _ => None,
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self.value {
            NodeValue::Null => "nothing",
            NodeValue::Bool(_) => "true or false",
            NodeValue::Number(_) => "a number",
            NodeValue::Text(_) | NodeValue::Merge => "text",
            NodeValue::List(_) => "a list",
            NodeValue::Map(_) => "keys with values",
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        match &self.value {
            NodeValue::Text(text) => json::quote(text, out),
            NodeValue::Merge => json::quote("<<", out),
            NodeValue::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    item.write_json(out);
                }
                out.push(b']');
            }
            NodeValue::Map(members) => {
                out.push(b'{');
                for (index, (key, value)) in members.iter().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    json::quote(key.scalar().unwrap_or_default(), out);
                    out.push(b':');
                    value.write_json(out);
                }
                out.push(b'}');
            }
            _ => out.extend(self.scalar().unwrap_or("null").bytes()),
        }
    }
}
