//! Remembers which clients cannot be inspected, and says what would cure that.
//!
//! It goes by user, host and the client's name, so that one script does not let off all that Node
//! runs. A client that just hangs up is reported as "probably" untrusting.

use std::time::Duration;

use mcpfence_core::identity::{Caller, ProcessId};

use super::expiring::Expiring;

/// After this, a client that was passed unread is tried again, in case it has been cured.
const PASS_FOR: Duration = Duration::from_secs(600);
const TRUST_FOR: Duration = Duration::from_secs(24 * 3600);
/// A client that keeps trying is recorded this often.
const QUIET_FOR: Duration = Duration::from_secs(60);

/// A user, a client as it is named, and a host. By its program alone, one script would stand for
/// all that Node runs. Each container has trust of its own, so its id is the last part.
type ClientKey = (Option<u32>, Option<String>, String, Option<String>);

pub(crate) struct Distrust {
    failures: Expiring<ClientKey, String>,
    trusting: Expiring<(Option<ProcessId>, String), ()>,
    recorded: Expiring<(Option<ProcessId>, String, String), ()>,
}

impl Default for Distrust {
    fn default() -> Self {
        Self {
            failures: Expiring::new(PASS_FOR),
            trusting: Expiring::new(TRUST_FOR),
            recorded: Expiring::new(QUIET_FOR),
        }
    }
}

impl Distrust {
    /// Why this client's last connection failed, unless this very process has had one that worked.
    pub fn last_failure(&self, caller: &Caller, host: &str) -> Option<String> {
        let failure = self.failures.get(&client_key(caller, host));
        failure.filter(|_| !self.has_trusted(caller, host))
    }

    pub fn failed(&self, caller: &Caller, host: &str, why: String) {
        self.failures.insert(client_key(caller, host), why);
    }

    pub fn has_trusted(&self, caller: &Caller, host: &str) -> bool {
        self.trusting.get(&(caller.process, host.into())).is_some()
    }

    pub fn trusted(&self, caller: &Caller, host: &str) {
        self.trusting.insert((caller.process, host.into()), ());
    }

    /// False if the same was recorded of this process a moment ago.
    pub fn is_news(&self, caller: &Caller, host: &str, what: &str) -> bool {
        let key = (caller.process, host.to_owned(), what.to_owned());
        let is_news = self.recorded.get(&key).is_none();
        if is_news {
            self.recorded.insert(key, ());
        }
        is_news
    }
}

fn client_key(caller: &Caller, host: &str) -> ClientKey {
    let client = caller.program.as_ref().map(ToString::to_string);
    let container = caller.container.as_ref().map(|it| it.id.clone());
    (caller.uid, client, host.to_owned(), container)
}

/// `program` is the path of what runs, which for a script is its interpreter.
pub(crate) fn cure(program: &str) -> &'static str {
    let name = program.rsplit('/').next().unwrap_or(program);
    if name.starts_with("node") || name.starts_with("bun") || ["code", "cursor"].contains(&name) {
        "start it anew with NODE_EXTRA_CA_CERTS naming a file that has mcpfence's roots, as a new login does after `mcpfence trust install`"
    } else if name.starts_with("python") {
        "start it anew with SSL_CERT_FILE, and REQUESTS_CA_BUNDLE if it has that, naming the system's bundle after `mcpfence trust install`"
    } else if name == "java" {
        "add the roots that `mcpfence trust status` lists to its trust store with keytool"
    } else {
        "run `mcpfence trust install` and start it anew; if it has built-in or pinned roots, reach the server through a stdio bridge"
    }
}
