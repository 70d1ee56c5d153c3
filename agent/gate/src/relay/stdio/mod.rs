//! Carries stdio sessions, with no hop between reading, judging and writing.
//!
//! Each user with open sessions has one thread. Sharing one would let a user stall the others:
//! whoever holds the other end of a pipe can make even a non-blocking call on it wait.
//!
//! A call passes through `relay` (picks the thread), `carrier` (its event loop), `session` (the
//! descriptors) and `flow` (judges the bytes). `store`, `handover` and `persist` take sessions from
//! one process to the next.

mod carried;
mod carrier;
mod channel;
mod flow;
mod handover;
mod persist;
mod relay;
mod session;
mod store;

pub use flow::SessionFlow;
pub use handover::Handover;
pub use persist::{give, park, recover, swap_ask};
pub use relay::StdioRelay;
pub use session::{ChannelPair, RelayedSession};
pub use store::SessionStore;
