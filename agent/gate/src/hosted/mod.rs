//! Servers that clients reach over TLS: which hosts are known, and what is done about each.

pub mod certificates;
pub(crate) mod distrust;
mod expiring;
mod hosts;
pub(crate) mod sent_hellos;
mod settings;
pub(crate) mod tls;

pub use hosts::is_shared;
pub(crate) use hosts::{host_of, is_bridge_to, server_name};
pub use settings::{HostedSettings, OtherHosts, UntrustingClients};
