//! Answers what the relays ask and report.

use std::time::Instant;

use jiff::Timestamp;
use mcpfence_core::identity::{Miss, ProcessId, ServerName, SessionInfo};
use mcpfence_core::json::Json;
use mcpfence_core::judge::{
    Call, CallKind, Decision, Exposure, HttpAccess, Introduction, Judge, Judges, Outcome, Refusal,
    Screening, Ticket,
};
use mcpfence_core::poison::INSTRUCTIONS;
use mcpfence_core::record::{
    Event, FindingRecord, MissRecord, OutcomeRecord, RefusalRecord, Verdict,
};
use mcpfence_core::risk::BlanketHints;
use mcpfence_link::effects;
use mcpfence_link::message::Ask;

use super::policy::in_force::Selected;
use super::session::{Session, micros_since};
use super::shared::{Engine, Shared};
use super::tools::traits::HttpTraits;
use crate::monitor::key_of;

impl Judges for Engine {
    fn open(&self, info: SessionInfo) -> Box<dyn Judge> {
        let mut session = Session::new(&self.0, info);
        session.record_start(false);
        Box::new(session)
    }

    fn resume(&self, info: SessionInfo) -> Box<dyn Judge> {
        let mut session = Session::new(&self.0, info);
        session.record_start(true);
        Box::new(session)
    }

    fn open_on_trial(&self, info: SessionInfo) -> Box<dyn Judge> {
        Box::new(Session::new(&self.0, info))
    }

    fn knows_server(
        &self,
        names: &[ServerName],
        command: &str,
        uid: Option<u32>,
        process: Option<ProcessId>,
    ) -> bool {
        self.0.policy.current().names_server(names, process)
            || names
                .iter()
                .any(|name| self.0.inventory.has_answered(uid, name, command))
    }

    fn answered(&self, info: &SessionInfo) {
        self.0.inventory.answered(info);
        self.0.evict_servers(info.caller.uid, &info.server);
    }

    fn listener_governed(&self, info: &SessionInfo, port: u16) {
        self.0.inventory.forget_misses_on_port(info, port);
    }

    fn missed(&self, miss: Miss) {
        self.0.missed(&miss);
    }
}

impl Judge for Session {
    fn enforcing(&mut self) -> bool {
        self.refresh().enforces()
    }

    fn may_block(&mut self) -> bool {
        let selected = self.refresh();
        selected.may_wait() || self.has_slow_work(&selected)
    }

    fn waits_only_for_paths(&mut self) -> bool {
        let selected = self.refresh();
        !selected.uses_fleet() && !self.has_slow_work(&selected)
    }

    fn prepare(&mut self) {
        self.refresh_waiting();
    }

    fn decide(&mut self, call: &Call<'_>) -> Decision {
        let began = Instant::now();
        self.record_start(false);
        let selected = self.refresh_waiting();
        let now = Timestamp::now();
        let judged = self.judge(&selected, call, now);
        if let Some(call) = judged.paid_call {
            self.paid_calls.insert(call.paid.seq, call);
        }
        {
            let mut tally = self.open.tally.lock();
            tally.calls += 1;
            tally.denied += u64::from(judged.verdict != Verdict::Allow);
            tally.last_call = Some(now);
        }
        let mut totals = self.shared.totals.lock();
        *totals.calls.entry(judged.verdict).or_default() += 1;
        totals.would_stop += u64::from(judged.would_stop);
        totals.latency.observe(began.elapsed());
        judged.decision
    }

    fn is_free(&mut self, call: &Call<'_>) -> bool {
        let selected = self.refresh_waiting();
        let is_confined = selected
            .confines(Timestamp::now)
            .iter()
            .any(|it| it.enforced);
        !selected.enforces() || !is_confined && self.costs_nothing(&selected, call)
    }

    fn answered(&mut self, is_late: bool) {
        self.record_start(false);
        self.shared.inventory.answered(&self.open.info);
        if is_late {
            self.shared.missed(&Miss::of_late_answer(&self.open.info));
        }
    }

    fn turned_back(&mut self, ticket: Ticket) {
        if let Some(call) = self.paid_calls.remove(&ticket.seq) {
            self.shared.hops.remove(call.hash, ticket.seq);
            self.shared
                .credits
                .give(call.hash, &self.open.info, call.paid);
        }
    }

    fn not_forwarded(&mut self, ticket: Ticket) {
        self.return_resource_approval(ticket.seq);
    }

    fn finished(&mut self, ticket: Ticket, outcome: Outcome) {
        let shared = &self.shared;
        if let Some(call) = self.paid_calls.remove(&ticket.seq) {
            shared.hops.remove(call.hash, ticket.seq);
        }
        *shared.totals.lock().outcomes.entry(outcome).or_default() += 1;
        // A call that went unrecorded has no number to refer to.
        if ticket.seq != 0 {
            shared.recorder.record_soon(Event::Outcome(OutcomeRecord {
                party: (&self.open.info).into(),
                call: ticket.seq,
                outcome: outcome.as_str().into(),
                duration_us: micros_since(ticket.started),
            }));
            if let Some(followed) = &self.open.followed {
                followed.calls.lock().end(ticket.seq, effects::now());
            }
        }
    }

    fn refused(&mut self, refusal: &Refusal) {
        self.record_start(false);
        let totals = &self.shared.totals;
        *totals.lock().refusals.entry(refusal.rule).or_default() += 1;
        self.shared.record(Event::Refusal(RefusalRecord {
            party: (&self.open.info).into(),
            verdict: if refusal.enforced {
                Verdict::Deny
            } else {
                Verdict::Allow
            },
            rule: refusal.rule.as_str().into(),
            reason: refusal.detail.clone(),
        }));
    }

    fn wants_lists_whole(&mut self) -> bool {
        self.refresh().may_hide()
    }

    fn list_begins(&mut self, blanket: BlanketHints) {
        self.pins.blanket = blanket;
        // This list may differ from that one.
        if self
            .shared
            .unread_tools
            .may_have_any_of_server(&self.open.info)
        {
            self.shared.read_tools_of(self.open.info.caller.uid);
        }
    }

    fn listed(&mut self, tool: Json<'_>) -> bool {
        let Some(name) = tool.get("name").and_then(Json::as_str) else {
            return true;
        };
        self.record_start(false);
        let shown = self.take_in_listed(&name, tool);
        self.shown.note(&name, shown);
        shown
    }

    fn set_list_changed_capability(&mut self, has_it: bool) {
        self.shown.list_changed_capability = has_it;
    }

    fn has_list_changed_capability(&mut self) -> bool {
        self.shown.list_changed_capability
    }

    fn shown_tools_changed(&mut self) -> bool {
        let now = Timestamp::now();
        let selected = self.refresh();
        let is_pinning = selected.pinning(now).next().is_some();
        let hides_poisoned = selected.hides_poisoned(now);
        let inventory = &self.shared.inventory;
        self.shown.update(|name| {
            if !is_pinning && !hides_poisoned {
                return !selected.hides(name, false, now);
            }
            let known = self.pins.lookup(inventory, &self.open.info, name);
            !(selected.hides(name, known.changed, now) || known.poisoned && hides_poisoned)
        })
    }

    fn screening(&mut self) -> Screening {
        self.refresh().screening()
    }

    fn find_secrets(&mut self, text: &[u8], tool: Option<&str>) -> Vec<Exposure> {
        let selected = self.refresh();
        if !selected.screening().secrets {
            return Vec::new();
        }
        selected.exposures(text, tool, Timestamp::now)
    }

    fn found(&mut self, finding: FindingRecord) {
        self.record_start(false);
        self.shared.record_finding(&self.open.info, finding);
    }

    fn instructed(&mut self, instructions: Json<'_>) -> bool {
        let now = Timestamp::now();
        let selected = self.refresh();
        if selected.remedy_for_poison(now).is_none() {
            return true;
        }
        self.record_start(false);
        let suspicions = self
            .pins
            .instructed(&self.shared, &self.open.info, instructions);
        if suspicions.is_empty() {
            return true;
        }
        self.record_poison(&selected, INSTRUCTIONS, &suspicions);
        !selected.hides_poisoned(now)
    }

    fn introduced(&mut self, new: &Introduction) {
        if new.offers.is_some() {
            self.update_traits(|traits| traits.offers = new.offers);
        }
        let said = &mut self.open.tally.lock().said;
        if self.is_recorded && new.server.is_some() && new.server != said.server {
            self.shared
                .inventory
                .seen(&self.open.info, new.server.as_deref());
        }
        said.client = new.client.clone().or(said.client.take());
        said.server = new.server.clone().or(said.server.take());
        said.protocol = new.protocol.clone().or(said.protocol.take());
    }

    fn asked(&mut self, kind: CallKind) {
        if self.is_recorded && !self.asked.contains(&kind) {
            self.asked.push(kind);
            self.update_traits(|traits| _ = traits.asks.insert(kind));
        }
    }

    fn saw_access(&mut self, access: HttpAccess) {
        if self.access.replace(access) != Some(access) {
            let seen = HttpTraits {
                process: self.open.info.server_process,
                auth: access.auth,
                beyond_loopback: access.beyond_loopback,
            };
            self.update_traits(|traits| traits.note_http(seen, access.was_refused));
        }
    }

    fn roots_listed(&mut self, uris: Vec<String>) {
        self.places.add_roots(&uris);
    }

    fn suspend(mut self: Box<Self>) {
        self.is_suspended = true;
    }
}

impl Session {
    /// What is done once for a session, before its next call can be judged.
    fn has_slow_work(&self, selected: &Selected) -> bool {
        selected.awaits_code()
            || self
                .shared
                .unread_tools
                .has_any_of(self.open.info.caller.uid)
            || !self.is_confinement_settled(selected)
            || (!self.places.has_surroundings() && self.prepares_replay(selected))
    }
}

impl Shared {
    fn missed(&self, miss: &Miss) {
        *self.totals.lock().misses.entry(miss.reason).or_default() += 1;
        if let Some(server) = &miss.server {
            self.inventory.missed(server, miss);
            self.evict_servers(miss.caller.uid, server);
        }
        let mut record = MissRecord::from(miss);
        if let (None, Some(server)) = (&record.cgroup, miss.server_process) {
            record.cgroup = self.monitor.ask(&Ask::Cgroup(key_of(server)));
        }
        self.record(Event::Miss(record));
    }
}
