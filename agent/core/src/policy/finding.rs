//! Why a call is stopped, and how the model is told.

use std::borrow::Cow;

use super::RuleId;
use crate::record::FindingRecord;

const DENIED: &str = "Denied by mcpfence policy";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding<'a> {
    pub rule: &'a RuleId,
    pub reason: Cow<'a, str>,
    pub retry: Retry,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retry {
    Never,
    WithOtherArguments,
    AfterSeconds(u64),
    Later,
    /// Once the request with this id is approved.
    Approved(String),
}

impl<'a> Finding<'a> {
    pub fn new(rule: &'a RuleId, reason: impl Into<Cow<'a, str>>, retry: Retry) -> Self {
        Self {
            rule,
            reason: reason.into(),
            retry,
        }
    }

    /// What the model is told: the reason, the rule, and whether and when to retry.
    pub fn message(&self) -> String {
        let reason = self.reason.trim_end();
        let stop = if reason.ends_with(['.', '!', '?']) {
            ""
        } else {
            "."
        };
        let (opening, advice) = match &self.retry {
            Retry::Never => (DENIED, "Do not retry.".into()),
            Retry::WithOtherArguments => (DENIED, "Do not retry with the same arguments.".into()),
            Retry::AfterSeconds(1) => (DENIED, "Retry in 1 second.".into()),
            Retry::AfterSeconds(wait) => (DENIED, format!("Retry in {wait} seconds.")),
            Retry::Later => (DENIED, "Retry later.".into()),
            Retry::Approved(id) => (
                "Denied by mcpfence until approved",
                format!(
                    "Approval id: {id}. Tell the user. Once an approver has run \
                     `mcpfence approve {id}`, retry with exactly the same arguments."
                ),
            ),
        };
        format!(
            "{opening}: {reason}{stop} Rule: {}. {advice}",
            self.rule.as_str()
        )
    }
}

/// What the model is told in place of a result. The call has run, so it must not be repeated.
pub(crate) fn denial_of_result(found: &FindingRecord) -> String {
    let kinds = Vec::from_iter(found.secrets.keys().map(String::as_str)).join(", ");
    let rule = found.rule.as_deref().unwrap_or_default();
    format!(
        "{DENIED}: The call ran, and its result is withheld because it holds a secret ({kinds}). Rule: {rule}. Do not retry."
    )
}
