use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// What a tool can do. Policies read it as `tool.risk`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Class {
    // Ordered by how tightly a suggested policy holds the tool, so `max` is the careful choice.
    Read,
    Write,
    Execute,
    Other,
    Financial,
    Destructive,
}

impl Class {
    /// In the order in which they are listed to people.
    pub const ALL: [Self; 6] = [
        Self::Read,
        Self::Write,
        Self::Execute,
        Self::Destructive,
        Self::Financial,
        Self::Other,
    ];

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Runs code, destroys data or moves money.
    pub fn is_dangerous(self) -> bool {
        matches!(self, Self::Execute | Self::Destructive | Self::Financial)
    }

    /// The level shown beside the class.
    pub fn risk(self) -> &'static str {
        match self {
            Self::Read => "low",
            Self::Write => "medium",
            Self::Execute => "high",
            Self::Destructive | Self::Financial => "critical",
            Self::Other => "unknown",
        }
    }
}
