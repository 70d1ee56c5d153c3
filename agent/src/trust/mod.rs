//! The certificates with which hosted servers are inspected, and the ways to have them trusted.

mod additions;
mod authority;
mod environment;
mod installed;
mod roots;
mod system_store;
mod throwaway;

pub(crate) use installed::{TrustCheck, create, install, remove, status};
pub(crate) use throwaway::ThrowawayTrust;
