//! Installing the service on a host, and removing it.

mod files;
pub mod manual;
mod setup;

pub use setup::{install, retire_service, uninstall};

pub use crate::paths::{BINARY, CONFIG_DIR, POLICY_DIR, SERVICE, STATE_DIR};
