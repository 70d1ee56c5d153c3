//! Turns the kernel's events into sessions and connections for the gate.

pub(crate) mod dispatch;
mod exchange;
mod freeze;
mod held;
mod hello;
mod http;
mod inject;
mod inspect;
mod landlocking;
mod plan;
mod queue;
pub(crate) mod rehearsal;
pub(crate) mod restrict;
mod resume;
mod rewind;
mod splice;
mod stdio;
mod step;
mod surgery;
pub mod sweep;
mod take;
mod takeover;
mod topology;
pub(crate) mod turns;
mod undo_log;
pub(crate) mod wrappers;
