//! Approvals from another machine, through the fleet store.
//!
//! The store is trusted with nothing. A request's fleet id holds a hash of all that the approver
//! reads, a decision is a signature over that id, and the host looks the id up in its own memory.

pub(crate) mod desk;
pub(crate) mod messages;
pub(crate) mod publish;
