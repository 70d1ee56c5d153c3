//! What is known of a server, from which its profile is made.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::code::CodeIdentity;
use crate::identity::{ServerName, Transport};
use crate::judge::{CallKind, HttpAuth, Offers};
use crate::poison::{INSTRUCTIONS, Suspicion};
use crate::policy::Definition;
use crate::risk::Assessment;

#[derive(Default)]
pub struct ServerFacts<'a> {
    pub name: Option<ServerName>,
    pub user: Option<String>,
    pub self_reported: Option<String>,
    /// Absent for a saved list, which says nothing of any code.
    pub identity: Option<CodeIdentity>,
    /// How its code differs from what the same version had before.
    pub changed_code: Option<String>,
    pub auth: Auth,
    pub offers: Option<Offers>,
    pub asks: BTreeSet<CallKind>,
    /// Its instructions are among these if they have a finding.
    pub tools: Vec<ToolFacts<'a>>,
    /// Its calls are not judged, so no policy helps.
    pub is_ungoverned: bool,
}

#[derive(Clone, Copy)]
pub struct ToolFacts<'a> {
    pub name: &'a str,
    pub assessment: &'a Assessment,
    /// Absent if the tool was called and never listed.
    pub definition: Option<&'a Definition>,
    pub is_changed: bool,
    pub suspicions: &'a [Suspicion],
    /// What it was seen to do that a `read` tool should not.
    pub overreach: Option<&'a str>,
}

impl ToolFacts<'_> {
    pub(super) fn is_tool(&self) -> bool {
        self.name != INSTRUCTIONS
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Auth {
    pub transports: Vec<Transport>,
    /// The names of those that its process was given.
    pub credentials: Vec<String>,
    pub http: Option<HttpAuth>,
    pub beyond_loopback: Option<bool>,
}
