//! The process at the far end of a session.

use std::sync::Arc;

use mcpfence_core::identity::{Caller, Instance, ProcessId, ServerName, SessionInfo, Transport};
use mcpfence_core::judge::Judges;
use mcpfence_core::naming::is_known_server;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedServer {
    pub name: ServerName,
    pub process: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_name: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
}

impl NamedServer {
    /// One whose process we may not look at.
    pub fn named(name: &str) -> Self {
        Self {
            name: ServerName::new(name),
            process: None,
            former_name: None,
            instance: None,
        }
    }

    /// Whether there is strong evidence that it is an MCP server, to a client of this user's.
    pub fn is_known(&self, judges: &dyn Judges, uid: Option<u32>) -> bool {
        let names: Vec<_> = std::iter::once(&self.name)
            .chain(&self.former_name)
            .cloned()
            .collect();
        let command = self.instance.as_ref().map_or("", |it| &it.command);
        is_known_server(&self.name) || judges.knows_server(&names, command, uid, self.process)
    }

    pub fn new_session(
        &self,
        transport: Transport,
        caller: Caller,
    ) -> std::io::Result<SessionInfo> {
        Ok(SessionInfo {
            id: session_id()?,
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

pub fn session_id() -> std::io::Result<String> {
    let mut bytes = [0; 6];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}
