//! Only one thread can trace a process, so a hold and a confinement of it take turns.

use std::collections::HashSet;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct TraceTurns {
    taken: Mutex<HashSet<u32>>,
    ended: Condvar,
}

pub(crate) struct Turn<'a> {
    turns: &'a TraceTurns,
    pid: u32,
}

impl TraceTurns {
    pub fn take_within(&self, pid: u32, patience: Duration) -> Option<Turn<'_>> {
        let mut taken = self.taken.lock();
        self.ended
            .wait_while_for(&mut taken, |it| it.contains(&pid), patience);
        if taken.insert(pid) {
            Some(Turn { turns: self, pid })
        } else {
            None
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.taken.lock().remove(&self.pid);
        self.turns.ended.notify_all();
    }
}
