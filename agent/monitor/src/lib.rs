//! The part of mcpfence that is root. It catches servers, and gives their descriptors to the gate.
//!
//! It parses no traffic, and does not trust the gate: [`gate`] has all that it takes from there.
//! A hold goes from [`probe`] through [`capture`] to the [`store`].

mod accept;
mod capture;
mod confine;
mod contacts;
mod container;
mod control;
mod dirs;
mod gate;
mod guardian;
mod heartbeat;
mod host;
mod http;
mod monitor;
mod notices;
mod offers;
mod poller;
pub mod probe;
mod root_requests;
mod settings;
mod shared;
mod standby;
mod state_dir;
mod store;
pub mod sys;
mod witness;

pub use capture::rehearsal::{rehearse, rehearse_seccomp};
pub use capture::sweep;
pub use dirs::{Dirs, DirsInUse, running_monitor};
pub use guardian::{Guardian, serve as serve_as_guardian};
pub use host::paths::Root;
pub use monitor::Monitor;
pub use probe::{Probe, REQUIREMENTS, Requirement, check_pid_namespace, check_requirements};
pub use settings::MonitorSettings;
pub use standby::{accepts as accepts_standby, serve as serve_as_standby};
pub use state_dir::{GATE_USER, StateDir};
pub use store::Store;
pub use witness::serve as serve_as_witness;
