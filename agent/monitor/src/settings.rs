//! What the monitor must know of the configuration and the command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use crate::sys::cgroup::Scope;

pub struct MonitorSettings {
    pub scope: Scope,
    /// Nothing in the scope may ever run ungoverned: it is killed instead.
    pub fails_closed: bool,
    /// The gate may have a server killed that cannot be spliced.
    pub kills_on_failure: bool,
    pub holds_per_second: u32,
    pub sessions_per_user: usize,
    pub exempt: Vec<String>,
    pub discovers_http: bool,
    pub http_ports: Vec<u16>,
    /// TLS connections to these hosts are reported. With none, no packet is looked at.
    pub known_hosts: Vec<String>,
    /// Those of them to which a hello is held back, for the gate to inspect or to deny.
    pub held_hosts: Vec<String>,
    /// Those of the held hosts that are denied.
    pub denied_hosts: Vec<String>,
    /// The gate may have the MCP settings in users' homes read.
    pub reads_client_settings: bool,
    pub control_socket: PathBuf,
    pub metrics_address: Option<SocketAddr>,
    pub policy: Option<PathBuf>,
    /// The keys and certificates that the gate may ask for.
    pub files: Vec<PathBuf>,
    /// The fleet store's Unix socket, which the gate may have no right to open.
    pub fleet_socket: Option<PathBuf>,
    /// Passed to the gate unread.
    pub gate_settings: Vec<u8>,
}
