//! What a policy does with a tool, before any arguments are known.

use serde::{Deserialize, Serialize};

/// Ordered from the most lenient to the strictest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolVerdict {
    #[default]
    Allow,
    /// Allowed within a limit.
    Limited,
    /// It depends on the arguments, or on what the agent called before.
    Conditional,
    Approval,
    Deny,
    Hidden,
}

impl ToolVerdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Limited => "limited",
            Self::Conditional => "conditional",
            Self::Approval => "approval",
            Self::Deny => "deny",
            Self::Hidden => "hidden",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub verdict: ToolVerdict,
    pub rule: Option<String>,
    /// What files in observe mode would do, if that is stricter.
    pub would: Option<ToolVerdict>,
}
