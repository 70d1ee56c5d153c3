//! Carries the traffic of governed sessions.

mod budget;
pub mod http;
mod offload;
pub mod passthrough;
mod server;
pub mod stdio;

pub use server::Server;

type BoxError = Box<dyn std::error::Error + Send + Sync>;
