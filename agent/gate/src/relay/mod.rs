//! Carries the traffic of governed sessions.

mod budget;
pub mod http;
mod offload;
pub(crate) mod server;
pub(crate) mod stdio;

pub use server::session_id;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
