//! What `mcpfence record` shows of a server. Names and descriptions of tools come from the wire,
//! and are not safe to print.

mod attacks;
mod facts;
mod grade;
#[cfg(test)]
mod tests;
mod tool;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use attacks::Attack;
pub use facts::{Auth, ServerFacts, ToolFacts};
pub use grade::{Grade, GradeRule, Reason};
pub use tool::{Parameter, ToolProfile};

use crate::code::{CodeIdentity, Level};
use crate::confine::ConfinementView;
use crate::identity::ServerName;
use crate::judge::CallKind;
use crate::policy::draft::Draft;
use crate::policy::{Selection, Standing, ToolVerdict};
use crate::risk::{Class, Reach};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub name: Option<ServerName>,
    /// Whose copy of the server it describes.
    pub user: Option<String>,
    pub self_reported: Option<String>,
    pub identity: CodeIdentity,
    pub auth: Auth,
    pub capabilities: Capabilities,
    /// Of its processes that run now. `None` stands for one that no policy confines.
    pub confinement: Vec<Option<ConfinementView>>,
    pub grade: Option<Grade>,
    pub reasons: Vec<Reason>,
    pub grade_with_policy: Option<Grade>,
    /// The command fills these two in.
    pub tokens: Option<u64>,
    pub tokenizer: Option<String>,
    pub findings: Vec<ProfileFinding>,
    /// From the audit trail, the busiest first.
    pub usage: Vec<Usage>,
    /// The recommended one, as YAML.
    pub policy: String,
    pub tools: Vec<ToolProfile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    pub tools: BTreeMap<Class, Vec<String>>,
    /// Unknown if its answer to the handshake was not seen.
    pub resources: Option<bool>,
    pub prompts: Option<bool>,
    /// What it has asked of its clients.
    pub asks: Vec<CallKind>,
    pub private_data: Vec<String>,
    pub untrusted_content: Vec<String>,
    pub way_out: Vec<String>,
    pub joins_all_three: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfileFinding {
    pub finding: GradeRule,
    pub tool: Option<String>,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub user: Option<String>,
    pub tool: Option<String>,
    pub calls: u64,
    /// Denied, or waiting for approval.
    pub stopped: u64,
}

impl ServerFacts<'_> {
    /// Takes in that the policy lists its digest.
    pub fn approve(&mut self) {
        self.changed_code = None;
        if let Some(identity) = &mut self.identity {
            identity.facts.level = Level::Approved;
            identity.why = format!("its digest is in the policy; {}", identity.why);
        }
    }

    /// `selection` holds the files that apply to it.
    pub fn profile(mut self, selection: &Selection, now: Timestamp) -> Profile {
        // Unrelated code of one name can have tools of one name. The worse of them counts.
        self.tools.sort_by_key(|tool| {
            let has_findings = tool.is_changed || !tool.suspicions.is_empty();
            (tool.name, Reverse((has_findings, tool.assessment.class)))
        });
        self.tools.dedup_by_key(|tool| tool.name);
        let mut tools = Vec::new();
        let mut callable = Vec::new();
        for tool in &self.tools {
            let standing = tool.standing(selection, now);
            if self.is_ungoverned || !tool.is_stopped_by(standing.verdict) {
                callable.push(*tool);
            }
            if tool.is_tool() {
                tools.push(ToolProfile::new(tool, standing));
            }
        }
        let reasons = self.reasons(&callable);
        let remaining = reasons.iter().filter(|reason| !reason.lifted);
        let with_policy = remaining.map(|reason| reason.grade).max();
        let grade = self.grade();
        Profile {
            grade,
            grade_with_policy: grade.and(with_policy.or(Some(Grade::A))),
            reasons,
            capabilities: self.capabilities(),
            findings: self.findings(),
            policy: self.recommended_policy(),
            tools,
            confinement: Vec::new(),
            tokens: None,
            tokenizer: None,
            usage: Vec::new(),
            identity: self.identity.unwrap_or_else(|| CodeIdentity {
                why: "a saved list says nothing of the code".into(),
                ..CodeIdentity::default()
            }),
            name: self.name,
            user: self.user,
            self_reported: self.self_reported,
            auth: self.auth,
        }
    }

    /// `callable` are the tools that the policy leaves to the model.
    fn reasons(&self, callable: &[ToolFacts<'_>]) -> Vec<Reason> {
        let mut reasons = Vec::new();
        for rule in GradeRule::VARIANTS {
            if let Some(tools) = rule.holds(self, &self.tools) {
                reasons.push(rule.reason(&tools, rule.holds(self, callable).is_none()));
            }
        }
        reasons
    }

    fn capabilities(&self) -> Capabilities {
        let mut tools: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for tool in self.tools.iter().filter(|tool| tool.is_tool()) {
            let names = tools.entry(tool.assessment.class).or_default();
            names.push(tool.name.to_owned());
        }
        Capabilities {
            tools,
            resources: self.offers.map(|it| it.resources),
            prompts: self.offers.map(|it| it.prompts),
            asks: self.asks.iter().copied().collect(),
            private_data: self.reaching(|it| it.private_data),
            untrusted_content: self.reaching(|it| it.untrusted_content),
            way_out: self.reaching(|it| it.way_out),
            joins_all_three: grade::joins_all_three(&self.tools),
        }
    }

    fn reaching(&self, has: fn(Reach) -> bool) -> Vec<String> {
        let tools = self.tools.iter().filter(|tool| tool.is_tool());
        let reaching = tools.filter(|tool| has(tool.assessment.reach));
        reaching.map(|tool| tool.name.to_owned()).collect()
    }

    fn findings(&self) -> Vec<ProfileFinding> {
        let mut findings = Vec::from_iter(self.changed_code.iter().map(|detail| ProfileFinding {
            finding: GradeRule::ChangedCode,
            tool: None,
            detail: detail.clone(),
        }));
        for tool in &self.tools {
            findings.extend(tool.suspicions.iter().map(|suspicion| ProfileFinding {
                finding: GradeRule::Poisoned,
                tool: Some(tool.name.into()),
                detail: suspicion.to_string(),
            }));
            findings.extend(tool.overreach.map(|detail| ProfileFinding {
                finding: GradeRule::MoreThanRead,
                tool: Some(tool.name.into()),
                detail: detail.into(),
            }));
            if tool.is_changed {
                findings.push(ProfileFinding {
                    finding: GradeRule::ChangedDefinition,
                    tool: Some(tool.name.into()),
                    detail: "`mcpfence tools --changed` shows how".into(),
                });
            }
        }
        findings
    }

    fn recommended_policy(&self) -> String {
        let tools = self.tools.iter().filter(|tool| tool.is_tool());
        let tools = tools.map(ToolFacts::draft).collect();
        let mut policy = Draft::new([(self.name.clone(), tools)].into(), false).to_string();
        // The code of an open finding must not be the one that is recommended.
        let Some(code) = self
            .identity
            .as_ref()
            .filter(|_| self.changed_code.is_none())
        else {
            return policy;
        };
        match (code.facts.level, &code.facts.digest) {
            (Level::Approved, Some(digest)) => {
                policy +=
                    &format!("\n# Only this very code.\nidentity: {{digests: [\"{digest}\"]}}\n");
            }
            // To ask for `system` would deny root, and anyone with a copy of their own.
            (Level::Consistent | Level::System, _) if code.facts.version.is_some() => {
                policy +=
                    "\n# Not a folder that is only named like it.\nidentity: {level: consistent}\n";
            }
            _ => {}
        }
        policy
    }
}

impl ToolFacts<'_> {
    pub fn standing(&self, selection: &Selection, now: Timestamp) -> Standing {
        let standing = selection.standing(self.name, self.assessment.class, self.is_changed, now);
        if self.suspicions.is_empty() {
            return standing;
        }
        selection.standing_if_poisoned(standing, now)
    }

    /// A bad definition does its harm by being read, so only hiding it helps.
    fn is_stopped_by(&self, verdict: ToolVerdict) -> bool {
        if self.is_changed || !self.suspicions.is_empty() {
            verdict == ToolVerdict::Hidden
        } else {
            verdict >= ToolVerdict::Approval
        }
    }
}
