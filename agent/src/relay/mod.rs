//! Carries the traffic of governed sessions.

pub mod http;
pub mod passthrough;
mod server;
pub mod stdio;

pub use server::Server;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
