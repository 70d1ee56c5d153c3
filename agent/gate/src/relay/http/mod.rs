//! Relays the connections of HTTP servers, and judges the requests that are MCP.
//!
//! Each client connection has at most one connection to the server, so that either side sees the
//! other open, idle and close as it would without us.
//!
//! A call passes through `relay` (takes it from the monitor), `serve` (speaks HTTP), `request` (reads and sorts it),
//! `call` (forwards or answers it), `session` (judges it), `upstream` (sends it), `reply` (makes the
//! response's head) and `response` (reads its body). No two files import each other.

mod access;
mod body;
mod call;
mod classify;
mod coding;
mod connection;
mod headers;
mod hosted;
mod inspection;
mod limits;
mod listener;
mod origins;
mod relay;
mod reply;
mod request;
mod response;
mod saved;
mod serve;
mod session;
mod settings;
mod stream;
mod upstream;
mod wire;

pub(crate) use hosted::{HostedFacts, InspectedHost};
pub(crate) use relay::HttpRelay;
pub(crate) use serve::Start;
pub use settings::HttpSettings;
