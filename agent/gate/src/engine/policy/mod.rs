//! The policy in force, and the files that it comes from.

pub(super) mod files;
pub(super) mod in_force;
pub(super) mod last_good;
pub(super) mod overlay;
mod reload;
pub(super) mod seen;
