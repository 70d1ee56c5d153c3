//! The servers and tools that were seen, and the definitions that were accepted.

mod accept;
mod eviction;
pub(super) mod inventory;
pub(super) mod pins;
pub(super) mod shown;
pub(super) mod traits;
pub(super) mod uninspected;
pub(super) mod unread;
