//! Who is talking to whom, as the kernel tells it.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use crate::text;

/// A server's name as policies match it, such as `npm:@scope/package`. Always safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct ServerName(String);

impl ServerName {
    /// A user chooses the command line that a name comes from, so its size needs a bound.
    const MAX_BYTES: usize = 512;

    pub fn new(name: &str) -> Self {
        Self(text::clipped(&text::printable(name), Self::MAX_BYTES).to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Version 0.1.0 could take a word such as `PASSWORD=x` for a name.
    pub fn may_hold_secret(&self) -> bool {
        self.0.contains('=')
    }
}

impl From<String> for ServerName {
    fn from(name: String) -> Self {
        Self::new(&name)
    }
}

impl fmt::Display for ServerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One process of one boot: a pid alone can be reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: u32,
    /// Clock ticks since boot, as in /proc/PID/stat.
    pub start: u64,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Transport {
    Stdio,
    Http,
}

impl Transport {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// The client's side of a session. `None` means unknown, as for a peer on another host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    pub uid: Option<u32>,
    /// The account's name, or the uid in digits if it has none.
    pub user: Option<String>,
    pub groups: Option<Vec<String>>,
    /// The cgroup v2 path, from the root of the hierarchy.
    pub cgroup: Option<String>,
    pub home: Option<String>,
    pub process: Option<ProcessId>,
    /// The client's short process name, for display only.
    pub command: Option<String>,
    /// The client, named as a server would be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
}

/// The container that a process runs in. All of it is short and safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Container {
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// As its engine keeps it, with any registry and tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// As its cgroup names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
}

/// How a session reaches a server that reads a container's standard streams.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attachment {
    /// Tells these streams from all others on the host.
    pub streams: String,
    /// The engine's client, such as `docker run -i`, if it is known.
    pub engine_client: Option<ProcessId>,
}

/// One server among those of its name. A restart with the same set-up gives the same instance.
/// All of it is safe to print, and its secrets are masked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// A digest of its command line, directory and environment.
    pub id: String,
    /// A digest of its command line alone.
    pub command: String,
    /// A digest of its code, where unrelated code can have the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    pub arguments: Vec<String>,
    pub directory: String,
    /// The names in its environment.
    pub variables: Vec<String>,
    /// The variables and options whose names say that they hold a credential.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
}

/// What is known of a session when it opens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionInfo {
    /// Twelve random hex digits. A session keeps them across restarts of the daemon.
    pub id: String,
    pub transport: Transport,
    pub server: ServerName,
    /// What version 0.1.0 called the server, if that differs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_name: Option<ServerName>,
    /// For a server that is named by its image: the other names that a policy may know it by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<ServerName>,
    /// The server's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<Attachment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
    pub server_process: Option<ProcessId>,
    pub caller: Caller,
    /// The session was under way before we joined it, so its first calls have no record.
    pub adopted: bool,
    pub started: jiff::Timestamp,
}

impl SessionInfo {
    /// The server's name stands in where its process could not be looked at.
    pub fn instance_id(&self) -> &str {
        self.instance
            .as_ref()
            .map_or(self.server.as_str(), |it| &it.id)
    }

    /// The server's name, then its former one, and then the others.
    pub fn names(&self) -> Vec<ServerName> {
        let names = std::iter::once(&self.server).chain(&self.former_name);
        names.chain(&self.other_names).cloned().collect()
    }

    /// Only a hosted server has an instance and no process.
    pub fn is_hosted(&self) -> bool {
        self.server_process.is_none() && self.instance.is_some()
    }

    /// The server's, or else the client's.
    pub fn any_container(&self) -> Option<Arc<Container>> {
        self.container.clone().or(self.caller.container.clone())
    }

    /// The process that the client started: for a server in a container, the engine's client.
    pub fn launched_process(&self) -> Option<ProcessId> {
        self.engine_client().or(self.server_process)
    }

    pub fn engine_client(&self) -> Option<ProcessId> {
        self.attachment.as_ref()?.engine_client
    }
}

/// MCP traffic that we saw and could not govern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Miss {
    pub reason: MissReason,
    pub transport: Transport,
    pub server: Option<ServerName>,
    pub server_process: Option<ProcessId>,
    /// Its container is the server's, if that has one.
    pub caller: Caller,
    /// The server was ended rather than left to run ungoverned.
    pub killed: bool,
    pub detail: String,
}

impl Miss {
    /// For a server that was taken for a bystander, and then answered in MCP.
    pub fn of_late_answer(info: &SessionInfo) -> Self {
        Self {
            reason: MissReason::Escaped,
            transport: info.transport,
            server: Some(info.server.clone()),
            server_process: info.server_process,
            caller: Caller {
                container: info.any_container(),
                ..info.caller.clone()
            },
            killed: false,
            detail: "it was fed what no client sends, and so was left alone until it answered in \
                     MCP; its later requests are judged"
                .to_owned(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MissReason {
    /// The server ran on with bytes that were not judged. Its later requests are.
    Escaped,
    /// A debugger or tracer owns the server.
    Traced,
    /// The server is setuid, or the host's init.
    Privileged,
    /// The server's descriptors are not ones that root may safely write to.
    UnsafeChannel,
    /// MCP requests on a channel that has no single client at its other end.
    NoClient,
    SpliceFailed,
    /// The user is over a cap on holds, sessions or memory.
    OverLimit,
    /// The kernel's event buffer or one of its tables was full.
    EventLost,
    /// Versions that steered only their own network namespace gave this for a listener in another.
    OtherNamespace,
    /// An HTTP caller that may not cause a hold reached a server that is not steered yet.
    Stranger,
    /// MCP in `Content-Length` frames; or a governed HTTP listener also carries TLS, HTTP/2 or MCP
    /// over WebSocket; or HTTP on a Unix socket.
    Unreadable,
    /// A client in the scope called an HTTP server that is not.
    OutOfScope,
    /// A client of an inspected host does not accept our certificate, or we have none.
    Untrusted,
}

impl MissReason {
    pub const ALL: [Self; 13] = *Self::VARIANTS.as_array().unwrap();

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
