//! Which of a server's processes have yet to take some layers on.

use std::collections::HashSet;

use mcpfence_link::confine::Layer;
use mcpfence_link::process::ProcessKey;

use crate::sys::procfs::Stat;

pub(crate) struct Walk {
    pub layers: Vec<Layer>,
    ahead: Vec<ProcessKey>,
    done: HashSet<ProcessKey>,
}

impl Walk {
    pub fn new(server: ProcessKey, layers: Vec<Layer>) -> Self {
        Self {
            layers,
            ahead: vec![server],
            done: HashSet::new(),
        }
    }

    /// The same until it is finished. `members` must be the oldest first; orphans are found there.
    pub fn next(&mut self, members: impl FnOnce() -> Vec<ProcessKey>) -> Option<ProcessKey> {
        if self.ahead.is_empty() {
            let orphan = members().into_iter().find(|it| !self.has_layers(*it));
            self.ahead.extend(orphan);
        }
        self.ahead.last().copied()
    }

    /// `children` are those that it had before it took the layers on.
    pub fn finish(&mut self, process: ProcessKey, children: Vec<ProcessKey>) {
        self.done.insert(process);
        self.ahead.extend(children);
        self.ahead.retain(|it| !self.done.contains(it));
    }

    /// With nothing ahead, a further child of a finished process was born with them.
    fn has_layers(&mut self, process: ProcessKey) -> bool {
        let parent = Stat::again(process).and_then(|it| Stat::of(it.parent));
        if parent.is_ok_and(|it| self.done.contains(&it.id)) {
            self.done.insert(process);
        }
        self.done.contains(&process)
    }
}
