//! Fetches effects from the monitor and writes their records, on a thread of its own.

use std::sync::{Arc, Weak};
use std::time::Duration;

use mcpfence_core::judge::{Call, CallKind};
use mcpfence_core::record::{Concern, EffectRecord, Event, FindingRecord, mask};
use mcpfence_core::risk::Class;
use mcpfence_link::effects::{EffectBatch, now};
use mcpfence_link::message::Ask;

use super::calls::{Claim, WatchedCall};
use super::weigh::weigh;
use crate::engine::followed::Followed;
use crate::engine::policy::in_force::Selected;
use crate::engine::session::Session;
use crate::engine::shared::{Engine, Shared};
use crate::monitor::id_of;

/// While a call is open. The kernel's buffer holds some ten thousand effects.
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// What a server does between calls has a record this often at most.
const BETWEEN_CALLS: Duration = Duration::from_mins(1);
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
const MAX_REPORTED: usize = 64;

pub(crate) fn run(shared: &Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        if shared.followed.is_busy_within(IDLE_TICK) {
            std::thread::sleep(BUSY_TICK);
        }
        if *shared.is_closed.lock() {
            return;
        }
        shared.collect_effects();
    }
}

impl Engine {
    /// Writes the records of the calls that have ended, for a reader of the trail.
    pub fn settle_effects(&self) {
        self.0.collect_effects();
    }
}

impl Session {
    /// Call this before the call is forwarded.
    pub(crate) fn watch_call(
        &self,
        selected: &Arc<Selected>,
        call: &Call<'_>,
        class: Option<Class>,
        seq: u64,
    ) {
        // A subscription stays open for long, and would make every other call's effects uncertain.
        let is_work = matches!(call.kind, CallKind::Tool | CallKind::Prompt)
            || call.method == "resources/read";
        let Some(followed) = self
            .open
            .followed
            .as_ref()
            .filter(|_| is_work && self.shared.records_effects())
        else {
            return;
        };
        let arguments = call.args.map_or("", |args| args.raw());
        let watched = WatchedCall {
            seq,
            party: Arc::clone(&self.party),
            files: selected.clone(),
            tool: mask::bounded(call.name, mask::MAX_TEXT_BYTES).into_owned(),
            claim: match class {
                Some(Class::Read) if arguments.len() > MAX_ARGUMENT_BYTES => Claim::Reads(None),
                Some(Class::Read) => Claim::Reads(Some(arguments.into())),
                _ => Claim::Other,
            },
            began: now(),
            ended: None,
            gathered: Default::default(),
            overreaches: Vec::new(),
        };
        let mut calls = followed.calls.lock();
        calls.begin(watched);
        if !std::mem::replace(&mut calls.is_busy, true) {
            self.shared.followed.mark_busy(followed);
        }
    }
}

impl Shared {
    pub(crate) fn collect_effects(&self) {
        if !self.records_effects() || self.followed.is_empty() {
            return;
        }
        let _one_at_a_time = self.followed.collecting.lock();
        // With no answer, the calls that have ended must still be let go.
        let batch = self
            .monitor
            .try_ask(&Ask::Effects)
            .unwrap_or_else(|_| EffectBatch {
                until: now(),
                ..EffectBatch::default()
            });
        let mut effects = batch.effects.into_iter().peekable();
        while let Some(server) = effects.peek().map(|it| it.server) {
            let followed = self.followed.get(id_of(server));
            let confinement = followed.as_ref().map(|it| it.confinement.lock().clone());
            while let Some(effect) = effects.next_if(|it| it.server == server) {
                let time = effect.time;
                if let Some((followed, confinement)) = followed.as_ref().zip(confinement.as_ref())
                    && let Some(weighed) = weigh(effect, confinement)
                {
                    followed.calls.lock().charge(time, &weighed);
                }
            }
        }
        for (server, count) in batch.lost {
            if let Some(followed) = self.followed.get(id_of(server)) {
                followed.calls.lock().charge_lost(count);
            }
        }
        for followed in self.followed.take_busy() {
            self.record_ended_calls(&followed, batch.until);
        }
    }

    fn record_ended_calls(&self, followed: &Arc<Followed>, until: Duration) {
        let mut calls = followed.calls.lock();
        let ended = calls.take_ended(until);
        let has_lost_session = std::mem::take(&mut calls.has_lost_session);
        calls.is_busy = !calls.is_idle();
        if calls.is_busy {
            self.followed.mark_busy(followed);
        }
        drop(calls);
        for mut call in ended {
            if let Some(record) = call.take_record() {
                self.recorder.record_soon(Event::Effect(record));
                self.record_overreach(followed, call);
            }
        }
        if has_lost_session {
            self.record_between_calls(followed, Duration::ZERO);
        }
    }

    fn record_overreach(&self, followed: &Followed, call: WatchedCall) {
        let mut calls = followed.calls.lock();
        let Some(first) = call.overreaches.first() else {
            return;
        };
        if calls.reported.len() >= MAX_REPORTED || calls.reported.contains(&call.tool) {
            return;
        }
        calls.reported.push(call.tool.clone());
        drop(calls);
        self.inventory
            .overreached(&call.party, &call.tool, &crate::code::shown(first));
        self.count_finding(FindingRecord {
            party: (*call.party).clone(),
            tool: Some(call.tool),
            finding: Concern::MoreThanRead,
            call: Some(call.seq),
            evidence: call.overreaches,
            ..FindingRecord::default()
        });
    }

    fn record_between_calls(&self, followed: &Followed, age: Duration) {
        let record = followed.calls.lock().take_between_calls(age);
        if let Some(record) = record {
            self.recorder.record_soon(Event::Effect(EffectRecord {
                party: followed.party.clone(),
                ..record
            }));
        }
    }

    pub(crate) fn sweep_followed(&self) {
        for followed in self.followed.sweep() {
            self.record_between_calls(&followed, Duration::ZERO);
        }
        for followed in self.followed.all() {
            self.record_between_calls(&followed, BETWEEN_CALLS);
        }
    }

    /// At a stop, once the sessions have been let go.
    pub(crate) fn record_last_effects(&self) {
        self.collect_effects();
        for followed in self.followed.all() {
            self.record_between_calls(&followed, Duration::ZERO);
        }
    }
}
