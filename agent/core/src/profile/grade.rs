//! The letter. Each rule that holds puts a cap on it, and the lowest cap counts.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::facts::{ServerFacts, ToolFacts};
use crate::code::Level;
use crate::judge::HttpAuth;
use crate::risk::Class;

/// Ordered from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub enum Grade {
    A,
    B,
    C,
    D,
    F,
}

/// The worst first. docs/records.md has the same table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GradeRule {
    Poisoned,
    ChangedCode,
    OpenToNetwork,
    MoreThanRead,
    AnyCode,
    LeakPath,
    ChangedDefinition,
    Dangerous,
    OpenOnLoopback,
    Writes,
    Unverified,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reason {
    pub rule: GradeRule,
    /// The best that the server can have while this holds.
    pub grade: Grade,
    pub why: String,
    pub raise: String,
    /// Those that it rests on.
    pub tools: Vec<String>,
    /// The policy in force deals with it.
    pub lifted: bool,
}

impl GradeRule {
    /// The cap, the cause, and what lifts it.
    fn terms(self) -> (Grade, &'static str, &'static str) {
        match self {
            Self::Poisoned => (
                Grade::F,
                "a definition looks like an attack",
                "remove the server; or hide it with `inspect.definitions`, or accept it with `mcpfence tools accept`",
            ),
            Self::ChangedCode => (
                Grade::F,
                "its code has changed, and its version has not",
                "install it again, or list the new digest under `identity.digests`",
            ),
            Self::OpenToNetwork => (
                Grade::F,
                "other hosts can call it with no credential",
                "have it listen on 127.0.0.1, or require a token",
            ),
            Self::MoreThanRead => (
                Grade::D,
                "a tool that seems only to read was seen to do more",
                "hide these tools; if a program or a file is expected, name it under `confine.read`",
            ),
            Self::AnyCode => (
                Grade::D,
                "it runs any code that it is sent",
                "hide these tools, or require approval for them",
            ),
            Self::LeakPath => (
                Grade::D,
                "it joins private data, untrusted content and a way out",
                "hide these ways out, or require approval for them",
            ),
            Self::ChangedDefinition => (
                Grade::D,
                "a definition has changed since it was first seen",
                "review it with `mcpfence tools --changed`, or set `pin: true`",
            ),
            Self::Dangerous => (
                Grade::C,
                "it can delete, pay or start things, or has a tool of no known class",
                "hide these tools, or require approval for them",
            ),
            Self::OpenOnLoopback => (
                Grade::C,
                "any program on this host can call it with no credential",
                "require a token, or run it over stdio",
            ),
            Self::Writes => (
                Grade::B,
                "it can change things",
                "hide these tools, or require approval for them",
            ),
            Self::Unverified => (
                Grade::B,
                "only its path says what it is",
                "install it with a package manager or as root, or list its digest under `identity.digests`",
            ),
        }
    }

    pub fn cap(self) -> Grade {
        self.terms().0
    }

    /// The tools that it rests on, if it holds for a server with these.
    pub(super) fn holds<'a>(
        self,
        server: &ServerFacts<'_>,
        tools: &[ToolFacts<'a>],
    ) -> Option<Vec<&'a str>> {
        let auth = &server.auth;
        // A hosted server that is open exposes nothing on this host.
        let is_open = auth.http == Some(HttpAuth::Open) && !server.is_hosted();
        let is_exposed = auth.beyond_loopback == Some(true);
        let mut identity = server.identity.iter();
        let of_server = match self {
            Self::ChangedCode => server.changed_code.is_some(),
            Self::OpenToNetwork => is_open && is_exposed,
            Self::OpenOnLoopback => is_open && !is_exposed,
            Self::Unverified => identity.any(|it| it.facts.level == Level::Claimed),
            Self::LeakPath if !joins_all_three(tools) => false,
            _ => {
                let fitting = tools.iter().filter(|tool| self.fits(tool));
                let names: Vec<_> = fitting.map(|tool| tool.name).collect();
                return Some(names).filter(|names| !names.is_empty());
            }
        };
        if of_server { Some(Vec::new()) } else { None }
    }

    fn fits(self, tool: &ToolFacts<'_>) -> bool {
        let assessment = tool.assessment;
        match self {
            Self::Poisoned => !tool.suspicions.is_empty(),
            Self::ChangedDefinition => tool.is_changed,
            _ if !tool.is_tool() => false,
            Self::MoreThanRead => tool.overreach.is_some(),
            Self::AnyCode => assessment.runs_any_code,
            Self::LeakPath => assessment.reach.way_out,
            Self::Dangerous => assessment.class > Class::Write && !assessment.runs_any_code,
            Self::Writes => assessment.class == Class::Write,
            _ => false,
        }
    }

    pub(super) fn reason(self, tools: &[&str], lifted: bool) -> Reason {
        let (grade, why, raise) = self.terms();
        Reason {
            rule: self,
            grade,
            why: why.into(),
            raise: raise.into(),
            tools: tools.iter().map(|&name| name.into()).collect(),
            lifted,
        }
    }
}

pub(super) fn joins_all_three(tools: &[ToolFacts<'_>]) -> bool {
    let tools = tools.iter().filter(|tool| tool.is_tool());
    let reaches = tools.map(|tool| tool.assessment.reach);
    reaches.clone().any(|it| it.private_data)
        && reaches.clone().any(|it| it.untrusted_content)
        && reaches.clone().any(|it| it.way_out)
}

impl ServerFacts<'_> {
    /// `None` while no tool is known, unless the worst is known already.
    pub fn grade(&self) -> Option<Grade> {
        let mut rules = GradeRule::VARIANTS.iter();
        let worst = rules.find(|rule| rule.holds(self, &self.tools).is_some());
        let grade = worst.map_or(Grade::A, |rule| rule.cap());
        Some(grade).filter(|_| grade == Grade::F || self.tools.iter().any(ToolFacts::is_tool))
    }

    fn is_hosted(&self) -> bool {
        let mut names = self.name.iter().map(|name| name.as_str());
        names.any(|name| name.starts_with("url:") && !name.starts_with("url:localhost:"))
    }
}
