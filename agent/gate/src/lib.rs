//! The part of mcpfence that reads the traffic. It runs with no rights, and asks the monitor for
//! whatever takes root.
//!
//! A call goes through [`relay`], [`engine`] and [`audit`], and is queried through [`control`].

#![forbid(unsafe_code)]

pub mod accounts;
pub mod audit;
mod capture;
pub mod client_settings;
pub mod code;
pub mod config;
mod container;
pub mod control;
pub mod copier;
mod crypto;
pub mod engine;
pub mod export;
mod gate;
pub mod hosted;
mod identify;
mod monitor;
pub mod relay;
mod sandbox;
pub mod signature;
pub mod tally;
mod view;
mod web;

pub use capture::{CaptureSettings, OnFailure};
pub use gate::serve;
