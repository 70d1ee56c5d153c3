//! The client's side of a response: its body, or why there is none.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::time::timeout;

pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// How long a stream may be quiet before its reader gets a turn.
const QUIET: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "no daemon is listening on {0}\nStart it with `sudo mcpfence on`, which also undoes `off`, or name its socket with --socket."
    )]
    NotRunning(PathBuf),
    #[error("cannot connect to {0}: {1}")]
    Connect(PathBuf, io::Error),
    #[error("the daemon did not answer within {} s", .0.as_secs())]
    Silent(Duration),
    #[error("the daemon hung up: it is stopping, or you have too many connections to it")]
    HungUp,
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("cannot read the daemon's answer; restart it if mcpfence was upgraded: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("cannot make the request: {0}")]
    Request(String),
}

pub(super) type Result<T> = std::result::Result<T, ClientError>;

/// A response whose body is yet to be read. Dropping it closes the connection.
pub(super) struct DaemonResponse {
    pub response: hyper::Response<Incoming>,
    pub runtime: Runtime,
}

impl DaemonResponse {
    pub fn header_number(&self, name: &str) -> Option<u64> {
        let value = self.response.headers().get(name)?;
        value.to_str().ok()?.parse().ok()
    }

    /// Empty if nothing came for a while, and `None` at the end.
    pub fn chunk(&mut self) -> Result<Option<Bytes>> {
        let frame = async { timeout(QUIET, self.response.body_mut().frame()).await };
        match self.runtime.block_on(frame) {
            Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
            Ok(Some(Err(_))) => Err(ClientError::HungUp),
            Ok(None) => Ok(None),
            Err(_) => Ok(Some(Bytes::new())),
        }
    }

    fn bytes(self) -> Result<Bytes> {
        let body = async { timeout(PATIENCE, self.response.into_body().collect()).await };
        let body = self
            .runtime
            .block_on(body)
            .map_err(|_| ClientError::Silent(PATIENCE))?;
        Ok(body.map_err(|_| ClientError::HungUp)?.to_bytes())
    }

    pub fn object<T: DeserializeOwned>(self) -> Result<T> {
        Ok(serde_json::from_slice(&self.bytes()?)?)
    }

    pub fn rows<T: DeserializeOwned>(self) -> Result<Vec<T>> {
        let bytes = self.bytes()?;
        let rows = serde_json::Deserializer::from_slice(&bytes).into_iter();
        Ok(rows.collect::<serde_json::Result<_>>()?)
    }
}
