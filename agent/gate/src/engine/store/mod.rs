//! The files in which state outlives the daemon.

pub(super) mod damage;
pub(super) mod lines;
pub(super) mod replace;
pub(super) mod state_log;
