//! What happened to one command's calls, from the audit trail.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use mcpfence_core::record::{Event, Party, Record, Verdict};

use crate::audit::Query;
use crate::control::Source;

#[derive(Debug, Default)]
pub struct Tally {
    pub sessions: u64,
    pub allowed: u64,
    /// Also those that wait for approval, and messages that were refused.
    pub denied: u64,
    /// Allowed calls that a file in observe mode would have stopped.
    pub would_stop: u64,
    pub missed: u64,
    pub unrecorded: u64,
    /// How often each thing was denied or missed.
    pub findings: BTreeMap<String, u64>,
}

impl Tally {
    /// `only` picks one command out of a shared trail, by its cgroup and its own process.
    pub fn add_records(
        &mut self,
        source: &Source,
        after: u64,
        only: Option<(&str, u32)>,
    ) -> Result<()> {
        let query = Query {
            after: Some(after),
            kind: Some("session_start,call,refusal,miss".to_owned()),
            ..Query::default()
        };
        let mut sessions = HashSet::new();
        source.records(&query)?.for_each(|line| {
            let is_ours = |party: &Party| party.session.iter().any(|id| sessions.contains(id));
            match Record::parse(line)?.event {
                Event::SessionStart(start) => {
                    let inside = |(cgroup, child): (&str, u32)| {
                        let mut client = start.cgroup.iter().map(Path::new);
                        client.any(|path| path.starts_with(cgroup))
                            || start.server_process.is_some_and(|it| it.pid == child)
                    };
                    sessions.extend(
                        start
                            .party
                            .session
                            .clone()
                            .filter(|_| only.is_none_or(inside)),
                    );
                }
                Event::Call(call) if is_ours(&call.party) => match call.verdict {
                    Verdict::Allow => {
                        self.allowed += 1;
                        self.would_stop += u64::from(call.would > Some(Verdict::Allow));
                    }
                    _ => self.deny(&call.party, &call.tool, &call.rule.unwrap_or_default()),
                },
                Event::Refusal(it) if is_ours(&it.party) && it.verdict == Verdict::Deny => {
                    self.deny(&it.party, "a message", &it.rule);
                }
                // A miss names no cgroup, so in a shared trail it could be anyone's.
                Event::Miss(miss) if only.is_none() => {
                    self.missed += 1;
                    let server = miss.party.server.as_deref().unwrap_or("a server");
                    self.note(format!("missed {server}: {}", miss.detail));
                }
                _ => {}
            }
            Ok(())
        })?;
        self.sessions = sessions.len() as u64;
        Ok(())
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
