//! Decides what becomes of a process that the monitor holds.

mod attachments;
mod confirm;
mod context;
mod doubts;
pub(crate) mod hello;
pub(crate) mod http;
pub(crate) mod misses;
mod settings;
mod socket;
mod splice;
pub(crate) mod stdio;

pub(crate) use context::Capture;
pub use settings::{CaptureSettings, OnFailure};
