//! Servers that clients reach over TLS: which hosts are known, and what is done about each.
//!
//! A host that is only recorded gets one record an hour for each process, and its packets never
//! wait for us. The kernel follows a hello across packets, and through an HTTP or SOCKS proxy.
//!
//! An inspected connection is relayed as HTTP/1.1. `Alt-Svc` is removed, and a request for another
//! host gets 421. A server that fails the check of its certificate gets no request.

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
