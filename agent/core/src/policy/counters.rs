//! Sliding windows: no span of a window's length admits more than its `max`.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Amount, Charge, Finding, Retry, Scope};
use crate::identity::{Caller, ServerName};

/// Past this many entries, charges that are close in time share one, which takes the later time.
/// That bounds memory, and can only delay a call, by at most one of a window's [`SLOTS`].
const EXACT_ENTRIES: usize = 64;
const SLOTS: i64 = 512;
/// Made-up tool names would otherwise get a counter each.
const MAX_COUNTERS_PER_OWNER: usize = 16_384;
/// The same for made-up server names.
const MAX_GRANTS_PER_USER: usize = 16_384;
const MICROS: i64 = 1_000_000;

/// Whose counts they are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    Grant {
        uid: Option<u32>,
        /// Only for a caller with no uid.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<String>,
        server: Option<ServerName>,
    },
    Session(String),
    Host,
    Fleet,
}

impl Owner {
    pub fn scope(&self) -> Scope {
        match self {
            Self::Grant { .. } => Scope::Grant,
            Self::Session(_) => Scope::Session,
            Self::Host => Scope::Host,
            Self::Fleet => Scope::Fleet,
        }
    }
}

/// The owners that one session charges.
#[derive(Clone, Debug)]
pub struct Owners {
    grant: Owner,
    session: Owner,
    host: Owner,
}

impl Owners {
    pub fn new(server: Option<&ServerName>, caller: &Caller, session: &str) -> Self {
        Self {
            grant: Owner::Grant {
                uid: caller.uid,
                user: caller.user.clone().filter(|_| caller.uid.is_none()),
                server: server.cloned(),
            },
            session: Owner::Session(session.into()),
            host: Owner::Host,
        }
    }

    /// For a replay of many hosts' calls, in which they share only the fleet's counters.
    pub(super) fn on_host(self, host: usize) -> Self {
        let apart = |owner| Owner::Session(format!("{host} {owner:?}"));
        Self {
            grant: apart(self.grant),
            session: apart(self.session),
            host: apart(self.host),
        }
    }

    pub fn of(&self, scope: Scope) -> &Owner {
        match scope {
            Scope::Grant => &self.grant,
            Scope::Session => &self.session,
            Scope::Host => &self.host,
            Scope::Fleet => &Owner::Fleet,
        }
    }
}

/// The charges to one counter that are still within one window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub seconds: u32,
    /// The sum of the entries.
    pub used: Amount,
    /// Microseconds since the epoch, oldest first.
    entries: VecDeque<(i64, Amount)>,
}

impl Window {
    fn span(&self) -> i64 {
        i64::from(self.seconds) * MICROS
    }

    fn slide(&mut self, now: i64) {
        let span = self.span();
        while let Some((_, amount)) = self.entries.pop_front_if(|(at, _)| *at <= now - span) {
            self.used = self.used.minus(amount);
        }
        // After the clock is set back, counts from its future must not outlast their window.
        let newest_first = self.entries.iter_mut().rev();
        for (at, _) in newest_first.take_while(|(at, _)| *at > now) {
            *at = now;
        }
    }

    fn add(&mut self, amount: Amount, now: i64) {
        let slot = (self.span() / SLOTS).max(1);
        let is_crowded = self.entries.len() >= EXACT_ENTRIES;
        self.used = self.used.plus(amount);
        match self.entries.back_mut() {
            Some(last) if is_crowded && last.0 / slot == now / slot => {
                *last = (now, last.1.plus(amount))
            }
            _ => self.entries.push_back((now, amount)),
        }
    }

    /// Takes in the entries that `other` has from before a time. Returns whether any was new.
    fn take_in(&mut self, other: &Self, before: i64) -> bool {
        let count = self.entries.len();
        for &(at, amount) in other.entries.iter().filter(|(at, _)| *at < before) {
            if let Err(place) = self.entries.binary_search_by_key(&at, |entry| entry.0) {
                self.entries.insert(place, (at, amount));
                self.used = self.used.plus(amount);
            }
        }
        self.entries.len() > count
    }

    /// How many seconds until this much more fits under `max`.
    fn wait(&self, amount: Amount, max: Amount, now: i64) -> Option<u64> {
        let mut left = self.used;
        let (at, _) = self.entries.iter().find(|(_, expiring)| {
            left = left.minus(*expiring);
            left.plus(amount) <= max
        })?;
        let micros = (at + self.span() - now).unsigned_abs();
        Some(micros.div_ceil(MICROS as u64))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counters {
    owners: HashMap<Owner, HashMap<String, Vec<Window>>>,
    /// How many of the owners are grants, by uid.
    grants: HashMap<Option<u32>, usize>,
}

impl Counters {
    /// Finds the first limit that these charges would pass, and charges nothing.
    pub fn check<'a: 'c, 'c>(
        &mut self,
        owners: &Owners,
        charges: impl IntoIterator<Item = &'c Charge<'a>>,
        now: Timestamp,
    ) -> Result<(), Finding<'a>> {
        let now = now.as_microsecond();
        for charge in charges {
            let Charge { limit, amount, .. } = *charge;
            if amount > limit.max {
                return Err(charge.refusal(None));
            }
            let owner = owners.of(charge.counter.scope);
            let counters = self.owners.get_mut(owner);
            let is_full = match (&counters, owner) {
                (Some(counters), _) => counters.len() >= MAX_COUNTERS_PER_OWNER,
                (None, Owner::Grant { uid, .. }) => {
                    self.grants.get(uid) >= Some(&MAX_GRANTS_PER_USER)
                }
                (None, _) => false,
            };
            match counters.and_then(|counters| counters.get_mut(&*charge.key)) {
                Some(windows) => {
                    bring_up_to_date(windows, &charge.counter.windows, now);
                    let mut own = windows
                        .iter()
                        .filter(|window| window.seconds == limit.window);
                    if let Some(full) = own.find(|window| window.used.plus(amount) > limit.max) {
                        return Err(charge.refusal(full.wait(amount, limit.max, now)));
                    }
                }
                None if is_full => {
                    let reason = "Too many different tools or servers are being counted.";
                    return Err(Finding::new(&limit.id, reason, Retry::Later));
                }
                None => {}
            }
        }
        Ok(())
    }

    pub fn add(&mut self, owner: &Owner, key: &str, spans: &[u32], amount: Amount, now: Timestamp) {
        if self.windows(owner, key).is_none() {
            self.restore(owner.clone(), key.into(), Vec::new());
        }
        if let Some(windows) = self.windows(owner, key) {
            bring_up_to_date(windows, spans, now.as_microsecond());
            for window in windows {
                window.add(amount, now.as_microsecond());
            }
        }
    }

    /// Takes back what was added at that time, for a call that was not forwarded after all.
    pub fn refund(&mut self, owner: &Owner, key: &str, amount: Amount, added: Timestamp) {
        for window in self.windows(owner, key).into_iter().flatten() {
            let mut entries = window.entries.iter_mut();
            let own = entries.find(|(at, held)| *at >= added.as_microsecond() && *held >= amount);
            if let Some((_, held)) = own {
                *held = held.minus(amount);
                window.used = window.used.minus(amount);
            }
        }
    }

    pub fn restore(&mut self, owner: Owner, key: String, windows: Vec<Window>) {
        if !self.has(&owner)
            && let Owner::Grant { uid, .. } = &owner
        {
            *self.grants.entry(*uid).or_default() += 1;
        }
        self.owners.entry(owner).or_default().insert(key, windows);
    }

    /// The counters of `owner` that change when it inherits what `former` was charged before a
    /// time, as they then are. Inheriting twice changes nothing.
    pub fn inherited(
        &self,
        owner: &Owner,
        former: &Owner,
        before: Timestamp,
    ) -> Vec<(String, Vec<Window>)> {
        let mut changed = Vec::new();
        for (key, old_windows) in self.owners.get(former).into_iter().flatten() {
            let own = self.owners.get(owner).and_then(|it| it.get(key));
            let mut windows = own.cloned().unwrap_or_default();
            let mut has_gained = false;
            for old in old_windows {
                if windows.iter().all(|window| window.seconds != old.seconds) {
                    windows.push(Window {
                        seconds: old.seconds,
                        used: Amount::ZERO,
                        entries: VecDeque::new(),
                    });
                }
                for window in windows.iter_mut().filter(|it| it.seconds == old.seconds) {
                    has_gained |= window.take_in(old, before.as_microsecond());
                }
            }
            if has_gained {
                changed.push((key.clone(), windows));
            }
        }
        changed
    }

    pub fn has(&self, owner: &Owner) -> bool {
        self.owners.contains_key(owner)
    }

    pub fn forget(&mut self, owner: &Owner) {
        self.owners.remove(owner);
    }

    /// Drops the counters that have nothing left in any window.
    pub fn sweep(&mut self, now: Timestamp) {
        self.owners.retain(|owner, counters| {
            counters.retain(|_, windows| {
                slide_all(windows, now.as_microsecond());
                windows.iter().any(|window| !window.entries.is_empty())
            });
            if counters.is_empty()
                && let Owner::Grant { uid, .. } = owner
            {
                self.grants.entry(*uid).and_modify(|count| *count -= 1);
            }
            !counters.is_empty()
        });
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Owner, &str, &[Window])> {
        self.owners.iter().flat_map(|(owner, counters)| {
            let counters = counters.iter();
            counters.map(move |(key, windows)| (owner, key.as_str(), windows.as_slice()))
        })
    }

    /// As [`Self::iter`], for some owners, and with what has left their windows by now.
    pub fn current(
        &mut self,
        is_wanted: impl Fn(&Owner) -> bool,
        now: Timestamp,
    ) -> impl Iterator<Item = (&Owner, &str, &[Window])> {
        let owners = self.owners.iter_mut();
        let wanted = owners.filter(move |(owner, _)| is_wanted(owner));
        wanted.flat_map(move |(owner, counters)| {
            counters.iter_mut().map(move |(key, windows)| {
                slide_all(windows, now.as_microsecond());
                (owner, key.as_str(), windows.as_slice())
            })
        })
    }

    fn windows(&mut self, owner: &Owner, key: &str) -> Option<&mut Vec<Window>> {
        self.owners.get_mut(owner)?.get_mut(key)
    }
}

/// A window that a reload brings in starts from the longest of those before it.
fn bring_up_to_date(windows: &mut Vec<Window>, spans: &[u32], now: i64) {
    if !windows.iter().map(|window| &window.seconds).eq(spans) {
        let renewed = spans.iter().map(|&seconds| {
            let closest = windows
                .iter()
                .max_by_key(|old| (old.seconds == seconds, old.seconds));
            Window {
                seconds,
                used: closest.map_or(Amount::ZERO, |old| old.used),
                entries: closest.map(|old| old.entries.clone()).unwrap_or_default(),
            }
        });
        *windows = renewed.collect();
    }
    slide_all(windows, now);
}

fn slide_all(windows: &mut [Window], now: i64) {
    for window in windows {
        window.slide(now);
    }
}
