//! The control socket: HTTP and JSON under `/v1/`, and the client that the commands use.

mod access;
mod api;
mod client;
mod client_response;
mod metrics;
mod record_stream;
mod records;
mod reply;
mod server;
mod source;
mod status;

use std::net::SocketAddr;
use std::sync::Arc;

use serde::Deserialize;

use crate::audit::Trail;
use crate::engine::Engine;
use crate::export::Export;

pub(crate) use access::Peer;
pub use client::{Client, OverlayGuard};
pub use client_response::ClientError;
pub use record_stream::Records;
pub(crate) use server::serve;
pub use source::Source;
pub use status::{DaemonStatus, DaemonView, Status};

/// The `[control]` section of the configuration.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Its members see every user's sessions and calls.
    pub group: String,
    pub metrics_listen: Option<SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            group: "mcpfence".to_owned(),
            metrics_listen: None,
        }
    }
}

/// What the routes answer from.
#[derive(Clone)]
pub struct Parts {
    pub trail: Arc<Trail>,
    pub engine: Arc<Engine>,
    pub daemon: Arc<dyn DaemonView>,
    pub export: Option<Arc<Export>>,
}
