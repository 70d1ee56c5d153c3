//! The exchange about one held process. The gate leads it, and can name no other process in it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::container::StreamsId;
use crate::http::{ConnectionFacts, ListenerId};
use crate::process::ProcessFacts;
use crate::session::SessionId;

/// What the kernel programs did about a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldKind {
    /// The process has not run on the bytes.
    Stopped,
    /// It runs on: a shell would have taken a stop for Ctrl-Z.
    Running,
    Traced,
    Privileged,
    OverLimit,
    /// An HTTP request from another user or host, who must not be able to stop a process.
    Stranger,
    OtherNamespace,
    /// An HTTP request to a listener that cannot be steered.
    Untracked,
    UnixSocket,
}

/// A process has read something like a request from its standard input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldInput {
    pub process: ProcessFacts,
    pub uid: u32,
    pub kind: HoldKind,
    /// The start of the first read, as the kernel saw it.
    pub window: InputBytes,
    /// All of the held reads. Empty unless the process is stopped.
    pub reads: InputBytes,
    /// How many bytes it has read from this input so far.
    pub consumed: u32,
    /// It has read what no client sends, here or before.
    pub fed_other: bool,
    /// The reader of this input was taken for a bystander before.
    pub was_bystander: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputBytes {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// They continue a line of which the process has the start.
    pub mid_line: bool,
}

/// A server has read something like an MCP request from a connection that did not pass the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldRequest {
    pub process: ProcessFacts,
    pub uid: u32,
    pub kind: HoldKind,
    pub address: SocketAddr,
    /// `None` if it has stopped listening.
    pub listener: Option<ListenerId>,
}

/// A client's hello to a host that is inspected or denied is held back. The client runs on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldHello {
    pub client: ProcessFacts,
    pub uid: u32,
    pub host: String,
    /// The last four bytes of the hello's random, by which it is known again behind a proxy.
    pub random: [u8; 4],
    /// Its standard input is watched for a first request.
    pub is_watched: bool,
}

/// The addresses of a hosted server's connection, as its client made it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TakenHello {
    pub client: SocketAddr,
    /// The server's, or a proxy's.
    pub server: SocketAddr,
}

/// Each variant names its answer. One that is out of turn ends the gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HoldAsk {
    /// `Result<Option<FarEnds>, HoldError>`, with `None` if it has closed its input or output.
    FindClient,
    /// [`Peeked`]. Only after `FindClient`.
    Peek,
    /// `Result<InForce, HoldError>`: as [`crate::message::Ask::Restrict`]. Only after `FindClient`.
    Restrict,
    /// `Result<NewChannels, HoldError>`, with the session's four descriptors. Only after
    /// `FindClient`. The process makes new channels, and does not use them yet.
    MakeChannels,
    /// `Result<Option<String>, HoldError>`. Only after `MakeChannels`. After an error nothing has
    /// changed. A text says why the swap failed halfway, for which the process was killed.
    SwapChannels {
        #[serde(with = "serde_bytes")]
        description: Vec<u8>,
        /// The description has all the bytes that the gate holds.
        is_whole: bool,
    },
    /// `Result<bool, HoldError>`: whether the listener's connections may be relayed.
    OpenListener,
    /// `Result<TakenConnection, HoldError>`. Only after `OpenListener`.
    TakeConnection,
    /// `Result<TakenHello, HoldError>`, with a connection to the client, from which the hello can
    /// be read, and the one to the server, on which nothing of it was sent. Only for a hello.
    TakeOver,
    /// The length of the hold, as an `Option<Duration>`. This ends the exchange.
    Release(Release),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    /// Its next read may be held again.
    Undecided,
    /// Its input is never held again.
    Dismiss,
    /// Only MCP's own methods are held from now on.
    UntilMcp,
    /// The same, and it is taken for a bystander.
    Bystander(Watch),
    /// An engine's client, whose requests may be judged in its container. Its input stays as it is.
    Attached(Watch),
    /// It is watched no more, while the next program on its input is.
    Unwatch,
    /// The configuration exempts its program.
    Exempt,
    /// It cannot be governed. The monitor obeys only if `on_failure` says to kill.
    Kill { dismiss: bool },
    /// For a hello: its connection is reset. Any other release lets it go to the server.
    Reset,
}

/// Whether a bystander's next writes are reported, in case it answers in MCP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    AsBefore,
    Stop,
    /// Until it reads more than the gate has seen, of which `unread` bytes are still to be read.
    Start {
        unread: u32,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FarEnds {
    pub peer: FarEnd,
    /// Its parent is a shell that can write to the same output after it.
    pub shares_output_with_shell: bool,
    /// The process is in a container, and its peer only carries these streams for an engine.
    pub behind: Option<StreamsId>,
    /// The process is attached to these streams, and we can hold whatever reads them.
    pub attached_to: Option<StreamsId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FarEnd {
    /// Writes the input and reads the output.
    Client(ProcessFacts),
    /// Writes the input, while the output goes elsewhere.
    Feeder(ProcessFacts),
    /// Reads the output of a pipeline, or is merely the parent. `None` if it is another user's.
    Onlooker(Option<ProcessFacts>),
}

/// What waits in the input, behind the held reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Peeked {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Its writer is done.
    pub has_ended: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewChannels {
    pub id: SessionId,
    /// The index of its cell.
    pub slot: usize,
    /// How the kernel programs know the server's new input.
    pub server_input: u64,
    /// What the process will read again.
    pub reads: InputBytes,
    /// At least one thread waits to read again.
    pub has_reader: bool,
    /// A thread has run on with other bytes.
    pub escaped: bool,
    /// The process was running before we watched it, and these are the first reads that we saw.
    pub is_first_seen: bool,
    /// It may have read requests before these.
    pub has_past: bool,
    /// Its reads wait when there is nothing to read.
    pub is_blocking: bool,
    /// The rest of the writes that the stop cut short.
    #[serde(with = "serde_bytes")]
    pub unwritten: Vec<u8>,
}

/// The client's socket is enclosed if there is a connection. So is the one that the server has in
/// its place, if the server is busy with a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TakenConnection {
    pub connection: Option<ConnectionFacts>,
    /// What the server read and did not act on.
    #[serde(with = "serde_bytes")]
    pub read: Vec<u8>,
    /// The server has been kept from every byte of the request.
    pub is_whole: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldError {
    pub cause: HoldErrorCause,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HoldErrorCause {
    /// Root may not use its descriptors.
    UnsafeChannel,
    Ended,
    Traced,
    /// The connection got through while no daemon was there.
    Escaped,
    /// The takeover failed halfway, and the connection is reset.
    Broken,
    /// Its user has too many sessions.
    OverLimit,
    Other,
}
