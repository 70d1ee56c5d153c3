//! The policy language, live: real files and servers, limits under load, and reloading.

mod agents;
mod identity;
mod inspection;
mod limits;
mod paths;
mod readings;
mod reload;
mod scopes;
mod starters;

const ALLOW: &str = "version: 1\ndefault: allow\n";
