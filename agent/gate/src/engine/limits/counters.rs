//! The counters of this host, kept on disk.

use jiff::Timestamp;
use mcpfence_core::identity::{ServerName, SessionInfo};
use mcpfence_core::policy::{Amount, Charge, Counters, Finding, Owner, Owners, Scope, Window};
use serde::{Deserialize, Serialize};

use crate::engine::store::state_log::{State, StateLog};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CounterEntry {
    Added {
        owner: Owner,
        key: String,
        windows: Vec<u32>,
        amount: Amount,
        at: Timestamp,
    },
    Refunded {
        owner: Owner,
        key: String,
        amount: Amount,
        at: Timestamp,
    },
    Held {
        owner: Owner,
        key: String,
        windows: Vec<Window>,
    },
    Forgot(Owner),
}

impl State for Counters {
    const FILE: &str = "counters.log";
    const IF_DAMAGED: &str = "limits may have more room than they should";
    type Entry = CounterEntry;

    fn apply(&mut self, entry: CounterEntry) {
        match entry {
            CounterEntry::Added {
                owner,
                key,
                windows,
                amount,
                at,
            } => self.add(&owner, &key, &windows, amount, at),
            CounterEntry::Refunded {
                owner,
                key,
                amount,
                at,
            } => self.refund(&owner, &key, amount, at),
            CounterEntry::Held {
                owner,
                key,
                windows,
            } => self.restore(owner, key, windows),
            CounterEntry::Forgot(owner) => self.forget(&owner),
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = CounterEntry> {
        self.iter().map(|(owner, key, windows)| CounterEntry::Held {
            owner: owner.clone(),
            key: key.into(),
            windows: windows.into(),
        })
    }
}

impl StateLog<Counters> {
    pub(crate) fn check<'a>(
        &self,
        owners: &Owners,
        charges: &[Charge<'a>],
    ) -> Result<(), Finding<'a>> {
        self.lock().check(owners, local(charges), Timestamp::now())
    }

    /// Charges all or none, and says when.
    pub(crate) fn charge<'a>(
        &self,
        owners: &Owners,
        charges: &[Charge<'a>],
    ) -> Result<Timestamp, Finding<'a>> {
        let mut counters = self.lock();
        // Taken under the lock, so that charges are in the order of their times.
        let at = Timestamp::now();
        counters.check(owners, local(charges), at)?;
        let counted = local(charges).filter(|charge| !charge.repeats);
        counters.commit(counted.map(|charge| CounterEntry::Added {
            owner: owners.of(charge.counter.scope).clone(),
            key: charge.key.to_string(),
            windows: charge.counter.windows.clone(),
            amount: charge.amount,
            at,
        }));
        Ok(at)
    }

    pub(crate) fn refund(&self, owners: &Owners, charges: &[Charge<'_>], at: Timestamp) {
        let charged = local(charges).filter(|charge| !charge.repeats);
        self.lock()
            .commit(charged.map(|charge| CounterEntry::Refunded {
                owner: owners.of(charge.counter.scope).clone(),
                key: charge.key.to_string(),
                amount: charge.amount,
                at,
            }));
    }

    /// Each window that holds something: its owner, key, length and sum.
    pub(crate) fn usage(
        &self,
        is_shown: impl Fn(&Owner) -> bool,
    ) -> Vec<(Owner, String, u32, Amount)> {
        let mut counters = self.lock();
        let mut usage = Vec::new();
        for (owner, key, windows) in counters.current(is_shown, Timestamp::now()) {
            for window in windows.iter().filter(|it| it.used > Amount::ZERO) {
                usage.push((owner.clone(), key.into(), window.seconds, window.used));
            }
        }
        usage
    }

    pub(crate) fn end_session(&self, owners: &Owners) {
        let session = owners.of(Scope::Session);
        let mut counters = self.lock();
        if counters.has(session) {
            counters.commit([CounterEntry::Forgot(session.clone())]);
        }
    }

    /// Gives a server what version 0.1.0 charged it under another name. Another server may have
    /// had that name since `taken_at`, and what that one was charged stays its own.
    pub(crate) fn inherit(
        &self,
        info: &SessionInfo,
        former_name: &ServerName,
        taken_at: Option<Timestamp>,
    ) {
        let own = Owners::new(Some(&info.server), &info.caller, &info.id);
        let former = Owners::new(Some(former_name), &info.caller, &info.id);
        let owner = own.of(Scope::Grant);
        let mut counters = self.lock();
        let before = taken_at.unwrap_or(Timestamp::MAX);
        let inherited = counters.inherited(owner, former.of(Scope::Grant), before);
        counters.commit(
            inherited
                .into_iter()
                .map(|(key, windows)| CounterEntry::Held {
                    owner: owner.clone(),
                    key,
                    windows,
                }),
        );
    }
}

fn local<'c, 'a>(charges: &'c [Charge<'a>]) -> impl Iterator<Item = &'c Charge<'a>> {
    charges
        .iter()
        .filter(|charge| charge.counter.scope != Scope::Fleet)
}
