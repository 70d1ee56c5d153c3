//! Bounds the memory that messages take, on any transport.
//!
//! Whoever holds bytes keeps a [`MemoryCharge`] up to date, and reads no more while that must wait.
//! If all holders could grow alike, they would fill the budget with halves of messages and wait for
//! each other. So part of it is reserved for one holder at a time, the leader, which can always
//! finish its message.
//!
//! One user's stdio sessions have `memory_per_user`. One HTTP peer has four times
//! `max_message_size`, and all peers eight times. A held message counts three times its size, for
//! the copies that judging makes, and then once until it is written. A decoder's window counts too.
//! Messages of up to 64 KiB never wait.
//!
//! These come on top of the budgets:
//!
//! - About 1 MiB of buffers for each session or connection that is in the middle of a message.
//! - Whatever the leader needs beyond three quarters of its user's or peer's budget.
//! - More than three times its size to judge a call of very many short keys: 16 MiB with 1.6
//!   million keys takes 110 MiB.
//! - The first line to a process that is not known to be a server, for up to a second.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Judging or filtering a message takes up to two more copies of it.
pub(super) const WORKING_COPIES: usize = 3;
/// This much of a message is not counted, so that large ones cannot starve ordinary calls.
pub(super) const FREE_MESSAGE_BYTES: usize = 64 << 10;
/// Nor is this much of other buffers, so that replies which are only copied never wait.
pub(super) const FREE_BUFFER_BYTES: usize = 512 << 10;

/// How often a charge that waits should be updated again.
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long a request waits on a budget in which nothing moves.
pub(super) const REQUEST_PATIENCE: Duration = Duration::from_secs(10);
/// Longer, since a reply cannot be refused with an error that the model reads.
pub(super) const REPLY_PATIENCE: Duration = Duration::from_secs(30);

/// What one holder has in memory.
#[derive(Clone, Copy, Default)]
pub(super) struct MemoryUse {
    /// The bytes of a message that has yet to be judged or filtered.
    pub message: usize,
    /// The capacity of all else.
    pub buffers: usize,
}

impl MemoryUse {
    pub fn of_buffers(buffers: usize) -> Self {
        Self {
            message: 0,
            buffers,
        }
    }

    pub fn has_large_message(self) -> bool {
        self.message > FREE_MESSAGE_BYTES
    }

    fn cost(self) -> usize {
        self.message.saturating_sub(FREE_MESSAGE_BYTES) * WORKING_COPIES
            + self.buffers.saturating_sub(FREE_BUFFER_BYTES)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MemoryGrant {
    Granted,
    Wait,
    /// Nothing has moved in the budget for too long, so those who hold it may be waiting for us.
    Refused,
}

pub(super) struct MemoryBudget {
    limit: usize,
    /// The part of the limit that is not reserved for the leader.
    common: usize,
    usage: Mutex<BudgetUsage>,
}

#[derive(Default)]
struct BudgetUsage {
    total: usize,
    /// The leader's part of the total, if there is a leader.
    leader: Option<usize>,
    /// How many holders are having their message parsed.
    busy: usize,
    /// Since when somebody has waited, and nothing has moved.
    stuck_since: Option<Instant>,
}

impl MemoryBudget {
    /// Only a leader that needs more than `reserve` by itself takes the total past `limit`.
    pub fn new(limit: usize, reserve: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            common: limit.saturating_sub(reserve),
            usage: Mutex::default(),
        })
    }

    /// Notes that somebody waits.
    fn wait_or_refuse(&self, patience: Duration) -> MemoryGrant {
        let mut usage = self.usage.lock();
        if usage.busy > 0 {
            usage.stuck_since = None;
            return MemoryGrant::Wait;
        }
        if usage.stuck_since.get_or_insert_with(Instant::now).elapsed() < patience {
            MemoryGrant::Wait
        } else {
            MemoryGrant::Refused
        }
    }
}

/// One holder's part of one budget.
struct BudgetShare {
    budget: Arc<MemoryBudget>,
    bytes: usize,
    leads: bool,
    is_busy: bool,
}

impl BudgetShare {
    fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self {
            budget: budget.clone(),
            bytes: 0,
            leads: false,
            is_busy: false,
        }
    }

    /// Returns whether it leads now.
    fn try_lead(&mut self) -> bool {
        let mut usage = self.budget.usage.lock();
        if usage.leader.is_none() {
            usage.leader = Some(self.bytes);
            self.leads = true;
        }
        self.leads
    }

    fn stop_leading(&mut self) {
        if std::mem::take(&mut self.leads) {
            self.budget.usage.lock().leader = None;
        }
    }

    fn try_grow(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes {
            return true;
        }
        let budget = &self.budget;
        let mut usage = budget.usage.lock();
        let others = usage.total - self.bytes;
        if self.leads {
            if others > budget.common && others + bytes > budget.limit {
                return false;
            }
            usage.leader = Some(bytes);
            usage.stuck_since = None;
        } else if others - usage.leader.unwrap_or(0) + bytes > budget.common {
            return false;
        }
        usage.total = others + bytes;
        self.bytes = bytes;
        true
    }

    fn shrink(&mut self, bytes: usize, is_progress: bool) {
        if bytes >= self.bytes {
            return;
        }
        let mut usage = self.budget.usage.lock();
        usage.total -= self.bytes - bytes;
        self.bytes = bytes;
        if self.leads {
            usage.leader = Some(bytes);
        }
        if is_progress {
            usage.stuck_since = None;
        }
    }

    fn set_busy(&mut self, is_busy: bool) {
        if is_busy == self.is_busy {
            return;
        }
        self.is_busy = is_busy;
        let mut usage = self.budget.usage.lock();
        if is_busy {
            usage.busy += 1;
        } else {
            usage.busy -= 1;
        }
    }

    fn split_off(&mut self, bytes: usize) -> Self {
        let mut part = Self::new(&self.budget);
        part.bytes = bytes.min(self.bytes);
        self.bytes -= part.bytes;
        if self.leads {
            self.budget.usage.lock().leader = Some(self.bytes);
        }
        part
    }
}

/// Counts one holder's memory for as long as it lives.
pub(super) struct MemoryCharge {
    own: BudgetShare,
    /// In a budget that spans several owners.
    overall: Option<BudgetShare>,
    patience: Duration,
    last_grant: MemoryGrant,
}

impl MemoryCharge {
    pub fn new(
        own: &Arc<MemoryBudget>,
        overall: Option<&Arc<MemoryBudget>>,
        patience: Duration,
    ) -> Self {
        Self {
            own: BudgetShare::new(own),
            overall: overall.map(BudgetShare::new),
            patience,
            last_grant: MemoryGrant::Granted,
        }
    }

    /// Says what is held now. Less than before is always granted.
    pub fn update(&mut self, held: MemoryUse) -> MemoryGrant {
        let bytes = held.cost();
        self.release_down_to(bytes);
        self.last_grant = self.grow(bytes);
        if self.last_grant == MemoryGrant::Granted && !held.has_large_message() {
            self.stop_leading();
        }
        self.last_grant
    }

    /// Updates until it is granted or refused, and returns whether it was granted.
    pub async fn wait_for(&mut self, held: MemoryUse) -> bool {
        while self.update(held) == MemoryGrant::Wait {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        self.is_granted()
    }

    pub fn is_granted(&self) -> bool {
        self.last_grant == MemoryGrant::Granted
    }

    /// Until [`Self::mark_done`] or the next update the message is being parsed, and nobody is refused for that wait.
    pub fn mark_busy(&mut self) {
        if self.own.bytes > 0 && self.is_granted() {
            for share in self.shares() {
                share.set_busy(true);
            }
        }
    }

    pub fn mark_done(&mut self) {
        for share in self.shares() {
            share.set_busy(false);
        }
    }

    /// Moves what it counts for a buffer of this size to a charge of its own.
    pub fn split_off(&mut self, buffer: usize) -> Self {
        let bytes = MemoryUse::of_buffers(buffer).cost();
        Self {
            own: self.own.split_off(bytes),
            overall: self.overall.as_mut().map(|share| share.split_off(bytes)),
            patience: self.patience,
            last_grant: MemoryGrant::Granted,
        }
    }

    fn grow(&mut self, bytes: usize) -> MemoryGrant {
        let own = &mut self.own;
        if !(own.try_grow(bytes) || own.try_lead() && own.try_grow(bytes)) {
            return own.budget.wait_or_refuse(self.patience);
        }
        // Whoever leads overall also leads its owner's budget, or two could wait for each other.
        if let Some(overall) = &mut self.overall
            && !(overall.try_grow(bytes)
                || own.try_lead() && overall.try_lead() && overall.try_grow(bytes))
        {
            return overall.budget.wait_or_refuse(self.patience);
        }
        MemoryGrant::Granted
    }

    fn release_down_to(&mut self, bytes: usize) {
        // What a refused holder gives back does not show that the others have begun to move.
        let is_progress = self.last_grant != MemoryGrant::Refused;
        for share in self.shares() {
            share.set_busy(false);
            share.shrink(bytes, is_progress);
        }
    }

    fn stop_leading(&mut self) {
        for share in self.shares() {
            share.stop_leading();
        }
    }

    fn shares(&mut self) -> impl Iterator<Item = &mut BudgetShare> {
        std::iter::once(&mut self.own).chain(&mut self.overall)
    }
}

impl Drop for MemoryCharge {
    fn drop(&mut self) {
        self.release_down_to(0);
        self.stop_leading();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::MemoryGrant::{Granted, Refused, Wait};
    use super::*;

    const MEBIBYTE: usize = 1 << 20;
    const LARGEST: usize = 8 * MEBIBYTE;

    fn budget(messages: usize) -> Arc<MemoryBudget> {
        MemoryBudget::new(messages * LARGEST, WORKING_COPIES * LARGEST)
    }

    fn message(message: usize) -> MemoryUse {
        MemoryUse {
            message,
            buffers: 0,
        }
    }

    #[test]
    fn a_second_large_message_waits_and_a_small_one_does_not() {
        let budget = budget(4);
        let [mut first, mut second, mut small] =
            [(); 3].map(|()| MemoryCharge::new(&budget, None, Duration::MAX));
        assert_eq!(first.update(message(LARGEST)), Granted);
        assert_eq!(second.update(message(LARGEST)), Wait);
        assert_eq!(small.update(message(FREE_MESSAGE_BYTES)), Granted);
        assert_eq!(first.update(MemoryUse::of_buffers(LARGEST)), Granted);
        assert_eq!(second.update(message(LARGEST)), Granted);
    }

    #[test]
    fn a_message_is_refused_only_while_no_other_is_being_parsed() {
        let budget = budget(4);
        let [mut first, mut second] =
            [(); 2].map(|()| MemoryCharge::new(&budget, None, Duration::ZERO));
        assert_eq!(first.update(message(LARGEST)), Granted);
        assert_eq!(second.update(message(LARGEST)), Refused);
        first.mark_busy();
        assert_eq!(second.update(message(LARGEST)), Wait);
    }

    #[test]
    fn bytes_that_are_split_off_count_until_they_are_dropped() {
        let budget = budget(4);
        let mut charge = MemoryCharge::new(&budget, None, Duration::MAX);
        charge.update(MemoryUse::of_buffers(LARGEST));
        let part = charge.split_off(LARGEST);
        drop(charge);
        assert_eq!(budget.usage.lock().total, LARGEST - FREE_BUFFER_BYTES);
        drop(part);
        assert_eq!(budget.usage.lock().total, 0);
    }

    proptest! {
        /// Each holder reads its message a piece at a time, has it judged, and writes it.
        #[test]
        fn all_messages_finish_within_the_limits_in_any_order(
            messages in prop::collection::vec((0..4_usize, 1..=8_usize), 1..24),
            turns: Vec<prop::sample::Index>,
        ) {
            let overall = budget(8);
            let owners = [(); 4].map(|()| budget(4));
            let mut holders = Vec::new();
            for (owner, pieces) in messages {
                let mut steps: Vec<_> = (1..=pieces).map(|n| message(n * MEBIBYTE)).collect();
                steps.push(MemoryUse::of_buffers(pieces * MEBIBYTE));
                steps.push(MemoryUse::default());
                steps.reverse();
                let charge = MemoryCharge::new(&owners[owner], Some(&overall), Duration::MAX);
                holders.push((charge, steps));
            }
            // After the chosen turns, rounds: in each two, at least one holder must take a step.
            let count = holders.len();
            let rounds = (0..count).cycle().take(2 * 10 * count * count);
            for turn in turns.iter().map(|turn| turn.index(count)).chain(rounds) {
                let (charge, steps) = &mut holders[turn];
                steps.pop_if(|step| charge.update(*step) == Granted);
                for budget in owners.iter().chain([&overall]) {
                    prop_assert!(budget.usage.lock().total <= budget.limit);
                }
            }
            prop_assert!(holders.iter().all(|(_, steps)| steps.is_empty()));
        }
    }
}
