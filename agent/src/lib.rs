//! The commands of mcpfence, and what starts its two processes.
//!
//! The daemon is a [monitor](mcpfence_monitor), which is root, and a [gate](mcpfence_gate), which
//! reads the traffic. `daemon` starts them.

pub mod cli;
pub mod daemon;
pub mod engine;
pub mod install;
mod paths;
mod released;
mod trust;

pub use mcpfence_gate::{audit, config, control};
pub use released::*;
