//! The record of what an inspection found. It never holds a secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::call::Party;
use crate::identity::ProcessId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FindingRecord {
    #[serde(flatten)]
    pub party: Party,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub rule: Option<String>,
    pub finding: Concern,
    pub action: Treatment,
    /// What files in observe mode would have done, if that is stricter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub would_be: Option<Treatment>,
    /// The `seq` of the call, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<ProcessId>,
    /// How many of each kind.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<String>,
}

impl FindingRecord {
    /// The kinds of secret that reached the client.
    pub fn shown(&self) -> impl Iterator<Item = &String> {
        let has_passed =
            (self.finding, self.action) == (Concern::SecretInResult, Treatment::Recorded);
        self.secrets.keys().filter(move |_| has_passed)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Concern {
    #[default]
    SecretInResult,
    SecretInArguments,
    PoisonedDefinition,
    /// A server asked the user to type a password or a token into the client.
    CredentialForm,
    /// A package's files differ from those that it had before under the same version.
    ChangedCode,
    /// A `read` tool wrote, ran a program, or touched a credential that its arguments did not name.
    MoreThanRead,
}

impl Concern {
    pub const ALL: [Self; 6] = *Self::VARIANTS.as_array().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Ordered from the most lenient to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Treatment {
    #[default]
    Recorded,
    Redacted,
    Hidden,
    Denied,
}

impl Treatment {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// What the files that apply do about one finding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Remedy {
    pub action: Treatment,
    /// What files in observe mode would do, if that is stricter.
    pub would_be: Option<Treatment>,
    pub rule: Option<String>,
}

impl Remedy {
    /// Takes in one more file's word.
    pub(crate) fn add(&mut self, treatment: Treatment, is_enforced: bool, rule: &str) {
        let decides = if is_enforced {
            treatment > self.action
        } else {
            self.action == Treatment::Recorded && treatment > self.strictest()
        };
        if decides || self.rule.is_none() {
            self.rule = Some(rule.to_owned());
        }
        if is_enforced {
            self.action = self.action.max(treatment);
        } else {
            self.would_be = self.would_be.max(Some(treatment));
        }
        self.would_be = self.would_be.filter(|&would_be| would_be > self.action);
    }

    /// As if files in observe mode were enforced.
    pub fn strictest(&self) -> Treatment {
        self.would_be.unwrap_or(self.action)
    }

    pub fn record(self, finding: Concern) -> FindingRecord {
        FindingRecord {
            finding,
            action: self.action,
            would_be: self.would_be,
            rule: self.rule,
            ..FindingRecord::default()
        }
    }
}
