//! Records the connections to hosted servers, which are seen and not read.

use mcpfence_core::identity::{Caller, ServerName, Transport};
use mcpfence_core::record::{Event, HostedRecord};

use super::shared::Engine;
use crate::hosted;

impl Engine {
    /// This is no miss: nobody has asked for the host to be governed.
    pub(crate) fn contacted(&self, host: &str, caller: &Caller) {
        let server = ServerName::new(&format!("url:{host}"));
        // A bridge has the name of the server that it leads to, and is governed where it is called.
        let client = caller.program.as_ref().map(ServerName::as_str);
        if client.and_then(hosted::host_of) == Some(host) {
            return;
        }
        let is_shared = hosted::is_shared(host);
        let inventory = &self.0.inventory;
        inventory.update_sighting(&server, caller, Transport::Http, |sighting| {
            let contacts = sighting.uninspected.get_or_insert_default();
            contacts.add(caller, is_shared);
        });
        self.0.evict_servers(caller.uid, &server);
        let record = HostedRecord::new(&server, caller, is_shared);
        self.0.record(Event::Hosted(record));
    }
}
