//! The judge of one session.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

use jiff::Timestamp;
use mcpfence_core::identity::{Miss, ProcessId, SessionInfo};
use mcpfence_core::json::Json;
use mcpfence_core::judge::{Call, Decision, Introduction, Judge, Outcome, Refusal, Ticket};
use mcpfence_core::policy::Owners;
use mcpfence_core::record::{
    Event, OutcomeRecord, RefusalRecord, SessionEnd, SessionStart, Verdict,
};
use parking_lot::Mutex;

use super::facts::Surroundings;
use super::history::Tally;
use super::hops::Paid;
use super::in_force::Selected;
use super::pins::Pins;
use super::shown::Shown;
use super::{Shared, approvals};

const MAX_APPROVED: usize = 16;
/// Far fewer already make every relative path unknown.
const MAX_ROOTS: usize = 512;

/// What other threads may see of a session.
pub(super) struct Live {
    pub info: SessionInfo,
    pub tally: Mutex<Tally>,
    /// These two are looked up when a call may have come through a hop.
    pub client_lineage: OnceLock<Vec<ProcessId>>,
    pub server_peers: OnceLock<Vec<ProcessId>>,
}

pub(super) struct Session {
    pub shared: Arc<Shared>,
    pub live: Arc<Live>,
    pub owners: Owners,
    selected: Weak<Selected>,
    pub pins: Pins,
    shown: Shown,
    /// `${project}`, once it was looked for. The agent cannot move it afterwards.
    pub project: OnceLock<Option<String>>,
    pub surroundings: OnceLock<Surroundings>,
    /// Every folder that the client has given the server as a root.
    pub roots: Vec<String>,
    /// The unanswered calls that cost something, by record.
    pub flights: HashMap<u64, (blake3::Hash, Paid)>,
    /// The digests of the latest approved calls, which may be continued with no new approval.
    approved: Mutex<VecDeque<String>>,
    is_announced: bool,
    suspended: bool,
}

impl Session {
    /// It leaves no trace until it is announced.
    pub fn new(shared: &Arc<Shared>, info: SessionInfo) -> Self {
        let mut tally = shared.history.resume(&info.id);
        let roots = std::mem::take(&mut tally.roots);
        let shown = std::mem::take(&mut tally.shown);
        let live = Arc::new(Live {
            tally: Mutex::new(tally),
            client_lineage: OnceLock::new(),
            server_peers: OnceLock::new(),
            info,
        });
        let info = &live.info;
        Self {
            shared: Arc::clone(shared),
            owners: Owners::new(Some(&info.server), &info.caller, &info.id),
            selected: Arc::downgrade(&shared.policy.select(info)),
            live,
            pins: Pins::default(),
            shown,
            project: OnceLock::new(),
            surroundings: OnceLock::new(),
            roots,
            flights: HashMap::new(),
            approved: Mutex::default(),
            is_announced: false,
            suspended: false,
        }
    }

    /// Records the session's start, the first time that it is called.
    pub fn announce(&mut self, resumed: bool) {
        if std::mem::replace(&mut self.is_announced, true) {
            return;
        }
        let shared = &self.shared;
        let info = &self.live.info;
        shared
            .recorder
            .record_soon(Event::SessionStart(SessionStart::new(info, resumed)));
        shared.totals.lock().sessions_total += 1;
        shared
            .sessions
            .lock()
            .insert(info.id.clone(), Arc::clone(&self.live));
        // Only now, since another thread may evict any server that has no open session.
        shared.inventory.governed(info);
        shared.inherit_counts(info);
        shared.evict_servers(info.caller.uid, &info.server);
    }

    pub fn note_approved(&self, call: &Call<'_>) {
        let mut approved = self.approved.lock();
        approved.push_front(approvals::digest(&self.live.info, call));
        approved.truncate(MAX_APPROVED);
    }

    pub fn was_approved(&self, call: &Call<'_>) -> bool {
        self.approved
            .lock()
            .contains(&approvals::digest(&self.live.info, call))
    }

    /// The files that apply now, after any reload.
    fn refresh(&mut self) -> Arc<Selected> {
        let policy = &self.shared.policy;
        if let Some(selected) = self.selected.upgrade()
            && selected.generation == policy.generation()
        {
            return selected;
        }
        let selected = policy.select(&self.live.info);
        self.selected = Arc::downgrade(&selected);
        selected
    }
}

impl Judge for Session {
    fn enforcing(&mut self) -> bool {
        self.refresh().enforces()
    }

    fn may_block(&mut self) -> bool {
        let selected = self.refresh();
        selected.may_wait()
            || (self.surroundings.get().is_none() && self.prepares_replay(&selected))
    }

    fn decide(&mut self, call: &Call<'_>) -> Decision {
        let (began, now) = (Instant::now(), Timestamp::now());
        self.announce(false);
        let selected = self.refresh();
        let judged = self.judge(&selected, call, now);
        self.flights.extend(judged.flight);
        {
            let mut tally = self.live.tally.lock();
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
        let selected = self.refresh();
        !selected.enforces() || self.costs_nothing(&selected, call)
    }

    fn answered(&mut self, is_late: bool) {
        self.announce(false);
        self.shared.inventory.answered(&self.live.info);
        if is_late {
            self.shared.missed(&Miss::of_late_answer(&self.live.info));
        }
    }

    fn turned_back(&mut self, ticket: Ticket) {
        if let Some((call, paid)) = self.flights.remove(&ticket.seq) {
            self.shared.hops.remove(call, ticket.seq);
            self.shared.credits.give(call, &self.live.info, paid);
        }
    }

    fn finished(&mut self, ticket: Ticket, outcome: Outcome) {
        if let Some((call, _)) = self.flights.remove(&ticket.seq) {
            self.shared.hops.remove(call, ticket.seq);
        }
        *self
            .shared
            .totals
            .lock()
            .outcomes
            .entry(outcome)
            .or_default() += 1;
        // A call that went unrecorded has no number to refer to.
        if ticket.seq != 0 {
            self.shared
                .recorder
                .record_soon(Event::Outcome(OutcomeRecord {
                    party: (&self.live.info).into(),
                    call: ticket.seq,
                    outcome: outcome.as_str().into(),
                    duration_us: micros_since(ticket.started),
                }));
        }
    }

    fn refused(&mut self, refusal: &Refusal) {
        self.announce(false);
        *self
            .shared
            .totals
            .lock()
            .refusals
            .entry(refusal.rule)
            .or_default() += 1;
        self.shared.record(Event::Refusal(RefusalRecord {
            party: (&self.live.info).into(),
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

    fn listed(&mut self, tool: Json<'_>) -> bool {
        let Some(name) = tool.get("name").and_then(Json::as_str) else {
            return true;
        };
        self.announce(false);
        let now = Timestamp::now();
        let (changed, record) =
            self.pins
                .listed(&self.shared.inventory, &self.live.info, &name, tool);
        let selected = self.refresh();
        let shown = !selected.hides(&name, changed, now);
        if let Some(mut record) = record {
            record.pinned = changed && selected.pinning(now).next().is_some();
            self.shared.record(Event::ToolChanged(record));
            self.shared.list_reviews.send_replace(());
        }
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
        let inventory = &self.shared.inventory;
        self.shown.update(|name| {
            let changed = is_pinning && self.pins.lookup(inventory, &self.live.info, name).changed;
            !selected.hides(name, changed, now)
        })
    }

    fn introduced(&mut self, new: &Introduction) {
        let said = &mut self.live.tally.lock().said;
        if self.is_announced && new.server.is_some() && new.server != said.server {
            self.shared
                .inventory
                .seen(&self.live.info, new.server.as_deref());
        }
        said.client = new.client.clone().or(said.client.take());
        said.server = new.server.clone().or(said.server.take());
        said.protocol = new.protocol.clone().or(said.protocol.take());
    }

    fn roots_listed(&mut self, uris: Vec<String>) {
        // A server takes in new roots late, or keeps the old ones if it rejects them.
        for root in uris.iter().filter_map(|uri| path_of(uri)) {
            if self.roots.len() < MAX_ROOTS && !self.roots.contains(&root) {
                self.roots.push(root);
            }
        }
        self.surroundings.take();
    }

    fn suspend(mut self: Box<Self>) {
        self.suspended = true;
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (shared, info) = (&self.shared, &self.live.info);
        let mut sessions = shared.sessions.lock();
        // The session may have been resumed under its id before this judge was let go.
        if sessions
            .get(&info.id)
            .is_some_and(|live| Arc::ptr_eq(live, &self.live))
        {
            sessions.remove(&info.id);
        }
        drop(sessions);
        for (seq, (call, _)) in self.flights.drain() {
            shared.hops.remove(call, seq);
        }
        let mut tally = self.live.tally.lock().clone();
        if self.suspended {
            tally.roots = std::mem::take(&mut self.roots);
            tally.shown = std::mem::take(&mut self.shown);
            return shared.history.suspend(&info.id, tally);
        }
        if !self.is_announced {
            return;
        }
        shared.counters.end_session(&self.owners);
        shared.inventory.seen(info, None);
        shared.recorder.record_soon(Event::SessionEnd(SessionEnd {
            party: info.into(),
            calls: tally.calls,
            denied: tally.denied,
            duration_us: micros_since(info.started),
            client_name: tally.said.client,
            server_name: tally.said.server,
            protocol: tally.said.protocol,
        }));
    }
}

fn path_of(uri: &str) -> Option<String> {
    let rest = uri.strip_prefix("file://").unwrap_or(uri);
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    let path = percent_encoding::percent_decode_str(path)
        .decode_utf8()
        .ok()?;
    Some(path.into_owned()).filter(|path| path.starts_with('/'))
}

fn micros_since(time: Timestamp) -> u64 {
    Timestamp::now()
        .duration_since(time)
        .as_micros()
        .try_into()
        .unwrap_or(0)
}
