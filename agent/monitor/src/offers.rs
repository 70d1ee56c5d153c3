//! The processes that the gate may ask about.

use std::collections::HashMap;

use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;

use crate::sys::procfs::Stat;

const FIRST_SWEEP_AT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Client,
    /// The gate may also have paths resolved with its rights.
    Server,
}

#[derive(Default)]
pub(crate) struct Offers(Mutex<OfferTable>);

#[derive(Default)]
struct OfferTable {
    roles: HashMap<ProcessKey, Role>,
    /// How many were left by the last sweep.
    survivors: usize,
}

impl Offers {
    /// The offer lasts as long as the process.
    pub fn offer(&self, process: ProcessKey, role: Role) {
        let mut table = self.0.lock();
        if table.roles.len() >= FIRST_SWEEP_AT.max(2 * table.survivors) {
            table.roles.retain(|&key, _| !Stat::has_ended(key));
            table.survivors = table.roles.len();
        }
        let held = table.roles.entry(process).or_insert(role);
        *held = role.max(*held);
    }

    pub fn has(&self, process: ProcessKey, role: Role) -> bool {
        self.0.lock().roles.get(&process) >= Some(&role)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_of_ended_processes_do_not_pile_up() {
        let offers = Offers::default();
        let ourselves = Stat::of(std::process::id()).unwrap().id;
        offers.offer(ourselves, Role::Client);
        for start in 1..2000 {
            let start = ourselves.start + start;
            offers.offer(ProcessKey { start, ..ourselves }, Role::Server);
        }
        assert!(offers.0.lock().roles.len() <= FIRST_SWEEP_AT);
        assert!(offers.has(ourselves, Role::Client) && !offers.has(ourselves, Role::Server));
    }
}
