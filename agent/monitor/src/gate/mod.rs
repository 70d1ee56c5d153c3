//! The monitor's side of the wall: it starts the gate, and takes its asks and reports.
//!
//! The gate may have been taken over. Nothing that it names is touched unless we offered it, and a
//! message that is malformed, too large or out of turn gets it replaced.

mod asks;
mod launcher;
mod reclaim;
mod supervisor;

pub(crate) use launcher::Launcher;
pub(crate) use supervisor::Supervisor;
