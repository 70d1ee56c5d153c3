//! What the tests and the `mcp-fixture` program say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::client::Channel;

/// How the fixture server behaves.
///
/// It answers `tools/call` for any name with the text `ran NAME`, unless the call has one of these
/// arguments: `reply_bytes` (a text that long), `reply_with` (this result), `reply_never`,
/// `act_as` (this effective uid from then on), `exit_with` (end at once with this status).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub read: ReadCall,
    pub wait: Wait,
    /// The most that one read takes, 64 KiB by default.
    pub chunk: Option<usize>,
    /// Threads that read the input besides the main one, each taking whole messages.
    pub extra_readers: usize,
    /// Answer nothing: the test speaks for it, with [`crate::Session::server_writes`].
    pub mute: bool,
    /// Read nothing until this file exists.
    pub gate: Option<PathBuf>,
    /// End after this many lines, reading no further.
    pub leave_after: Option<usize>,
    /// Move the channels to private descriptors and read in a worker, as Python 2.x does.
    pub move_channels: bool,
    /// Read through /proc/self/fd/0, as rmcp can.
    pub reopen_input: bool,
    /// Die of any syscall that makes or duplicates a descriptor.
    pub seccomp: bool,
    /// Leave no room for another descriptor.
    pub at_descriptor_limit: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReadCall {
    #[default]
    Read,
    Readv,
    Recvfrom,
    Recvmsg,
}

/// All but `Block` read without blocking. The level-triggered ones die if a read finds nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    #[default]
    Block,
    Poll,
    Select,
    LevelEpoll,
    EdgeEpoll,
}

/// An order to the raw client's process.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Answered with the server's pid, then the client's descriptors for writing and reading.
    Spawn {
        argv: Vec<String>,
        cwd: PathBuf,
        channel: Channel,
    },
    Close {
        fds: Vec<i32>,
    },
    /// Answered with the exit code, or null while the server runs.
    Status {
        pid: u32,
    },
}
