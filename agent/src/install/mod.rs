//! Installing the service on a host, and removing it.

pub(crate) mod files;
pub mod manual;
mod setup;
pub(crate) mod tool;

pub use setup::{install, retire_service, uninstall};

pub use crate::paths::{BINARY, CONFIG_DIR, POLICY_DIR, SERVICE, STATE_DIR};
