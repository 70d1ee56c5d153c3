//! Carries the traffic of governed sessions.

pub mod http;
