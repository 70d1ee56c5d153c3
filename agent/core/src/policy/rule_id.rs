//! The name by which records, denials and exceptions refer to a rule.

use super::syntax::LineColumn;

/// A file's stem and a pointer into it, such as `20-github#/tools/merge/action`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuleId {
    pub(super) text: String,
    pub(super) at: LineColumn,
}

impl RuleId {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn line(&self) -> u32 {
        self.at.line
    }
}
