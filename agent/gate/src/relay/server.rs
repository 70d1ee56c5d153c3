//! The process at the far end of a session.

use std::sync::Arc;

use mcpfence_core::identity::{
    Attachment, Caller, Container, Instance, ProcessId, ServerName, SessionInfo, Transport,
};
use mcpfence_core::judge::Judges;
use mcpfence_core::naming::{image_names, is_known_filter, is_known_server};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedServer {
    pub name: ServerName,
    pub process: Option<ProcessId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub former_name: Option<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Arc<Instance>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_names: Vec<ServerName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<Arc<Container>>,
    #[serde(skip)]
    pub attachment: Option<Attachment>,
    /// It has only one of its container's streams, as `tee` in front of a server does.
    #[serde(skip)]
    pub is_in_pipeline: bool,
}

impl NamedServer {
    /// One whose process we may not look at.
    pub fn named(name: &str) -> Self {
        Self {
            name: ServerName::new(name),
            process: None,
            former_name: None,
            instance: None,
            other_names: Vec::new(),
            container: None,
            attachment: None,
            is_in_pipeline: false,
        }
    }

    /// Names it by its container's image, if that is known. Its program's name becomes its former one.
    pub fn take_name_of_image(&mut self) {
        let image = self.container.as_ref().and_then(|it| it.image.as_deref());
        let mut names = image.map(image_names).unwrap_or_default().into_iter();
        let Some(name) = names.next() else {
            return;
        };
        self.other_names = names.chain(self.former_name.take()).collect();
        self.former_name = Some(std::mem::replace(&mut self.name, name));
        // One image can hold several servers.
        if let Some(instance) = self.instance.as_mut().map(Arc::make_mut) {
            instance
                .code
                .get_or_insert_with(|| instance.command.clone());
        }
    }

    /// Takes on what the engine's client stands for. That is the process whose arguments, directory
    /// and environment the user chose, and earlier versions named the session by it.
    pub fn join(&mut self, client: &Self) {
        let own_names = self.names();
        if !self.name.as_str().starts_with("oci:") {
            self.name = client.name.clone();
        }
        self.former_name = client.names().into_iter().find(|it| *it != self.name);
        self.other_names.clear();
        for name in own_names.into_iter().chain(client.names()) {
            if !self.names().contains(&name) {
                self.other_names.push(name);
            }
        }
        self.instance.clone_from(&client.instance);
    }

    fn names(&self) -> Vec<ServerName> {
        let names = std::iter::once(&self.name).chain(&self.former_name);
        names.chain(&self.other_names).cloned().collect()
    }

    /// Whether its program is no MCP server, whatever its image is.
    pub fn is_filter(&self) -> bool {
        match self.attachment {
            Some(_) => self.names().iter().any(is_known_filter),
            None => is_known_filter(&self.name),
        }
    }

    /// Whether there is strong evidence that it is an MCP server, to a client of this user's.
    pub fn is_known(&self, judges: &dyn Judges, uid: Option<u32>) -> bool {
        let mut names = self.names();
        let is_named_by_image = self.container.is_some() && self.name.as_str().starts_with("oci:");
        if is_named_by_image && self.is_in_pipeline && self.is_filter() {
            names.retain(|name| !name.as_str().starts_with("oci:"));
        }
        let marked = if is_named_by_image {
            &names[..]
        } else {
            &names[..1]
        };
        let command = self.instance.as_ref().map_or("", |it| &it.command);
        let engine_client = self.attachment.as_ref().and_then(|it| it.engine_client);
        marked.iter().any(is_known_server)
            || judges.knows_server(&names, command, uid, engine_client.or(self.process))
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
            other_names: self.other_names.clone(),
            container: self.container.clone(),
            attachment: self.attachment.clone(),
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
        info.other_names.clone_from(&self.other_names);
        info.container.clone_from(&self.container);
        info.instance.clone_from(&self.instance);
    }
}

pub fn session_id() -> std::io::Result<String> {
    Ok(hex::encode(crate::crypto::random_bytes::<6>()?))
}
