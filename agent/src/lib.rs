//! The mcpfence daemon and its command line.
//!
//! Data flows `probe -> capture -> relay -> judge -> audit -> control`, and `daemon` wires them.

pub mod audit;
pub mod capture;
pub mod cli;
pub mod config;
pub mod control;
pub mod daemon;
pub mod host;
pub mod judge;
pub mod probe;
pub mod relay;
pub mod sys;
