//! The policy language, live: real files and servers, limits under load, and reloading.

mod agents;
mod limits;
mod paths;
mod reload;
mod scopes;

const ALLOW: &str = "version: 1\ndefault: allow\n";
