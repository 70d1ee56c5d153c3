//! What rules ask about this machine: paths, projects and processes.

pub(super) mod facts;
pub(super) mod origins;
pub(super) mod process;
pub(super) mod resolve;
pub(super) mod workers;
