//! What is remembered of one user's connections to a hosted server.

use jiff::{SignedDuration, Timestamp};
use mcpfence_core::identity::Caller;
use serde::{Deserialize, Serialize};

use crate::engine::view::Coverage;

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
    /// The latest connection was refused.
    pub is_denied: bool,
}

impl Uninspected {
    pub fn add(&mut self, caller: &Caller) {
        self.last_seen = Timestamp::now();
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

    pub fn coverage(&self) -> (Coverage, Option<String>) {
        if self.is_denied {
            let reason = "connections to its host are denied by `others` under [hosted]";
            return (Coverage::Enforced, Some(reason.into()));
        }
        let mut reason = "seen over TLS, which is not read".to_owned();
        if self.is_shared {
            reason += "; the host serves more than MCP, so this may be other use";
        }
        (Coverage::NotCovered, Some(reason))
    }
}
