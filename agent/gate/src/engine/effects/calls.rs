//! The calls of one server process whose effects are not recorded yet.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::policy::Selection;
use mcpfence_core::record::{EffectRecord, Party};

use super::gathered::Gathered;
use super::weigh::Weighed;

/// With more open, the oldest is recorded as it stands.
const MAX_CALLS: usize = 4096;
/// An effect is charged to this many of the calls that were open.
const MAX_CHARGED: usize = 16;
const MAX_OVERREACHES: usize = 4;

/// For the patterns of secrets that only a policy knows.
pub(crate) type Files = Arc<dyn std::ops::Deref<Target = Selection> + Send + Sync>;

pub(crate) struct WatchedCall {
    pub seq: u64,
    /// Shared by a session's calls.
    pub party: Arc<Party>,
    pub files: Files,
    pub tool: String,
    pub claim: Claim,
    pub began: Duration,
    pub ended: Option<Duration>,
    pub gathered: Gathered,
    pub overreaches: Vec<String>,
}

/// What a call says that it does.
pub(crate) enum Claim {
    /// With its arguments, unless they are too long to keep.
    Reads(Option<Box<str>>),
    Other,
}

impl WatchedCall {
    fn was_open_at(&self, time: Duration) -> bool {
        self.began <= time && self.ended.is_none_or(|ended| time <= ended)
    }

    fn is_overreach(&self, effect: &Weighed) -> bool {
        matches!(&self.claim, Claim::Reads(arguments) if effect.is_more_than_a_read(arguments.as_deref()))
    }

    /// `None` if nothing happened.
    pub(super) fn take_record(&mut self) -> Option<EffectRecord> {
        if self.gathered.is_empty() {
            return None;
        }
        let mut record = EffectRecord {
            party: Party::clone(&self.party),
            tool: Some(self.tool.clone()),
            call: Some(self.seq),
            ..std::mem::take(&mut self.gathered).into_record()
        };
        for text in record
            .texts()
            .chain(&mut self.overreaches)
            .chain([&mut self.tool])
        {
            *text = self.files.without_own_secrets(text);
        }
        Some(record)
    }
}

#[derive(Default)]
pub(crate) struct OpenCalls {
    calls: VecDeque<WatchedCall>,
    between_calls: Gathered,
    /// Those of its latest session or call.
    pub files: Option<Files>,
    /// When the first of those happened.
    between_since: Option<Instant>,
    /// It is on the list of busy servers.
    pub is_busy: bool,
    /// A session has ended, so what happened between calls is due.
    pub has_lost_session: bool,
    /// The tools whose overreach has a record.
    pub reported: Vec<String>,
}

impl OpenCalls {
    pub(crate) fn begin(&mut self, call: WatchedCall) {
        if let Some(excess) = self.calls.len().checked_sub(MAX_CALLS) {
            self.calls[excess].ended.get_or_insert(call.began);
        }
        self.files = Some(Arc::clone(&call.files));
        self.calls.push_back(call);
    }

    pub(crate) fn end(&mut self, seq: u64, now: Duration) {
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.seq == seq) {
            call.ended.get_or_insert(now);
        }
    }

    pub(crate) fn end_session(&mut self, party: &Arc<Party>, now: Duration) {
        for call in self
            .calls
            .iter_mut()
            .filter(|it| Arc::ptr_eq(&it.party, party))
        {
            call.ended.get_or_insert(now);
        }
        self.has_lost_session = true;
    }

    pub(super) fn charge(&mut self, time: Duration, effect: &Weighed) {
        let mut open = Vec::from_iter(self.calls.iter_mut().filter(|it| it.was_open_at(time)));
        // One user's record must not show what another's call did.
        if open.is_empty() || open.iter().any(|it| it.party.uid != open[0].party.uid) {
            self.between_calls.is_uncertain |= !open.is_empty();
            self.between_since.get_or_insert_with(Instant::now);
            return self.between_calls.add(effect);
        }
        let is_uncertain = open.len() > 1;
        let is_overreach = open.iter().all(|call| call.is_overreach(effect));
        for call in open.iter_mut().take(MAX_CHARGED) {
            call.gathered.is_uncertain |= is_uncertain;
            call.gathered.add(effect);
            if is_overreach && call.overreaches.len() < MAX_OVERREACHES {
                let fate = if effect.is_refused { "refused: " } else { "" };
                let text = format!("{fate}{} {}", effect.act, effect.target);
                if !call.overreaches.contains(&text) {
                    call.overreaches.push(text);
                }
            }
        }
    }

    /// The kernel does not say when, so each call that is not recorded yet may lack them.
    pub(super) fn charge_lost(&mut self, count: u64) {
        for call in self.calls.iter_mut().take(MAX_CHARGED) {
            call.gathered.dropped += count;
        }
        if self.calls.is_empty() {
            self.between_since.get_or_insert_with(Instant::now);
            self.between_calls.dropped += count;
        }
    }

    /// Those that had ended by `time`.
    pub(super) fn take_ended(&mut self, time: Duration) -> VecDeque<WatchedCall> {
        let all = std::mem::take(&mut self.calls).into_iter();
        let ended;
        (ended, self.calls) = all.partition(|call| call.ended.is_some_and(|it| it <= time));
        ended
    }

    pub(super) fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    /// What happened between calls, once the first of it is `age` old.
    pub(super) fn take_between_calls(&mut self, age: Duration) -> Option<EffectRecord> {
        self.between_since.take_if(|since| since.elapsed() >= age)?;
        let mut record = std::mem::take(&mut self.between_calls).into_record();
        if let Some(files) = &self.files {
            for text in record.texts() {
                *text = files.without_own_secrets(text);
            }
        }
        Some(record)
    }
}
