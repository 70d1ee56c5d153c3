//! What sets an inspected host's connection apart from a local server's.

use std::sync::Arc;

use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use mcpfence_core::identity::Instance;
use mcpfence_link::hold::TakenHello;
use mcpfence_link::http::{Dialer, ListenerId, route};

use super::classify::plain_path;
use crate::hosted;
use crate::relay::server::NamedServer;

/// No socket's inode has this bit.
const HOSTED_FLAG: ListenerId = 1 << 63;

pub struct HostedFacts {
    pub host: InspectedHost,
    pub addresses: TakenHello,
    pub dialer: Dialer,
}

pub struct InspectedHost {
    pub name: String,
    /// Elsewhere, only a request with MCP's own signs is looked at.
    pub mcp_paths: Vec<String>,
}

impl InspectedHost {
    /// A host stands where a local server's listener does, and keeps its sessions.
    pub fn listener_id(&self) -> ListenerId {
        route(b"", self.name.as_bytes()) | HOSTED_FLAG
    }

    pub fn server(&self) -> NamedServer {
        let id = format!("{:012x}", self.listener_id() & 0xffff_ffff_ffff);
        let instance = Instance {
            command: id.clone(),
            id,
            ..Instance::default()
        };
        NamedServer {
            instance: Some(Arc::new(instance)),
            ..NamedServer::named(hosted::server_name(&self.name).as_str())
        }
    }

    pub fn serves_mcp_at(&self, path: &str) -> bool {
        let path = plain_path(path);
        let mut rests = self.mcp_paths.iter().filter_map(|it| path.strip_prefix(it));
        rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Behind one address, a request that names another host could reach another server.
    pub fn is_addressed_by(&self, head: &Parts) -> bool {
        let headers = head.headers.get_all(HOST).into_iter();
        let named = headers.map(|value| Authority::try_from(value.as_bytes()).ok());
        let mut all = named.chain(head.uri.authority().cloned().map(Some));
        all.all(|authority| {
            authority.is_some_and(|it| {
                it.host()
                    .trim_end_matches('.')
                    .eq_ignore_ascii_case(&self.name)
            })
        })
    }
}

pub fn is_hosted(listener: ListenerId) -> bool {
    listener & HOSTED_FLAG != 0
}
