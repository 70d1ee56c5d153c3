//! What `policy sign` writes and a host loads.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::Source;
use serde::{Deserialize, Serialize};

/// Keeps a bundle's counters apart from those of a local file with the same name.
pub const BUNDLE_REALM: &str = "bundle/";
pub const MAX_BUNDLE_BYTES: usize = 16 << 20;
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bundle {
    /// The format's version. No other signed text has this field, so none can pass for a bundle.
    mcpfence_bundle: u32,
    pub serial: u64,
    pub expires: Timestamp,
    files: Vec<BundledFile>,
    pub accepted: BTreeSet<AcceptedTool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BundledFile {
    pub name: String,
    pub text: String,
}

/// A reviewed definition. A line of `tools --json` has these fields among its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AcceptedTool {
    pub server: ServerName,
    pub hash: String,
    /// Otherwise a definition that looks like an attack stays hidden.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub override_findings: bool,
}

impl Bundle {
    pub fn new(serial: u64, expires: Timestamp, files: Vec<BundledFile>) -> Self {
        Self {
            mcpfence_bundle: VERSION,
            serial,
            expires,
            files,
            accepted: BTreeSet::new(),
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            mcpfence_bundle: u32,
        }
        const NOT_ONE: &str = "it is not a policy bundle";
        let Version { mcpfence_bundle } = serde_json::from_slice(bytes).context(NOT_ONE)?;
        ensure!(
            mcpfence_bundle == VERSION,
            "it has format version {mcpfence_bundle}, and this mcpfence reads version {VERSION}"
        );
        serde_json::from_slice(bytes).context(NOT_ONE)
    }

    pub fn sources(&self) -> Vec<Source> {
        let sources = self.files.iter().map(|file| Source {
            path: format!("{BUNDLE_REALM}{}", file.name),
            bytes: file.text.clone().into_bytes(),
        });
        sources.collect()
    }

    pub(crate) fn acceptance(&self, server: &ServerName, hash: &str) -> Option<&AcceptedTool> {
        [true, false].into_iter().find_map(|override_findings| {
            self.accepted.get(&AcceptedTool {
                server: server.clone(),
                hash: hash.into(),
                override_findings,
            })
        })
    }
}
