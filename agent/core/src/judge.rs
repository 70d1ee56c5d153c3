//! What a relay asks about the traffic that it carries. The policy engine answers.

use serde::{Deserialize, Serialize};

use crate::identity::{Miss, ProcessId, ServerName, SessionInfo};
use crate::json::Json;
use crate::record::{FindingRecord, Remedy};
use crate::risk::BlanketHints;
use crate::secret::Secret;

/// The source of one [`Judge`] for each session.
pub trait Judges: Send + Sync {
    /// Records the session's start. Dropping the judge records its end.
    fn open(&self, info: SessionInfo) -> Box<dyn Judge>;

    /// Takes a session back after a restart of the daemon, with its id and its counters.
    fn resume(&self, info: SessionInfo) -> Box<dyn Judge>;

    /// Opens a session with a process that may be no server. It leaves no record until the
    /// process answers, or a call or a refusal must be recorded.
    fn open_on_trial(&self, info: SessionInfo) -> Box<dyn Judge> {
        self.open(info)
    }

    /// Whether a policy names this server, or it has answered this user in MCP before.
    /// `command` is [`crate::identity::Instance::command`].
    fn knows_server(
        &self,
        _names: &[ServerName],
        _command: &str,
        _uid: Option<u32>,
        _process: Option<ProcessId>,
    ) -> bool {
        false
    }

    /// Remembers that a server has answered in MCP.
    fn answered(&self, _info: &SessionInfo) {}

    /// Reports that a server's listener on this port is governed, for every peer.
    fn listener_governed(&self, _info: &SessionInfo, _port: u16) {}

    /// Records and counts traffic that could not be governed.
    fn missed(&self, miss: Miss);
}

/// The policy and the audit trail, as one session sees them.
pub trait Judge: Send {
    /// Whether a file in enforce mode applies now. If none does, no byte is refused or changed.
    fn enforcing(&mut self) -> bool;

    /// Whether [`Self::decide`] may wait on path resolution or the fleet store, and so must not
    /// be called on an event loop.
    fn may_block(&mut self) -> bool;

    /// Whether it may block only on paths, which as a rule are resolved at once.
    fn waits_only_for_paths(&mut self) -> bool {
        false
    }

    /// Comes before each payload from the client, where it may wait if [`Self::may_block`] says so.
    fn prepare(&mut self) {}

    /// Judges a call. Its audit line is written before this returns.
    fn decide(&mut self, call: &Call<'_>) -> Decision;

    /// Whether the call would be forwarded and cost nothing. This records nothing.
    fn is_free(&mut self, _call: &Call<'_>) -> bool {
        false
    }

    /// Reports that a process on trial has answered in MCP. `is_late` says that it had been taken
    /// for a bystander, so that calls may have passed unjudged.
    fn answered(&mut self, _is_late: bool) {}

    /// Reports that the server sent a call back unrun, for the client to repeat. [`Self::finished`]
    /// follows.
    fn turned_back(&mut self, _ticket: Ticket) {}

    /// Reports that an allowed call was not forwarded after all, because another resource of the
    /// same subscription was stopped. [`Self::finished`] follows.
    fn not_forwarded(&mut self, _ticket: Ticket) {}

    /// Reports how a forwarded call ended, once for each ticket.
    fn finished(&mut self, ticket: Ticket, outcome: Outcome);

    /// Reports a message that servers would not all read alike, also if it was only observed.
    fn refused(&mut self, refusal: &Refusal);

    /// Whether tools may be hidden, so that a list must be held back until it is filtered.
    fn wants_lists_whole(&mut self) -> bool;

    /// Reports the blanket hints of the list whose tools are [`Self::listed`] next. Each page of a
    /// long list counts as a list.
    fn list_begins(&mut self, _blanket: BlanketHints) {}

    /// Reports one tool of a `tools/list` result, and returns false to hide it. The definition
    /// is the server's word: it may repeat keys and be nested to any depth.
    fn listed(&mut self, tool: Json<'_>) -> bool;

    /// Reports whether the server's answer to `initialize` had the capability `tools.listChanged`.
    /// The judge keeps that, since it outlasts a time in which the session is only copied.
    fn set_list_changed_capability(&mut self, _has_it: bool) {}

    fn has_list_changed_capability(&mut self) -> bool {
        false
    }

    /// Whether a tool that was [`Self::listed`] has since been hidden, or shown again. Each change
    /// is reported once.
    fn shown_tools_changed(&mut self) -> bool {
        false
    }

    /// Reports what a peer says of itself.
    fn introduced(&mut self, introduction: &Introduction);

    /// Reports that the server has asked its client for something, judged or not.
    fn asked(&mut self, _kind: CallKind) {}

    /// Reports what an HTTP server's response showed of its authentication.
    fn saw_access(&mut self, _access: HttpAccess) {}

    /// Reports the URIs of the roots that the client gave the server.
    fn roots_listed(&mut self, _uris: Vec<String>) {}

    /// What is done with the next payload from the server.
    fn screening(&mut self) -> Screening {
        Screening::default()
    }

    /// The secrets in a part of a server's payload, in order. `tool` is the one that it answers for.
    fn find_secrets(&mut self, _text: &[u8], _tool: Option<&str>) -> Vec<Exposure> {
        Vec::new()
    }

    /// Reports a finding, whose party the judge fills in.
    fn found(&mut self, _finding: FindingRecord) {}

    /// Reports the server's `instructions`, and returns false to take them out.
    fn instructed(&mut self, _instructions: Json<'_>) -> bool {
        true
    }

    /// Lets go of a session that the next daemon will resume, with no record of an end.
    fn suspend(self: Box<Self>);
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Screening {
    pub secrets: bool,
    /// What the server asks of the client is judged.
    pub requests: bool,
    /// Either of those may change a payload.
    pub changes: bool,
    pub hides_instructions: bool,
}

impl Screening {
    pub fn is_on(self) -> bool {
        self.secrets || self.requests
    }
}

/// A secret from a server, and what the policy does about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exposure {
    pub secret: Secret,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HttpAccess {
    pub auth: HttpAuth,
    /// The server has turned the request away for want of a credential.
    pub was_refused: bool,
    /// Whether it listens where other hosts can reach it, if that is known.
    pub beyond_loopback: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HttpAuth {
    /// It has answered a request that had no credential.
    Open,
    Token,
    /// It has sent a client to an authorization server.
    OAuth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CallKind {
    Tool,
    Prompt,
    /// A read or a subscription.
    Resource,
    Sampling,
    Elicitation,
    Roots,
}

impl CallKind {
    /// What a server may ask of its client, with the method.
    pub const SERVER_REQUESTS: [(Self, &str); 3] = [
        (Self::Sampling, "sampling/createMessage"),
        (Self::Elicitation, "elicitation/create"),
        (Self::Roots, "roots/list"),
    ];

    pub fn of_server_request(method: &str) -> Option<Self> {
        let mut known = Self::SERVER_REQUESTS.into_iter();
        Some(known.find(|(_, name)| *name == method)?.0)
    }

    pub fn is_server_request(self) -> bool {
        matches!(self, Self::Sampling | Self::Elicitation | Self::Roots)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
            Self::Sampling => "sampling",
            Self::Elicitation => "elicitation",
            Self::Roots => "roots",
        }
    }
}

/// A request that the policy governs. Its text is straight off the wire: unbounded and not safe
/// to print.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub kind: CallKind,
    pub method: &'a str,
    /// The tool's or the prompt's name, the resource's URI, or a server's method, unescaped.
    pub name: &'a str,
    /// Always an object: `params.arguments`, a server's `params`, or one that holds a resource's `uri`.
    pub args: Option<Json<'a>>,
    /// The request's id as written. Empty if it has none, which only observe mode lets by.
    pub id: &'a str,
    /// The whole message as written, without its line ending.
    pub raw: &'a [u8],
    /// The retry of a call to which we saw the server answer `input_required`.
    pub continuation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Forward(Ticket),
    /// `text` is what the model is told.
    Deny {
        text: String,
    },
}

/// Ties a call's outcome to its record. It outlives a restart of the daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// The sequence number of the call's record.
    pub seq: u64,
    pub started: jiff::Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    /// A result with `isError`.
    ToolError,
    /// A JSON-RPC or HTTP error.
    Error,
    InputRequired,
    Cancelled,
    /// No reply was seen.
    Unanswered,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Error => "error",
            Self::InputRequired => "input_required",
            Self::Cancelled => "cancelled",
            Self::Unanswered => "unanswered",
        }
    }
}

/// A client message that cannot be judged safely.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub rule: RefusalRule,
    /// Short, safe to print, and free of the message's values.
    pub detail: String,
    /// False if the message was forwarded all the same, because nothing is enforced.
    pub enforced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalRule {
    /// Not exactly one strict JSON value on its line.
    Malformed,
    /// A repeated key, or a case variant of one that matters.
    AmbiguousKey,
    /// Valid JSON that is not clearly one request, notification or response.
    AmbiguousMessage,
    /// Past the limit of size or depth.
    TooLarge,
    /// An HTTP body in an encoding or a charset that we do not read.
    Encoding,
}

impl RefusalRule {
    pub const ALL: [Self; 5] = [
        Self::Malformed,
        Self::AmbiguousKey,
        Self::AmbiguousMessage,
        Self::TooLarge,
        Self::Encoding,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::AmbiguousKey => "ambiguous_key",
            Self::AmbiguousMessage => "ambiguous_message",
            Self::TooLarge => "too_large",
            Self::Encoding => "encoding",
        }
    }
}

/// A peer's own word, for display only. Each field is short and safe to print; `None` says
/// nothing new.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Introduction {
    /// The client's name and version.
    pub client: Option<String>,
    /// The server's name and version.
    pub server: Option<String>,
    pub protocol: Option<String>,
    /// What the server offers beside tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offers: Option<Offers>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offers {
    pub resources: bool,
    pub prompts: bool,
}
