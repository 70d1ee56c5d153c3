//! What the administrator can set.

use serde::{Deserialize, Serialize};

/// The `[http]` section of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HttpSettings {
    /// Find servers on other ports by their traffic.
    pub discover: bool,
    /// Listeners on these ports are governed from the start, for every peer.
    pub ports: Vec<std::num::NonZeroU16>,
    pub max_connections: usize,
    /// A peer is a local user or a remote address.
    pub max_connections_per_peer: usize,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            discover: true,
            ports: Vec::new(),
            max_connections: 4096,
            max_connections_per_peer: 1024,
        }
    }
}

impl HttpSettings {
    pub fn check(&self) -> Result<(), &'static str> {
        match self.max_connections.min(self.max_connections_per_peer) {
            0 => Err("[http] max_connections and max_connections_per_peer must be above zero"),
            _ => Ok(()),
        }
    }
}
