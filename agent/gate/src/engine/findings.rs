//! Records and counts what inspection finds.

use std::collections::BTreeMap;

use jiff::Timestamp;
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::Call;
use mcpfence_core::poison::Suspicion;
use mcpfence_core::record::{Concern, Event, FindingRecord, Remedy};

use super::policy::in_force::Selected;
use super::session::Session;
use super::shared::Shared;

/// Past this, a session's further poisoned definitions show only in `tools`.
const MAX_REPORTED: usize = 256;

impl Shared {
    pub(crate) fn record_finding(&self, info: &SessionInfo, mut found: FindingRecord) {
        found.party = info.into();
        found.client = info.caller.process;
        if let Some(client) = found.client {
            for kind in found.shown() {
                self.history.note_shown(client, info.caller.uid, kind);
            }
        }
        self.count_finding(found);
    }

    pub(crate) fn count_finding(&self, found: FindingRecord) {
        *self
            .totals
            .lock()
            .findings
            .entry(found.finding)
            .or_default() += 1;
        self.record(Event::Finding(found));
    }
}

impl Session {
    pub(crate) fn record_secrets(
        &self,
        selected: &Selected,
        call: &Call<'_>,
        secrets: &BTreeMap<String, u64>,
        remedy: Remedy,
        seq: Option<u64>,
    ) {
        if remedy.rule.is_some() {
            self.shared.record_finding(
                &self.open.info,
                FindingRecord {
                    tool: Some(selected.without_own_secrets(call.name)),
                    call: seq,
                    secrets: secrets.clone(),
                    ..remedy.record(Concern::SecretInArguments)
                },
            );
        }
    }

    /// Once in a session for each definition, however often it is listed.
    pub(crate) fn record_poison(
        &mut self,
        selected: &Selected,
        tool: &str,
        suspicions: &[Suspicion],
    ) {
        let Some(remedy) = selected.remedy_for_poison(Timestamp::now()) else {
            return;
        };
        let evidence: Vec<_> = suspicions.iter().map(ToString::to_string).collect();
        let hash = blake3::hash(format!("{tool} {evidence:?}").as_bytes());
        if self.reported.len() < MAX_REPORTED && !self.reported.contains(&hash) {
            self.reported.push(hash);
            self.shared.record_finding(
                &self.open.info,
                FindingRecord {
                    tool: Some(tool.to_owned()),
                    evidence,
                    ..remedy.record(Concern::PoisonedDefinition)
                },
            );
        }
    }
}
