//! The monitor's side of the wall: it starts the gate, and takes its asks and reports.
//!
//! The gate may have been taken over. Nothing that it names is touched unless we offered it, and a
//! message that is malformed, too large or out of turn gets it replaced.
//!
//! - A process is offered when it is held, is the client of one that is, or has connected to a
//!   known host. An ask about anything else gets an empty answer.
//! - We read only the files that the settings and the command line name. For an overlay we must
//!   have seen root send the path to the control socket.
//! - The gate gets digests in place of the values in a process's environment, apart from `HOME`.
//! - A message may have 1 MiB, except for up to 1 GiB of saved sessions during a stop.

mod asks;
mod launcher;
mod reclaim;
mod supervisor;

pub(crate) use launcher::Launcher;
pub(crate) use supervisor::Supervisor;
