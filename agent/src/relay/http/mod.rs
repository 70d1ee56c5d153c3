//! Relays HTTP servers.
