//! What a server is confined to.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

/// What the kernel's table takes for one server.
pub const MAX_NETWORK_RULES: usize = 256;

/// What one policy file lets a server reach, beside the baseline. Paths are as the server sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub file: String,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Folders within which it may read names, and nothing else.
    #[serde(default)]
    pub list: Vec<String>,
    /// What the file names and the layer lacks, each with the cause.
    pub left_out: Vec<String>,
}

/// What the kernel has been made to enforce for one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InForce {
    /// Each is on every thread.
    pub layers: Vec<Layer>,
    /// The version of Landlock with which they were made.
    pub landlock: u32,
    pub network: Option<Vec<NetworkRule>>,
}

/// What a baseline must know of a server beside its command line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerSetup {
    /// Its own number in its own /proc.
    pub inner_pid: u32,
    /// The certificates that its variables name.
    pub certificates: Vec<String>,
    /// The folders of installed Python packages from which it has loaded native code.
    pub python_sites: Vec<String>,
    pub search_path: Option<String>,
    pub name_servers: Vec<IpAddr>,
}

/// IPv4 is written as IPv6 writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NetworkRule {
    pub address: Ipv6Addr,
    /// How many of the address's bits count.
    pub prefix: u8,
    /// Zero for any.
    pub port: u16,
}

impl NetworkRule {
    /// `prefix` counts within the address's own family. With none, all of it counts.
    pub fn new(address: IpAddr, prefix: Option<u8>, port: u16) -> Self {
        let (address, prefix) = match address {
            IpAddr::V4(v4) => (v4.to_ipv6_mapped(), prefix.map(|it| it.saturating_add(96))),
            IpAddr::V6(v6) => (v6, prefix),
        };
        Self {
            address,
            prefix: prefix.unwrap_or(128),
            port,
        }
    }

    pub fn mask(self) -> Ipv6Addr {
        let host_bits = u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0);
        Ipv6Addr::from_bits(!host_bits)
    }

    pub fn allows(self, to: SocketAddr) -> bool {
        self.has_addresses_of(Self::new(to.ip(), None, 0)) && [0, to.port()].contains(&self.port)
    }

    /// What both allow.
    pub fn and(self, other: Self) -> Option<Self> {
        let port = self.port.max(other.port);
        if self.port != other.port && self.port.min(other.port) != 0 {
            None
        } else if self.has_addresses_of(other) {
            Some(Self { port, ..other })
        } else if other.has_addresses_of(self) {
            Some(Self { port, ..self })
        } else {
            None
        }
    }

    fn has_addresses_of(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.address & self.mask() == other.address & self.mask()
    }
}

impl std::fmt::Display for NetworkRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.address.to_ipv4_mapped(), self.prefix) {
            (_, 0) => write!(f, "*")?,
            (Some(v4), 128) => write!(f, "{v4}")?,
            (Some(v4), prefix @ 96..) => write!(f, "{v4}/{}", prefix - 96)?,
            (_, 128) => write!(f, "[{}]", self.address)?,
            (_, prefix) => write!(f, "[{}/{prefix}]", self.address)?,
        }
        match self.port {
            0 => Ok(()),
            port => write!(f, ":{port}"),
        }
    }
}
