//! What rules ask about this machine: paths and projects.

pub(super) mod facts;
pub(super) mod origins;
pub(super) mod server_files;
mod tops;
