//! Carries the traffic of governed sessions.

pub mod http;
pub mod passthrough;
pub mod stdio;
