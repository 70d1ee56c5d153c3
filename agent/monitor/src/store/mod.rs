//! Keeps each stdio session's descriptors and description, for the next gate or the next daemon.

mod copier;
mod sessions;
mod systemd_store;

pub use sessions::Store;
pub(crate) use sessions::{MAX_DESCRIPTION_BYTES, Reservation};
