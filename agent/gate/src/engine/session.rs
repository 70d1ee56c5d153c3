//! The state of one session, from its start to its end.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};

use jiff::Timestamp;
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::judge::{Call, CallKind, HttpAccess};
use mcpfence_core::policy::Owners;
use mcpfence_core::record::{Event, Party, SessionEnd, SessionStart};
use mcpfence_link::effects;
use parking_lot::Mutex;

use super::approvals::approver::Approver;
use super::approvals::digest;
use super::approvals::requests::ApprovalRequest;
use super::host::facts::Places;
use super::limits::hops::Paid;
use super::open_session::OpenSession;
use super::policy::in_force::Selected;
use super::shared::Shared;
use super::tools::pins::Pins;
use super::tools::shown::ShownTools;
use super::tools::traits::Traits;

const MAX_APPROVED: usize = 16;

/// An allowed call that was charged or approved.
pub(crate) struct PaidCall {
    /// Of its content.
    pub hash: blake3::Hash,
    pub paid: Paid,
    /// Kept to be given back, if a later resource of the same subscription is stopped.
    pub resource_approval: Option<Arc<ApprovalRequest>>,
}

pub(crate) struct Session {
    pub shared: Arc<Shared>,
    pub open: Arc<OpenSession>,
    pub party: Arc<Party>,
    pub owners: Owners,
    selected: Weak<Selected>,
    pub pins: Pins,
    pub shown: ShownTools,
    pub places: Places,
    /// The unanswered calls that cost something, by record.
    pub paid_calls: HashMap<u64, PaidCall>,
    /// The digests of the latest approved calls, which may be continued with no new approval, each
    /// with who approved it.
    approved: Mutex<VecDeque<(String, Approver)>>,
    /// The poisoned definitions that have a record.
    pub reported: Vec<blake3::Hash>,
    /// What the inventory has been told that the server asks for, and of its authentication.
    pub asked: Vec<CallKind>,
    pub access: Option<HttpAccess>,
    pub is_recorded: bool,
    /// It is `doctor`'s trial, whose server is left out of the inventory.
    is_doctor_s: bool,
    pub is_suspended: bool,
}

impl Session {
    /// It leaves no trace until [`Self::record_start`].
    pub(crate) fn new(shared: &Arc<Shared>, info: SessionInfo) -> Self {
        let mut tally = shared.history.resume(&info.id);
        let roots = std::mem::take(&mut tally.roots);
        let shown = std::mem::take(&mut tally.shown);
        let code = shared.examinations.cell_for(&info);
        if let Some(known) = tally.code.take() {
            // Another session of the same process may have brought it already.
            let _ = code.set(*known);
        }
        let open = Arc::new(OpenSession {
            code,
            followed: shared.followed.of(&info),
            tally: Mutex::new(tally),
            client_lineage: OnceLock::new(),
            server_peers: OnceLock::new(),
            info,
        });
        let info = &open.info;
        Self {
            shared: Arc::clone(shared),
            party: Arc::new(info.into()),
            owners: Owners::new(Some(&info.server), &info.caller, &info.id),
            selected: Arc::downgrade(&shared.policy.select(&open)),
            is_doctor_s: shared.policy.current().is_doctor_s(info),
            open,
            pins: Pins::default(),
            shown,
            places: Places::new(roots),
            paid_calls: HashMap::new(),
            approved: Mutex::default(),
            reported: Vec::new(),
            asked: Vec::new(),
            access: None,
            is_recorded: false,
            is_suspended: false,
        }
    }

    /// Does nothing after the first time.
    pub(crate) fn record_start(&mut self, resumed: bool) {
        if std::mem::replace(&mut self.is_recorded, true) {
            return;
        }
        let selected = self.refresh();
        let shared = &self.shared;
        let info = &self.open.info;
        let start = SessionStart::new(info, resumed);
        shared.recorder.record_soon(Event::SessionStart(start));
        shared.totals.lock().sessions_total += 1;
        let open = Arc::clone(&self.open);
        shared.sessions.lock().insert(info.id.clone(), open);
        if self.is_doctor_s {
            return;
        }
        // Only now, since another thread may evict any server that has no open session.
        shared.inventory.governed(info);
        if let Some(former_name) = &info.former_name {
            let taken_at = shared.inventory.named_since(info.caller.uid, former_name);
            shared.counters.inherit(info, former_name, taken_at);
        }
        shared.evict_servers(info.caller.uid, &info.server);
        let is_needed = selected.reads_code() || selected.pin_rule(info.started).is_some();
        shared.note_code_soon(&self.open, is_needed);
        if let Some(followed) = &self.open.followed {
            followed.calls.lock().files = Some(selected);
        }
        self.follow();
    }

    /// If this fails, a `confine` tries again and says why.
    fn follow(&self) {
        // Whoever has the turn follows it first of all.
        if let Some(followed) = &self.open.followed
            && let Some(_turn) = followed.turn.try_lock()
            && followed.confinement.lock().in_force.is_none()
        {
            let in_force = self.shared.ask_to_follow(followed.process);
            followed.confinement.lock().in_force = in_force.ok();
        }
    }

    /// The files that apply, once all that decides that is known.
    pub(crate) fn refresh_waiting(&mut self) -> Arc<Selected> {
        let selected = self.refresh();
        if !selected.awaits_code() {
            return selected;
        }
        self.shared.code_of(&self.open);
        self.refresh()
    }

    pub(crate) fn update_traits(&self, change: impl FnOnce(&mut Traits)) {
        if self.is_recorded && !self.is_doctor_s {
            self.shared.inventory.update_traits(&self.open.info, change);
        }
    }

    pub(crate) fn note_approved(&self, call: &Call<'_>, by: &Approver) {
        let mut approved = self.approved.lock();
        approved.push_front((digest::for_instance(&self.open.info, call), by.clone()));
        approved.truncate(MAX_APPROVED);
    }

    /// By someone whom these groups allow: a reload may have changed them since.
    pub(crate) fn was_approved(&self, call: &Call<'_>, groups: &[Vec<String>]) -> bool {
        let info = &self.open.info;
        let digest = digest::for_instance(info, call);
        let approved = self.approved.lock();
        approved
            .iter()
            .any(|(it, by)| *it == digest && by.may_approve(info.caller.uid, groups))
    }

    /// Gives back the approval of a resource whose subscription was not forwarded.
    pub(crate) fn return_resource_approval(&mut self, seq: u64) {
        if let Some(call) = self.paid_calls.get_mut(&seq)
            && let Some(request) = call.resource_approval.take()
        {
            self.approved.lock().retain(|(it, _)| *it != request.digest);
            self.shared.return_approval(request);
        }
    }

    /// The files that apply now, after any reload.
    pub(crate) fn refresh(&mut self) -> Arc<Selected> {
        let policy = &self.shared.policy;
        if let Some(selected) = self.selected.upgrade()
            && selected.generation == policy.generation()
            && selected.code().is_some() == self.open.code.get().is_some()
        {
            return selected;
        }
        let selected = policy.select(&self.open);
        self.selected = Arc::downgrade(&selected);
        selected
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let shared = &self.shared;
        let info = &self.open.info;
        let mut sessions = shared.sessions.lock();
        // The session may have been resumed under its id before this judge was let go.
        let listed = sessions.get(&info.id);
        if listed.is_some_and(|open| Arc::ptr_eq(open, &self.open)) {
            sessions.remove(&info.id);
        }
        drop(sessions);
        for (seq, call) in self.paid_calls.drain() {
            shared.hops.remove(call.hash, seq);
        }
        if let Some(followed) = &self.open.followed
            && self.is_recorded
            && shared.records_effects()
        {
            let mut calls = followed.calls.lock();
            calls.end_session(&self.party, effects::now());
            if !std::mem::replace(&mut calls.is_busy, true) {
                shared.followed.mark_busy(followed);
            }
        }
        let mut tally = self.open.tally.lock().clone();
        if self.is_suspended {
            tally.roots = std::mem::take(&mut self.places.roots);
            tally.shown = std::mem::take(&mut self.shown);
            tally.code = self.open.code.get().cloned().map(Box::new);
            return shared.history.suspend(&info.id, tally);
        }
        if !self.is_recorded {
            return;
        }
        shared.counters.end_session(&self.owners);
        if !self.is_doctor_s {
            shared.inventory.seen(info, None);
        }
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

pub(super) fn micros_since(time: Timestamp) -> u64 {
    let micros = Timestamp::now().duration_since(time).as_micros();
    micros.try_into().unwrap_or(0)
}
