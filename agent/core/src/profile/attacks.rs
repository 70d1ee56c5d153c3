//! The attacks that a kind of access invites, with their ids in the OWASP MCP Top 10 (2025).

use serde::{Deserialize, Serialize};

use super::facts::ToolFacts;
use crate::risk::Class;

const SECRET_EXPOSURE: (&str, &str) = ("MCP01:2025", "secret exposure");
const SCOPE_CREEP: (&str, &str) = ("MCP02:2025", "privilege escalation");
const TOOL_POISONING: (&str, &str) = ("MCP03:2025", "tool poisoning");
const COMMAND_INJECTION: (&str, &str) = ("MCP05:2025", "command injection");
const PROMPT_INJECTION: (&str, &str) = ("MCP06:2025", "prompt injection");
const OVER_SHARING: (&str, &str) = ("MCP10:2025", "over-sharing");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attack {
    pub owasp: String,
    pub name: String,
    pub how: String,
}

pub(super) fn invited_by(tool: &ToolFacts<'_>) -> Vec<Attack> {
    let class = tool.assessment.class;
    let reach = tool.assessment.reach;
    let all = [
        (
            class == Class::Execute,
            COMMAND_INJECTION,
            "text that the model has read ends up in what this runs",
        ),
        (
            class == Class::Destructive,
            PROMPT_INJECTION,
            "planted text has the model destroy something",
        ),
        (
            class == Class::Financial,
            PROMPT_INJECTION,
            "planted text has the model pay the attacker",
        ),
        (
            matches!(class, Class::Write | Class::Other),
            SCOPE_CREEP,
            "the model changes more than it was asked to, with all of the server's rights",
        ),
        (
            reach.untrusted_content,
            PROMPT_INJECTION,
            "a stranger's text in its result gives the model orders",
        ),
        (
            reach.private_data,
            SECRET_EXPOSURE,
            "a key in its result reaches the model, and the model's provider",
        ),
        (
            reach.way_out,
            OVER_SHARING,
            "its arguments carry what the model has seen to a stranger",
        ),
        (
            true,
            TOOL_POISONING,
            "its description, which the model obeys, changes after you have reviewed it",
        ),
    ];
    let invited = all.into_iter().filter(|(applies, ..)| *applies);
    let attacks = invited.map(|(_, (owasp, name), how)| Attack {
        owasp: owasp.into(),
        name: name.into(),
        how: how.into(),
    });
    attacks.collect()
}
