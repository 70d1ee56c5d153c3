//! The counters of this host, kept on disk.

use jiff::Timestamp;
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::policy::{Amount, Charge, Counters, Finding, Owner, Owners, Scope, Window};
use serde::{Deserialize, Serialize};

use super::Shared;
use super::journal::{Journal, State};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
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
    type Entry = Entry;

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Added {
                owner,
                key,
                windows,
                amount,
                at,
            } => self.add(&owner, &key, &windows, amount, at),
            Entry::Refunded {
                owner,
                key,
                amount,
                at,
            } => self.refund(&owner, &key, amount, at),
            Entry::Held {
                owner,
                key,
                windows,
            } => self.restore(owner, key, windows),
            Entry::Forgot(owner) => self.forget(&owner),
        }
    }

    fn snapshot(&self) -> impl Iterator<Item = Entry> {
        self.iter().map(|(owner, key, windows)| Entry::Held {
            owner: owner.clone(),
            key: key.into(),
            windows: windows.into(),
        })
    }
}

impl Journal<Counters> {
    pub fn check<'a>(&self, owners: &Owners, charges: &[Charge<'a>]) -> Result<(), Finding<'a>> {
        self.lock().check(owners, local(charges), Timestamp::now())
    }

    /// Charges all or none, and says when.
    pub fn charge<'a>(
        &self,
        owners: &Owners,
        charges: &[Charge<'a>],
    ) -> Result<Timestamp, Finding<'a>> {
        let mut counters = self.lock();
        // Taken under the lock, so that charges are in the order of their times.
        let at = Timestamp::now();
        counters.check(owners, local(charges), at)?;
        counters.commit(
            local(charges)
                .filter(|charge| !charge.repeats)
                .map(|charge| Entry::Added {
                    owner: owners.of(charge.counter.scope).clone(),
                    key: charge.key.to_string(),
                    windows: charge.counter.windows.clone(),
                    amount: charge.amount,
                    at,
                }),
        );
        Ok(at)
    }

    pub fn refund(&self, owners: &Owners, charges: &[Charge<'_>], at: Timestamp) {
        let charged = local(charges).filter(|charge| !charge.repeats);
        self.lock().commit(charged.map(|charge| Entry::Refunded {
            owner: owners.of(charge.counter.scope).clone(),
            key: charge.key.to_string(),
            amount: charge.amount,
            at,
        }));
    }

    /// Each window that holds something: its owner, key, length and sum.
    pub fn usage(&self, is_shown: impl Fn(&Owner) -> bool) -> Vec<(Owner, String, u32, Amount)> {
        let mut counters = self.lock();
        let windows =
            counters
                .current(is_shown, Timestamp::now())
                .flat_map(|(owner, key, windows)| {
                    let used = windows.iter().filter(|window| window.used > Amount::ZERO);
                    used.map(move |window| (owner.clone(), key.into(), window.seconds, window.used))
                });
        windows.collect()
    }

    pub fn end_session(&self, owners: &Owners) {
        let session = owners.of(Scope::Session);
        let mut counters = self.lock();
        if counters.has(session) {
            counters.commit([Entry::Forgot(session.clone())]);
        }
    }
}

impl Shared {
    /// Gives a server what version 0.1.0 charged it under another name.
    pub fn inherit_counts(&self, info: &SessionInfo) {
        let Some(former_name) = &info.former_name else {
            return;
        };
        // Another server may have that name now, and what it has been charged is its own.
        let inventory = self.inventory.lock();
        let holder = inventory.server(info.caller.uid, former_name);
        let taken = holder.and_then(|holder| holder.sighting.named_since);
        drop(inventory);

        let own = Owners::new(Some(&info.server), &info.caller, &info.id);
        let former = Owners::new(Some(former_name), &info.caller, &info.id);
        let owner = own.of(Scope::Grant);
        let mut counters = self.counters.lock();
        let before = taken.unwrap_or(Timestamp::MAX);
        let inherited = counters.inherited(owner, former.of(Scope::Grant), before);
        counters.commit(inherited.into_iter().map(|(key, windows)| Entry::Held {
            owner: owner.clone(),
            key,
            windows,
        }));
    }
}

fn local<'c, 'a>(charges: &'c [Charge<'a>]) -> impl Iterator<Item = &'c Charge<'a>> {
    charges
        .iter()
        .filter(|charge| charge.counter.scope != Scope::Fleet)
}
