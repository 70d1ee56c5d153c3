//! What a check of the trail found.

use mcpfence_core::record::Head;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

/// Further findings are only counted.
const MAX_FINDINGS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Problem {
    Edited,
    Removed,
    Reordered,
    Inserted,
    MissingFile,
    CutOff,
    Rewritten,
    /// The given heads are all among the pruned records, so they vouch for nothing.
    HeadTooOld,
}

impl Problem {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub file: String,
    /// Counted from 1.
    pub line: Option<u64>,
}

impl Place {
    pub(super) fn whole_file(file: &str) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub problem: Problem,
    #[serde(flatten)]
    pub place: Place,
    pub seq: Option<u64>,
    pub detail: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub ok: bool,
    pub files: u64,
    /// In the unbroken chain, which ends at `head`.
    pub records: u64,
    pub head: Head,
    /// Older records that pruning spared, and those that it removed.
    pub kept_records: u64,
    pub pruned_records: u64,
    pub findings: Vec<Finding>,
    pub unlisted_findings: u64,
    /// What an auditor should know, though nobody has tampered.
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn find(
        &mut self,
        problem: Problem,
        place: &Place,
        seq: Option<u64>,
        detail: String,
    ) {
        if self.findings.len() == MAX_FINDINGS {
            self.unlisted_findings += 1;
            return;
        }
        let place = place.clone();
        self.findings.push(Finding {
            problem,
            place,
            seq,
            detail,
        });
    }
}
