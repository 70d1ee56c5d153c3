//! Records the connections to hosted servers that are not inspected.

use mcpfence_core::identity::{Caller, ProcessId, Transport};
use mcpfence_core::record::{Event, HostedRecord, Verdict};

use super::shared::Engine;
use crate::hosted;

impl Engine {
    /// This is no miss: nobody has asked for the host to be governed.
    pub(crate) fn contacted(&self, host: &str, caller: &Caller) {
        // A bridge is governed where it is called.
        if !hosted::is_bridge_to(caller, host) {
            self.remember(host, caller, false);
            self.record_connection(host, caller, Verdict::Allow, None);
        }
    }

    pub(crate) fn denied_host(&self, host: &str, caller: &Caller) {
        self.remember(host, caller, true);
        let reason = "the host is in neither `inspect` nor `allow` under [hosted]";
        self.record_connection(host, caller, Verdict::Deny, Some(reason));
    }

    pub(crate) fn record_connection(
        &self,
        host: &str,
        caller: &Caller,
        verdict: Verdict,
        reason: Option<&str>,
    ) {
        self.0.record(Event::Hosted(HostedRecord {
            shared: hosted::is_shared(host),
            reason: reason.map(Into::into),
            ..HostedRecord::new(&hosted::server_name(host), caller, verdict)
        }));
    }

    /// Whether a file in enforce mode applies to this caller's calls to the host.
    pub(crate) fn enforces(&self, host: &str, caller: &Caller) -> bool {
        let policy = self.0.policy.current();
        let (selection, _) = policy.select(&[hosted::server_name(host)], None, caller, None);
        selection.enforces()
    }

    pub(crate) fn has_session_with_server(&self, process: ProcessId) -> bool {
        let sessions = self.0.sessions.lock();
        let mut servers = sessions.values().map(|open| open.info.server_process);
        servers.any(|server| server == Some(process))
    }

    fn remember(&self, host: &str, caller: &Caller, is_denied: bool) {
        let server = hosted::server_name(host);
        let inventory = &self.0.inventory;
        inventory.update_sighting(&server, caller, Transport::Http, |sighting| {
            let contacts = sighting.uninspected.get_or_insert_default();
            contacts.add(caller);
            contacts.is_shared = hosted::is_shared(host);
            contacts.is_denied = is_denied;
        });
        self.0.evict_servers(caller.uid, &server);
    }
}
