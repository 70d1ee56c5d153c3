//! Starts the monitor, which starts the gate: as a service, or round one command.

pub(crate) mod command;
mod overlay;
pub(crate) mod service;
pub(crate) mod setup;
pub mod switch;

pub use mcpfence_gate::tally;
