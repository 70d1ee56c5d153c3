//! What the monitor tells the gate about a process.

use serde::{Deserialize, Serialize};

/// One process of one boot. The monitor acts on a key only if it gave that key to the gate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ProcessKey {
    pub pid: u32,
    /// Clock ticks since boot, as in /proc/PID/stat.
    pub start: u64,
}

/// What could no longer be read is left empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProcessFacts {
    pub key: ProcessKey,
    /// Its short name, which it chooses itself.
    pub name: String,
    pub uid: Option<u32>,
    /// The primary group first.
    pub gids: Vec<u32>,
    pub cgroup: Option<String>,
    /// Otherwise there is no need to ask about its container.
    pub may_be_in_container: bool,
    /// `None` outside the scope.
    pub program: Option<ProgramFacts>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProgramFacts {
    /// Before the process could change its title or its directory.
    pub at_exec: Invocation,
    pub now: Invocation,
    /// Entries such as `NAME=digest`: the values hold credentials, and stay with the monitor.
    /// An entry is empty where the process has written over it. A held client's is not read.
    pub environment: Option<Vec<String>>,
    pub home: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    /// The real path of what runs.
    pub program: String,
    pub command_line: Vec<String>,
    pub directory: String,
}

/// The user and group of a process that has given up root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}
