//! The messages that are not about one hold.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::confine::{Layer, NetworkRule};
use crate::hold::{HeldHello, HeldInput, HeldRequest};
use crate::http::{ConnectionFacts, ConnectionId, ListenerId};
use crate::process::{Account, Invocation, ProcessFacts, ProcessKey};
use crate::session::{SessionId, StoredSession, Toward};

/// How long the kernel programs go on holding processes after the gate's last beat.
pub const LEASE: Duration = Duration::from_secs(5);

/// The gate's first message. Enclosed are a socket for [`Ask::OpenSocket`], the state directory,
/// the cells, and the metrics listener if there is one. One [`Notice::Resumed`] follows for each
/// stored session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateStart {
    pub account: Account,
    pub monitor_pid: u32,
    /// `host`, or a cgroup's directory.
    pub scope: String,
    /// A path to the state directory that no other user can redirect, if it has one.
    pub state_dir: Option<PathBuf>,
    pub policy: Option<PathBuf>,
    /// The gate's own settings, which mean nothing to the monitor.
    #[serde(with = "serde_bytes")]
    pub settings: Vec<u8>,
    /// The scope is one command, which must never run ungoverned.
    pub fails_closed: bool,
    /// What the first gate of this monitor said in [`GateReport::Ready`], unless this is the first.
    pub first_seq: Option<u64>,
    pub stored_sessions: usize,
}

/// From the monitor. Nothing answers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// Enclosed is the socket for the exchange about this hold.
    HeldInput(Box<HeldInput>),
    /// The same.
    HeldRequest(Box<HeldRequest>),
    /// The same.
    HeldHello(Box<HeldHello>),
    /// A watched bystander wrote these bytes to its output.
    Wrote {
        process: ProcessKey,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// A client in the scope has called a server outside it.
    CalledOutside {
        client: Option<Box<ProcessFacts>>,
        uid: u32,
        address: SocketAddr,
    },
    /// A client has opened TLS to a known host.
    Contacted {
        client: Box<ProcessFacts>,
        host: String,
    },
    Connection(ConnectionFacts),
    /// Enclosed is a connection to the control socket, which this user made.
    ControlConnection {
        uid: u32,
        gids: Vec<u32>,
    },
    Resumed(StoredSession),
    /// Each gate is told of it until one has answered its number with [`GateReport::Recorded`].
    Missed(u64, Box<MonitorMiss>),
    /// The lease lapsed after this renewal.
    Stalled {
        since: SystemTime,
    },
    /// SIGHUP.
    Reload,
    /// The gate saves its sessions, closes the trail and exits.
    Stop(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    Stop,
    Off,
    Restart,
    /// The one command of the scope has ended.
    Exit,
}

/// Traffic that the monitor had to let go without the gate's word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MonitorMiss {
    pub cause: MonitorMissCause,
    pub is_http: bool,
    pub process: Option<ProcessKey>,
    /// For its name, since it may have ended.
    pub invocation: Option<Invocation>,
    pub uid: Option<u32>,
    pub killed: bool,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MonitorMissCause {
    Escaped,
    SpliceFailed,
    OverLimit,
    EventLost,
}

/// From the gate. Nothing answers it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GateReport {
    /// It has taken up the stored sessions. The trail's last record before it started had this number.
    Ready {
        first_seq: u64,
    },
    /// Why it cannot start.
    Failed(String),
    /// Sent each second, once the trail is written.
    Beat,
    /// One direction has ended. The monitor's copies would hide that from the other side.
    Closed(SessionId, Toward),
    Ended(SessionId),
    /// The gate is done with the socket that [`Ask::Dial`] gave it under this number.
    HungUp {
        dial: u64,
        is_answered: bool,
    },
    ConnectionEnded(ConnectionId),
    Recorded(u64),
    /// Answers [`Notice::Stop`]. From here on, a message may be large.
    Stopping,
    Saved {
        id: SessionId,
        #[serde(with = "serde_bytes")]
        description: Vec<u8>,
    },
    /// The last message. It carries the counts of a command's calls.
    Stopped(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// From the gate. Each variant names its answer, which is empty or false for anything that the
/// monitor has not offered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    /// `()`, with another socket for asks enclosed.
    OpenSocket,
    /// `Option<ProcessFacts>`.
    Describe(ProcessKey),
    /// `Option<String>`.
    Cgroup(ProcessKey),
    /// `Option<Invocation>`.
    Parent(ProcessKey),
    /// `Vec<ProcessKey>`: its ancestors, which are not offered by this.
    Ancestors(ProcessKey),
    /// `Vec<ProcessKey>`: those at the far ends of its Unix sockets, which are not offered by this.
    SocketPeers(ProcessKey),
    /// `bool`: whether one of its threads runs, or waits for a processor or a disk.
    IsBusy(ProcessKey),
    /// `Option<String>`: its working directory, from its own root.
    Directory(ProcessKey),
    /// `Option<String>`: where an absolute path to a file leads, with the process's rights.
    RealPath(ProcessKey, String),
    /// `Option<String>`: the same for a server, and also for a file that is yet to be made.
    Resolve(ProcessKey, String),
    /// `Option<Resolutions>`: the same for many paths.
    ResolveAll(ProcessKey, Vec<String>),
    /// `Option<Vec<Option<FolderStamp>>>`, as a server sees these folders.
    Stamps(ProcessKey, Vec<String>),
    /// `Option<bool>`: whether a path exists for a server. A link at its end is not followed.
    Exists(ProcessKey, String),
    /// `Option<ContainerFacts>`.
    Container(ProcessKey),
    /// `Option<Vec<MountFacts>>`, for a server, in the order in which they were made.
    Mounts(ProcessKey),
    /// `Option<Result<Vec<u8>, String>>`: a reader's answer to this question about a server's code.
    /// Slow.
    Code(ProcessKey, Vec<u8>),
    /// `Option<Result<InForce, String>>`: begins to follow a server's process tree.
    Follow {
        server: ProcessKey,
        /// What the tree does is reported.
        is_watched: bool,
    },
    /// `EffectBatch`.
    Effects,
    /// `Option<ServerSetup>`.
    Setup(ProcessKey),
    /// `Option<Result<(), String>>`: opens the paths of these layers with the server's rights, for
    /// a `Restrict` that follows.
    OpenLayers {
        server: ProcessKey,
        baseline: Layer,
        layers: Vec<Layer>,
    },
    /// `Option<Result<InForce, String>>`: has a server, and the children that it has, take on the
    /// layers that were opened. That cannot be undone.
    Restrict(ProcessKey),
    /// `Option<Result<InForce, String>>`, for a server that is followed. `None` lifts its limit.
    LimitNetwork(ProcessKey, Option<Vec<NetworkRule>>),
    /// `()`: its input is never held again.
    Dismiss(ProcessKey),
    /// `()`: as [`crate::hold::Release::Unwatch`].
    Unwatch(ProcessKey),
    /// `()`: offers the two ends of a stored session again, if they hold its channels.
    Reclaim {
        id: SessionId,
        server: Option<ProcessKey>,
        client: Option<ProcessKey>,
        /// For a server in a container.
        engine_client: Option<ProcessKey>,
        server_input: u64,
    },
    /// `Vec<ListenerId>`: the offered listeners that still listen.
    Listeners,
    /// `Option<Option<ProcessFacts>>`: who listens. The outer `None` if it may not be relayed to.
    Server(ListenerId),
    /// `Option<SocketAddr>`: where it is bound, if that is in our own network namespace.
    BoundTo(ListenerId),
    /// `()`: sends the listener's new connections to the gate, or no longer does.
    Steer(ListenerId, bool),
    /// `()`: holds the listener no more for requests to this route.
    Ignore(ListenerId, u64),
    /// `Option<u64>`, with a socket that connects to the server in the client's place.
    Dial(ConnectionId),
    /// `Option<ProcessKey>`: the client of a connection that is older than the monitor. Slow.
    FindDialer(ConnectionId),
    /// `PolicyFiles`. Unless it is a reload, a gate gets what the gate before it had.
    Policy { is_reload: bool },
    /// `Option<PolicyFiles>`, for a path that root has just sent to the control socket.
    Overlay(PathBuf),
    /// `Result<Vec<u8>, String>`, for a file that the settings name.
    SettingsFile(PathBuf),
    /// `Option<PathBuf>`: where the cgroup hierarchy is mounted.
    CgroupMount,
    /// `Vec<PathBuf>`: where the paths in the `exempt` setting lead.
    ExemptPaths,
    /// `Result<(), String>`, with a connection to the fleet store's Unix socket.
    FleetSocket,
    /// `Vec<HomeReport>`, for each home in the scope, or for those of one user. Slow.
    ClientSettings { only_uid: Option<u32> },
    /// [`MonitorStatus`].
    Status,
}

/// Counts are since the monitor started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MonitorStatus {
    pub holds_open: u64,
    pub watched: u64,
    /// The entries in the kernel's table of dismissed channels.
    pub dismissed_channels: u64,
    pub dismissed: u64,
    pub losses: Losses,
    pub has_guardian: bool,
    pub gate_restarts: u64,
    /// Connections that could not be checked for a known host, or whose report found no room.
    pub lost_contacts: u64,
    /// Children of servers that found no room in the kernel's table, and so are not followed.
    pub lost_children: u64,
    /// Why no connection to a hosted server is seen.
    pub hosted_error: Option<String>,
}

/// What the kernel programs did not see, or had no room for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    pub holds: u64,
    pub watches: u64,
    /// System calls on which the kernel did not run our hook, because it was running already.
    pub skipped: u64,
}
