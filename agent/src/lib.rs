//! The mcpfence daemon and its command line.
//!
//! Data flows `probe -> capture -> relay -> engine -> audit -> control`, and `daemon` wires them.

pub mod audit;
pub mod capture;
pub mod cli;
pub mod config;
pub mod control;
pub mod daemon;
pub mod engine;
pub mod host;
pub mod probe;
pub mod relay;
pub mod sys;

pub use engine as judge;
