//! Which code a server runs, and how well that is known.

mod purl;
mod version;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

pub use purl::{image_purl, image_tag, npm_purl, purl_of_name, pypi_purl};
pub use version::{Version, VersionRange};

use crate::identity::ServerName;

/// Ordered from the least trusted to the most.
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
    Display,
    EnumString,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    /// Only its path says what it is.
    #[default]
    Claimed,
    /// It agrees with its package manager's records.
    Consistent,
    /// Root installed it, and the user cannot change it.
    System,
    /// Its digest is in the policy.
    Approved,
}

/// What a policy can ask about a server's code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeFacts {
    pub version: Option<String>,
    /// `sha256:` and 64 hex digits.
    pub digest: Option<String>,
    pub level: Level,
}

/// All of it is short and safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeIdentity {
    pub purl: Option<String>,
    #[serde(flatten)]
    pub facts: CodeFacts,
    /// What the level rests on, or what keeps it low.
    pub why: String,
    /// The folder, file or image that was looked at.
    pub path: Option<String>,
    /// How many files the digest covers.
    pub files: u64,
}

impl CodeIdentity {
    /// For a server of which only the name is known.
    pub fn claimed(name: &ServerName, why: impl Into<String>) -> Self {
        Self {
            purl: purl_of_name(name),
            why: why.into(),
            ..Self::default()
        }
    }

    /// The purl and the digest, if the purl names one release. A tag such as `latest` does not.
    pub fn release(&self) -> Option<(&str, &str)> {
        Version::parse(self.facts.version.as_ref()?)?;
        Some((self.purl.as_ref()?, self.facts.digest.as_ref()?))
    }

    /// Says that the release had another digest at first, if it did.
    pub fn change_from(&self, first_digest: &str) -> Option<String> {
        let (purl, digest) = self.release().filter(|it| it.1 != first_digest)?;
        Some(format!("{purl} was {first_digest}, and is {digest}"))
    }
}

/// The digest in the form that we compare, from one as people paste it.
pub fn parse_digest(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("sha256:").unwrap_or(&text);
    if digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        Some(format!("sha256:{digits}"))
    } else {
        None
    }
}
