//! One call, from the rules to the audit line.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::judge::{Call, CallKind, Decision, Ticket};
use mcpfence_core::policy::{Arguments, Evaluation, Request, Settlement, settle};
use mcpfence_core::record::{CallRecord, Event, KeepValues, Observed, Verdict};

use super::host::facts::HostFacts;
use super::ledger::CallLedger;
use super::policy::in_force::Selected;
use super::session::{PaidCall, Session};
use super::tools::pins::{self, KnownTool};

const UNRECORDED: &str = "Denied by mcpfence: its audit trail cannot be written, and no call may go unrecorded. Tell the user, and retry later.";

pub(crate) struct Judged {
    pub decision: Decision,
    pub verdict: Verdict,
    /// It is forwarded, and a file in observe mode would have stopped it.
    pub would_stop: bool,
    pub paid_call: Option<PaidCall>,
}

impl Judged {
    fn stopped(verdict: Verdict, text: String) -> Self {
        Self {
            decision: Decision::Deny { text },
            verdict,
            would_stop: false,
            paid_call: None,
        }
    }
}

/// What the rules may ask about a call, beside its arguments.
struct CallContext {
    id: String,
    known: Option<KnownTool>,
    called: Option<Arc<BTreeSet<String>>>,
    secrets: Option<Arc<BTreeSet<String>>>,
    unconfined: Option<String>,
}

impl CallContext {
    fn request<'a>(&'a self, call: &Call<'a>, now: Timestamp) -> Request<'a> {
        Request {
            kind: call.kind,
            name: call.name,
            id: Some(&self.id),
            class: self.known.map(|known| known.class),
            args: Arguments::Whole(call.args),
            called: self.called.as_deref(),
            secrets: self.secrets.as_deref(),
            changed: self.known.is_some_and(|known| known.changed),
            poisoned: self.known.is_some_and(|known| known.poisoned),
            unconfined: self.unconfined.as_deref(),
            now,
        }
    }
}

impl Session {
    /// Whether no enforced file would stop, count or ask about the call.
    pub(crate) fn costs_nothing(&self, selected: &Selected, call: &Call<'_>) -> bool {
        let context = self.context(selected, call);
        let request = context.request(call, Timestamp::now());
        let evaluation = selected.evaluate(
            request,
            &mut HostFacts::new(&self.shared, &self.open, &self.places),
        );
        let mut enforced = evaluation.rulings.iter().filter(|it| it.file.enforced());
        enforced.all(|ruling| ruling.stop().is_none() && ruling.charges.is_empty())
    }

    pub(crate) fn judge(
        &self,
        selected: &Arc<Selected>,
        call: &Call<'_>,
        now: Timestamp,
    ) -> Judged {
        let shared = &self.shared;
        let info = &self.open.info;
        let mut context = self.context(selected, call);
        if !call.kind.is_server_request() {
            context.unconfined = self.confine(selected, None);
        }
        let request = context.request(call, now);
        let mut facts = HostFacts::new(&self.shared, &self.open, &self.places);
        let mut evaluation = selected.evaluate(request, &mut facts);
        if self.prepares_replay(selected) {
            facts.note_surroundings();
        }
        let mut record = self.record(selected, call, &evaluation, facts);
        record.class = request.class.map(|class| class.as_str().into());

        let mut ledger = CallLedger::new(self, selected, call);
        ledger.claim_earlier_payment(&evaluation.rulings, &mut record);
        let settlement = settle(&mut evaluation.rulings, call.continuation, &mut ledger);
        ledger.record_approval(&mut record);
        record_verdicts(&settlement, &mut record);
        if let Some(objection) = settlement.enforced {
            ledger.undo();
            shared.record(Event::Call(record));
            self.record_secrets(selected, call, &evaluation.secrets, evaluation.remedy, None);
            return Judged::stopped(objection.verdict, objection.finding.message());
        }
        let recorded = shared.recorder.record(Event::Call(record));
        if let Err(error) = &recorded
            && error.denies(selected.enforces())
        {
            ledger.undo();
            return Judged::stopped(Verdict::Deny, UNRECORDED.into());
        }

        ledger.remember_approvers();
        if let Some(client) = info.caller.process
            && call.kind == CallKind::Tool
        {
            shared
                .history
                .note_call(client, info.caller.uid, &context.id);
        }
        if context.known.is_some_and(|known| known.is_new) {
            pins::note_unlisted(&shared.inventory, info, call.name);
        }
        let seq = recorded.ok();
        if let Some(seq) = seq {
            self.watch_call(selected, call, request.class, seq);
        }
        self.record_secrets(selected, call, &evaluation.secrets, evaluation.remedy, seq);
        Judged {
            decision: Decision::Forward(Ticket {
                seq: seq.unwrap_or(0),
                started: now,
            }),
            verdict: Verdict::Allow,
            would_stop: !settlement.observed.is_empty(),
            paid_call: seq.and_then(|seq| ledger.remember_charges_for_next_hop(seq)),
        }
    }

    /// Whether records keep more than rules read, so that a first policy can be tried on them.
    pub(crate) fn prepares_replay(&self, selected: &Selected) -> bool {
        let keeps = self.shared.recorder.keeps();
        matches!(keeps, KeepValues::Auto | KeepValues::All) && !selected.enforces()
    }

    fn context(&self, selected: &Selected, call: &Call<'_>) -> CallContext {
        let info = &self.open.info;
        let mut known = None;
        if call.kind == CallKind::Tool {
            self.shared.read_tools_of(info.caller.uid);
            known = Some(self.pins.lookup(&self.shared.inventory, info, call.name));
        }
        let client = info.caller.process.filter(|_| selected.reads_history());
        CallContext {
            id: [info.server.as_str(), "/", call.name].concat(),
            known,
            called: client.and_then(|client| self.shared.history.called_by(client)),
            secrets: client.map(|client| self.shared.history.shown_to(client)),
            unconfined: None,
        }
    }

    /// The call's record, before its verdict is known.
    fn record(
        &self,
        selected: &Selected,
        call: &Call<'_>,
        evaluation: &Evaluation<'_>,
        facts: HostFacts<'_>,
    ) -> CallRecord {
        let recorder = &self.shared.recorder;
        let mut record = CallRecord::new(&self.open.info, call.method, call.name);
        record.policy.clone_from(&selected.hash);
        record.bundle = selected.bundle_serial;
        if selected.reads_code() || self.prepares_replay(selected) {
            record.code = selected.code().cloned();
        }
        record.continuation = call.continuation;
        record.client_name = self.open.tally.lock().said.client.clone();
        record.home = facts.home;
        record.project = facts.project;
        if !call.id.is_empty() {
            record.keep_id(call.id);
        }
        let Some(args) = call.args else {
            return record;
        };
        record.name_args(args.entries().map(|(name, _)| name));
        let mut canonical = Vec::with_capacity(args.raw().len());
        args.canonical(&mut canonical);
        record.digest = Some(recorder.digest(&canonical));
        // Masking does not know a policy's own patterns.
        if !evaluation.secrets.is_empty() {
            for name in record.arg_names.iter_mut().chain([&mut record.tool]) {
                *name = selected.without_own_secrets(name);
            }
            return record;
        }
        if recorder.keeps() != KeepValues::None {
            record.resolved = facts.resolved;
            record.mounts = facts.mounts;
            let tops = facts.tops_on_host.into_iter();
            record.resolved_on_host = tops.filter_map(|(top, real)| Some((top, real?))).collect();
            for (path, json) in &evaluation.values {
                record.keep_value(path, json);
            }
            if evaluation.read_strings || self.prepares_replay(selected) {
                record.keep_short_values(args);
            }
        }
        if recorder.keeps() == KeepValues::All {
            record.keep_args(args.raw());
        }
        if let Some(origins) = facts.origins.flatten() {
            record.keep_origins(origins);
        }
        record
    }
}

fn record_verdicts(settlement: &Settlement<'_>, record: &mut CallRecord) {
    if let Some(objection) = &settlement.enforced {
        record.verdict = objection.verdict;
        record.rule = Some(objection.finding.rule.as_str().into());
        record.reason = Some(objection.finding.reason.to_string());
    }
    for objection in &settlement.observed {
        record.observed.push(Observed {
            verdict: objection.verdict,
            rule: objection.finding.rule.as_str().into(),
            reason: Some(objection.finding.reason.to_string()),
        });
    }
}
