//! What calls have used up, on this host and in the fleet.

mod counters;
pub(super) mod credits;
pub(super) mod fleet;
pub(super) mod history;
pub(super) mod hops;
mod workers;
