//! What the relay needs of the kernel and of /proc.

use std::io;
use std::net::{SocketAddr, TcpListener};

use mcpfence_core::identity::{Caller, ProcessId};
use serde::{Deserialize, Serialize};

use crate::relay::Server;

/// A listening socket's inode, so the next program on its port is another listener.
pub type ListenerId = u64;

/// Who made a connection from this host, as the kernel saw it when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialer {
    pub uid: u32,
    /// Known only within the scope.
    pub process: Option<ProcessId>,
}

pub trait HttpHost: Send + Sync {
    /// Starts the steering, and returns the sockets on which steered connections land.
    fn start_steering(&self) -> anyhow::Result<Vec<TcpListener>>;

    /// The listener in the scope that a connection to `address` is meant for.
    fn listener_at(&self, address: SocketAddr) -> Option<ListenerId>;

    /// Who listens there. `None` if it must not be relayed to. May block.
    fn server_at(&self, address: SocketAddr) -> Option<Server>;

    /// Sends the listener's new connections to us, or no longer does.
    fn steer(&self, listener: ListenerId, steered: bool);

    /// Holds the listener no more for requests to this route, which is not MCP.
    fn ignore(&self, listener: ListenerId, route: u64);

    fn dialer(&self, from: SocketAddr, to: SocketAddr) -> Option<Dialer>;

    /// The client's process, for a connection that is older than we are. Slow.
    fn find_process(&self, from: SocketAddr, to: SocketAddr) -> Option<ProcessId>;

    /// May block.
    fn caller(&self, dialer: Dialer) -> Caller;

    fn is_running(&self, process: ProcessId) -> bool;

    /// Lets our connection from `from` reach the server, which is to see `client` as its peer.
    fn stand_in(&self, from: SocketAddr, to: SocketAddr, client: SocketAddr) -> io::Result<()>;

    /// Undoes [`Self::stand_in`], while we still own the address `from`. A server that has yet to
    /// read the request must go on seeing the client that is `left_behind`.
    fn stand_down(&self, from: SocketAddr, to: SocketAddr, left_behind: Option<SocketAddr>);
}
