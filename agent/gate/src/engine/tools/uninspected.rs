//! What is remembered of one user's connections to a hosted server.

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::Caller;
use serde::{Deserialize, Serialize};

const MAX_CLIENTS: usize = 8;
/// A client that keeps connecting is reported each hour, so after this long it has stopped.
const OLD_AFTER: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Uninspected {
    pub last_seen: Timestamp,
    /// The latest first.
    pub clients: Vec<String>,
    /// The host serves more than MCP.
    pub is_shared: bool,
}

impl Uninspected {
    pub fn add(&mut self, caller: &Caller, is_shared: bool) {
        self.last_seen = Timestamp::now();
        self.is_shared = is_shared;
        let program = caller.program.as_ref().map(ToString::to_string);
        if let Some(client) = program.or(caller.command.clone()) {
            self.clients.retain(|other| *other != client);
            self.clients.insert(0, client);
            self.clients.truncate(MAX_CLIENTS);
        }
    }

    /// Whether a governed session of this name shows that the user has moved to a bridge.
    pub fn is_old(&self) -> bool {
        Timestamp::now().duration_since(self.last_seen) > OLD_AFTER
    }

    pub fn reason(&self) -> &'static str {
        if self.is_shared {
            "seen over TLS, which is not read; the host serves more than MCP, so this may be other use"
        } else {
            "seen over TLS, which is not read"
        }
    }
}
