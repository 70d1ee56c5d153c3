//! What happened to one command's calls.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use mcpfence_core::identity::MissReason;
use mcpfence_core::record::{
    Concern, Event, KeepValues, Party, Record, RecordError, Recorder, Treatment, Verdict,
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::audit::{Query, Trail};
use crate::control::Source;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub sessions: HashSet<String>,
    pub allowed: u64,
    /// Also those that wait for approval, and messages that were refused.
    pub denied: u64,
    /// Allowed calls that a file in observe mode would have stopped.
    pub would_stop: u64,
    pub missed: u64,
    pub unrecorded: u64,
    /// Records from the command's time were pruned before they could be counted.
    pub is_incomplete: bool,
    /// How often each thing was denied or missed.
    pub findings: BTreeMap<String, u64>,
}

impl Tally {
    /// Picks one command out of a running daemon's trail, by its cgroup and its own process.
    pub fn from_shared_trail(
        source: &Source,
        after: u64,
        cgroup: &str,
        child: u32,
    ) -> Result<Self> {
        Self::from_trail(source, after, |tally, event| {
            tally.is_of_command(event, cgroup, child)
        })
    }

    /// For a gate that replaces another, in a trail that has only this command.
    pub(crate) fn from_own_trail(dir: &Path, after: u64) -> Self {
        let counted = Self::from_trail(&Source::Dir(dir.to_owned()), after, |_, _| true);
        counted.unwrap_or(Self {
            is_incomplete: true,
            ..Self::default()
        })
    }

    fn from_trail(
        source: &Source,
        after: u64,
        is_ours: impl Fn(&Self, &Event) -> bool,
    ) -> Result<Self> {
        let query = Query {
            after: Some(after),
            kind: Some("session_start,call,refusal,miss,hosted,finding,prune,loss".to_owned()),
            ..Query::default()
        };
        let mut tally = Self::default();
        source.records(&query)?.for_each(|line| {
            match Record::parse(line)?.event {
                Event::Prune(prune) => tally.is_incomplete |= prune.base.seq > after,
                Event::Loss(loss) => tally.unrecorded += loss.calls,
                event if is_ours(&tally, &event) => tally.add(&event),
                _ => {}
            }
            Ok(())
        })?;
        Ok(tally)
    }

    fn is_of_command(&self, event: &Event, cgroup: &str, child: u32) -> bool {
        match event {
            Event::SessionStart(start) => {
                let launched = start.engine_client.or(start.server_process);
                is_inside(&start.cgroup, cgroup) || launched.is_some_and(|it| it.pid == child)
            }
            Event::Call(call) => is_inside(&call.cgroup, cgroup) || self.has_session(&call.party),
            Event::Refusal(refusal) => self.has_session(&refusal.party),
            Event::Finding(found) => self.has_session(&found.party),
            Event::Hosted(hosted) => is_inside(&hosted.cgroup, cgroup),
            // A client can end before its cgroup is looked up, and could then be anyone's.
            Event::Miss(miss) => {
                is_inside(&miss.cgroup, cgroup)
                    || miss.cgroup.is_none() && miss.reason == MissReason::OutOfScope
            }
            _ => false,
        }
    }

    fn has_session(&self, party: &Party) -> bool {
        party.session.iter().any(|id| self.sessions.contains(id))
    }

    /// Whether nothing was denied, and nothing is unaccounted for.
    pub fn is_clean(&self) -> bool {
        self.denied + self.missed + self.unrecorded == 0 && !self.is_incomplete
    }

    fn add(&mut self, event: &Event) {
        match event {
            Event::SessionStart(start) => self.sessions.extend(start.party.session.clone()),
            Event::Call(call) if call.verdict != Verdict::Allow => {
                self.deny(
                    &call.party,
                    &call.tool,
                    call.rule.as_deref().unwrap_or_default(),
                );
            }
            Event::Call(call) => {
                self.allowed += u64::from(call.hop_of.is_none());
                self.would_stop +=
                    u64::from(call.observed.iter().any(|it| it.verdict != Verdict::Allow));
            }
            Event::Refusal(it) if it.verdict == Verdict::Deny => {
                self.deny(&it.party, "a message", &it.rule)
            }
            Event::Hosted(it) if it.verdict == Verdict::Deny => {
                let reason = it.reason.as_deref().unwrap_or_default();
                self.deny(&it.party, "a connection", reason);
            }
            Event::Finding(it) => {
                // Any other denial has its call's record.
                self.denied += u64::from(
                    (it.finding, it.action) == (Concern::SecretInResult, Treatment::Denied),
                );
                let server = it.party.server.as_deref().unwrap_or("a server");
                self.note(format!(
                    "{} {} on {server}",
                    it.action.as_str(),
                    it.finding.as_str()
                ));
            }
            Event::Miss(miss) => {
                self.missed += 1;
                let server = miss.party.server.as_deref().unwrap_or("a server");
                self.note(format!("missed {server}: {}", miss.detail));
            }
            _ => {}
        }
    }

    fn deny(&mut self, party: &Party, what: &str, rule: &str) {
        self.denied += 1;
        let server = party.server.as_deref().unwrap_or("a server");
        self.note(format!("denied {what} on {server}: {rule}"));
    }

    fn note(&mut self, finding: String) {
        /// Tool names come from the wire, so there is no end to them.
        const MAX_FINDINGS: usize = 1000;
        if self.findings.len() < MAX_FINDINGS || self.findings.contains_key(&finding) {
            *self.findings.entry(finding).or_default() += 1;
        }
    }
}

fn is_inside(path: &Option<String>, cgroup: &str) -> bool {
    path.iter().any(|it| Path::new(it).starts_with(cgroup))
}

/// Counts events on their way to a command's own trail, which may prune them before it ends.
pub(crate) struct Tallying {
    pub trail: Arc<Trail>,
    pub tally: Arc<Mutex<Tally>>,
}

impl Recorder for Tallying {
    fn record(&self, event: Event) -> Result<u64, RecordError> {
        self.tally.lock().add(&event);
        self.trail.record(event)
    }

    fn record_soon(&self, event: Event) {
        self.tally.lock().add(&event);
        self.trail.record_soon(event);
    }

    fn digest(&self, bytes: &[u8]) -> String {
        self.trail.digest(bytes)
    }

    fn keeps(&self) -> KeepValues {
        self.trail.keeps()
    }
}
