//! HTTP listeners and connections, as the monitor offers them.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::process::ProcessKey;

/// A listening socket's inode, so the next program on its port is another listener.
pub type ListenerId = u64;

/// Never used twice by one monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ConnectionId(pub u64);

/// A client's connection, whose socket is enclosed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ConnectionFacts {
    pub id: ConnectionId,
    pub listener: ListenerId,
    /// The address that the client asked for.
    pub local: SocketAddr,
    pub peer: SocketAddr,
    /// `None` for a client on another host.
    pub dialer: Option<Dialer>,
}

/// Who made a connection from this host, as the kernel saw it when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialer {
    pub uid: u32,
    /// Known only within the scope.
    pub process: Option<ProcessKey>,
}

/// Stands for a method and a path, which may hold a secret. It is FNV-1a, which the kernel
/// programs compute as they read.
pub fn route(method: &[u8], path: &[u8]) -> u64 {
    let mut hash: u64 = 0xcbf2_9ce4_8422_2325;
    for &byte in method.iter().chain(b" ").chain(path) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    }
    hash
}
