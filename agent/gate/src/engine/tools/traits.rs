//! What a server's record needs beside its tools.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::ProcessId;
use mcpfence_core::judge::{CallKind, HttpAuth, Offers};
use serde::{Deserialize, Serialize};

const MAX_RELEASES: usize = 32;
const MAX_OVERREACHES: usize = 16;
const OVERREACH_COUNTS_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Traits {
    /// Of its latest process.
    pub identity: Option<CodeIdentity>,
    /// Each release's purl, with the digest that it had at first. The latest is first.
    releases: Vec<(String, String)>,
    pub credentials: Vec<String>,
    pub http: Option<HttpTraits>,
    pub offers: Option<Offers>,
    pub asks: BTreeSet<CallKind>,
    /// By tool: when it last did more than read, and what.
    overreaches: BTreeMap<String, (Timestamp, String)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct HttpTraits {
    /// A server that is started again may be set up anew.
    pub process: Option<ProcessId>,
    pub auth: HttpAuth,
    pub beyond_loopback: Option<bool>,
}

impl Traits {
    pub(crate) fn note_identity(&mut self, identity: &CodeIdentity) {
        if let Some((purl, digest)) = identity.release()
            && self.releases.iter().all(|(known, _)| known != purl)
        {
            self.releases.insert(0, (purl.into(), digest.into()));
            self.releases.truncate(MAX_RELEASES);
        }
        let before = self.identity.replace(identity.clone());
        let digests = before
            .and_then(|it| it.facts.digest)
            .zip(identity.facts.digest.as_ref());
        if digests.is_some_and(|(before, now)| before != *now) {
            self.overreaches.clear();
        }
    }

    pub(crate) fn note_overreach(&mut self, tool: &str, what: &str, now: Timestamp) {
        self.overreaches
            .retain(|it, (when, _)| it != tool && now.duration_since(*when) < OVERREACH_COUNTS_FOR);
        if self.overreaches.len() < MAX_OVERREACHES {
            self.overreaches.insert(tool.into(), (now, what.into()));
        }
    }

    pub(crate) fn overreach(&self, tool: &str) -> Option<&str> {
        let (when, what) = self.overreaches.get(tool)?;
        Some(what.as_str())
            .filter(|_| Timestamp::now().duration_since(*when) < OVERREACH_COUNTS_FOR)
    }

    pub(crate) fn other_first_digest(&self, identity: &CodeIdentity) -> Option<&String> {
        let (purl, digest) = identity.release()?;
        let (_, first) = self.releases.iter().find(|(known, _)| known == purl)?;
        Some(first).filter(|first| *first != digest)
    }

    /// `seen.auth` is what one response showed. A request with a token says the least: the server
    /// may not have needed it, and it may have come by OAuth.
    pub(crate) fn note_http(&mut self, mut seen: HttpTraits, was_refused: bool) {
        if let Some(before) = self.http {
            let is_same_process = before.process == seen.process;
            let still_holds = match before.auth {
                HttpAuth::OAuth => true,
                HttpAuth::Open => is_same_process && !was_refused,
                HttpAuth::Token => false,
            };
            if seen.auth == HttpAuth::Token && still_holds {
                seen.auth = before.auth;
            }
            if is_same_process {
                seen.beyond_loopback = seen.beyond_loopback.max(before.beyond_loopback);
            }
        }
        self.http = Some(seen);
    }
}
