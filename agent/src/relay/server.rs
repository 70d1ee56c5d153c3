//! The process at the far end of a session.

use std::sync::Arc;

use mcpfence_core::identity::{Caller, Instance, ProcessId, ServerName, SessionInfo, Transport};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Server {
    pub name: ServerName,
    pub process: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_name: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
}

impl Server {
    /// One whose process we may not look at.
    pub fn named(name: &str) -> Self {
        Self {
            name: ServerName::new(name),
            process: None,
            former_name: None,
            instance: None,
        }
    }

    pub fn new_session(
        &self,
        transport: Transport,
        caller: Caller,
    ) -> std::io::Result<SessionInfo> {
        Ok(SessionInfo {
            id: crate::sys::random::session_id()?,
            transport,
            server: self.name.clone(),
            former_name: self.former_name.clone(),
            instance: self.instance.clone(),
            server_process: self.process,
            caller,
            adopted: false,
            started: jiff::Timestamp::now(),
        })
    }

    /// Names it in a session that exists.
    pub fn describe(&self, info: &mut SessionInfo) {
        info.server.clone_from(&self.name);
        info.former_name.clone_from(&self.former_name);
        info.instance.clone_from(&self.instance);
    }
}
