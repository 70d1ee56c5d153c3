//! How a verdict came about.

use std::collections::BTreeMap;

use serde::Serialize;

use super::RuleId;
use super::condition::{Condition, Truth};
use crate::judge::Exposure;
use crate::record::{Remedy, Verdict};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub verdict: Verdict,
    pub rule: Option<String>,
    pub reason: Option<String>,
    /// What the model is told.
    pub message: Option<String>,
    /// The strictest verdict of the files in observe mode, unless that is `allow`.
    pub would: Option<Verdict>,
    /// What a rule needed and the record did not keep. If any, the verdict is only a guess.
    pub lacks: Vec<String>,
    /// The record did not say where a path led, so its links were followed as they are now.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resolved_now: bool,
    /// The JSON text that each path found.
    pub values: BTreeMap<String, String>,
    /// Where each path led; `None` if that is unknown.
    pub resolved: BTreeMap<String, Option<String>>,
    pub files: Vec<FileTrace>,
    /// What becomes of the example's result, if a file finds a secret in it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<ResultTrace>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ResultTrace {
    #[serde(flatten)]
    pub remedy: Remedy,
    /// How many of each kind.
    pub secrets: BTreeMap<String, u64>,
}

impl ResultTrace {
    pub(super) fn of(exposures: Vec<Exposure>) -> Option<Self> {
        let remedies = exposures.iter().map(|it| &it.remedy);
        let remedy = remedies
            .max_by_key(|it| (it.strictest(), it.action))?
            .clone();
        let mut secrets = BTreeMap::new();
        for exposure in exposures {
            *secrets
                .entry(exposure.secret.kind.into_owned())
                .or_default() += 1;
        }
        Some(Self { remedy, secrets })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FileTrace {
    pub name: String,
    pub path: String,
    pub enforced: bool,
    pub applies: bool,
    pub verdict: Verdict,
    pub rule: Option<String>,
    pub line: Option<u32>,
    pub reason: Option<String>,
    /// The rules in the order in which they were judged, up to the first that denied.
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Step {
    pub rule: String,
    pub line: u32,
    /// `passed`, `fired`, `skipped`, `waived` or `recorded`.
    pub outcome: String,
    /// Up to the first that was false.
    pub conditions: Vec<ConditionTrace>,
}

impl Step {
    pub(super) fn new(rule: &RuleId, outcome: &str, conditions: Vec<ConditionTrace>) -> Self {
        Self {
            rule: rule.as_str().into(),
            line: rule.line(),
            outcome: outcome.into(),
            conditions,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ConditionTrace {
    pub condition: String,
    pub line: u32,
    /// `true`, `false` or `unknown`.
    pub truth: String,
    /// Why it is unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
}

impl ConditionTrace {
    pub(super) fn new(condition: &Condition, truth: Truth, why: Option<&str>) -> Self {
        Self {
            condition: condition.text.clone(),
            line: condition.at.line,
            truth: truth.as_str().into(),
            why: why.map(Into::into),
        }
    }
}
