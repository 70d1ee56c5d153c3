//! Asks the daemon. Every method blocks, so none may be called on an event loop.

use std::io;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use mcpfence_core::profile::Profile;
use mcpfence_core::record::Head;
use serde::Serialize;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::api::{ApprovalBody, DecisionBody, OverlayRequest};
use super::client_response::{ClientError, DaemonResponse, PATIENCE, Result};
use super::records::{COMPLETE_FROM, LAST};
use super::reply::Failure;
use super::{Records, Status};
use crate::audit::stats::{By, Row};
use crate::audit::verify::Report;
use crate::audit::{Extent, Query};
use crate::engine::{
    Acceptance, ApprovalView, ConfiguredServers, LimitView, PolicyStatus, ProfileQuery, ServerView,
    SessionView, ToolView,
};

/// For an answer that needs the whole trail to be read.
const SCAN_PATIENCE: Duration = Duration::from_secs(3600);

fn bad_request(error: impl ToString) -> ClientError {
    ClientError::Request(error.to_string())
}

#[derive(Clone, Debug)]
pub struct Client {
    socket: PathBuf,
}

/// Keeps an overlay in force until it is dropped, or the daemon stops.
pub struct OverlayGuard(DaemonResponse);

impl OverlayGuard {
    /// Blocks until the daemon has stopped, and the overlay with it.
    pub fn wait(mut self) {
        while let Ok(Some(_)) = self.0.chunk() {}
    }
}

impl Client {
    pub fn new(socket: &Path) -> Self {
        let socket = socket.to_owned();
        Self { socket }
    }

    pub fn status(&self) -> Result<Status> {
        self.get("status", PATIENCE)?.object()
    }

    /// The one in force.
    pub fn bundle(&self) -> Result<Option<crate::engine::Bundle>> {
        self.get("policy/bundle", PATIENCE)?.object()
    }

    pub fn sessions(&self) -> Result<Vec<SessionView>> {
        self.get("sessions", PATIENCE)?.rows()
    }

    pub fn servers(&self) -> Result<Vec<ServerView>> {
        self.get("servers", PATIENCE)?.rows()
    }

    /// Has the clients' settings read, which can take seconds.
    pub fn configured(&self) -> Result<ConfiguredServers> {
        self.get("servers/configured", PATIENCE)?.object()
    }

    pub fn tools(&self) -> Result<Vec<ToolView>> {
        self.get("tools", PATIENCE)?.rows()
    }

    /// Reads the whole trail, for the usage.
    pub fn profiles(&self, query: &ProfileQuery) -> Result<Vec<Profile>> {
        let query = serde_urlencoded::to_string(query).map_err(bad_request)?;
        self.get(&format!("records?{query}"), SCAN_PATIENCE)?.rows()
    }

    pub fn limits(&self) -> Result<Vec<LimitView>> {
        self.get("limits", PATIENCE)?.rows()
    }

    pub fn approvals(&self) -> Result<Vec<ApprovalView>> {
        self.get("approvals", PATIENCE)?.rows()
    }

    pub fn approve(&self, id: &str, note: Option<&str>) -> Result<ApprovalView> {
        let note = note.map(str::to_owned);
        self.decide(id, "approve", &DecisionBody { note })
    }

    pub fn approve_for(
        &self,
        id: &str,
        note: Option<&str>,
        seconds: NonZeroU32,
    ) -> Result<ApprovalView> {
        let approval = ApprovalBody {
            note: note.map(str::to_owned),
            for_seconds: Some(seconds),
        };
        self.decide(id, "approve", &approval)
    }

    pub fn reject(&self, id: &str, note: Option<&str>) -> Result<ApprovalView> {
        let note = note.map(str::to_owned);
        self.decide(id, "reject", &DecisionBody { note })
    }

    fn decide(&self, id: &str, action: &str, body: &impl Serialize) -> Result<ApprovalView> {
        let id: String = form_urlencoded::byte_serialize(id.as_bytes()).collect();
        self.post(&format!("approvals/{id}/{action}"), body)?
            .object()
    }

    pub fn accept(&self, which: &Acceptance) -> Result<Vec<ToolView>> {
        self.post("tools/accept", which)?.rows()
    }

    /// A policy that does not load is [`ClientError::Refused`] with the status 422.
    pub fn reload(&self) -> Result<PolicyStatus> {
        self.send(Method::POST, "policy/reload", Vec::new(), PATIENCE)?
            .object()
    }

    /// Adds a policy for the callers in one cgroup. The daemon reads the file itself.
    pub fn overlay(&self, cgroup: &str, policy: &Path) -> Result<OverlayGuard> {
        let request = OverlayRequest {
            cgroup: cgroup.to_owned(),
            policy: std::path::absolute(policy).map_err(bad_request)?,
        };
        self.post("overlays", &request).map(OverlayGuard)
    }

    pub fn records(&self, query: &Query) -> Result<Records> {
        let query = serde_urlencoded::to_string(query).map_err(bad_request)?;
        let answer = self.get(&format!("audit?{query}"), SCAN_PATIENCE)?;
        let extent = Extent {
            complete_from: answer.header_number(COMPLETE_FROM).unwrap_or(1),
            last: answer.header_number(LAST).unwrap_or(0),
        };
        Ok(Records::from_daemon(answer, extent))
    }

    pub fn stats(&self, query: &Query, by: &[By]) -> Result<Vec<Row>> {
        let mut query = serde_urlencoded::to_string(query).map_err(bad_request)?;
        query.extend(by.iter().flat_map(|field| ["&by=", field.as_str()]));
        self.get(&format!("audit/stats?{query}"), SCAN_PATIENCE)?
            .rows()
    }

    pub fn verify(&self, heads: &[Head]) -> Result<Report> {
        let heads: Vec<String> = heads.iter().map(|head| format!("head={head}")).collect();
        self.get(&format!("audit/verify?{}", heads.join("&")), SCAN_PATIENCE)?
            .object()
    }

    fn get(&self, route: &str, patience: Duration) -> Result<DaemonResponse> {
        self.send(Method::GET, route, Vec::new(), patience)
    }

    fn post(&self, route: &str, body: &impl Serialize) -> Result<DaemonResponse> {
        let body = serde_json::to_vec(body).map_err(bad_request)?;
        self.send(Method::POST, route, body, PATIENCE)
    }

    fn send(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
        patience: Duration,
    ) -> Result<DaemonResponse> {
        let request = Request::builder()
            .method(method)
            .uri(format!("/v1/{route}"))
            .header("host", "localhost")
            .body(Full::<Bytes>::from(body))
            .map_err(bad_request)?;
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime
            .enable_io()
            .enable_time()
            .build()
            .map_err(bad_request)?;
        let response = runtime
            .block_on(async { timeout(patience, self.exchange(request)).await })
            .map_err(|_| ClientError::Silent(patience))??;
        let status = response.status();
        let answer = DaemonResponse { response, runtime };
        if status.is_success() {
            return Ok(answer);
        }
        let failure: Result<Failure> = answer.object();
        Err(ClientError::Refused {
            status: status.as_u16(),
            message: failure.map_or_else(|_| format!("the daemon answered {status}"), |f| f.error),
        })
    }

    async fn exchange(&self, request: Request<Full<Bytes>>) -> Result<hyper::Response<Incoming>> {
        let socket = self.socket.clone();
        let stream = UnixStream::connect(&socket)
            .await
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    ClientError::NotRunning(socket)
                }
                _ => ClientError::Connect(socket, error),
            })?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(|_| ClientError::HungUp)?;
        tokio::spawn(connection);
        sender
            .send_request(request)
            .await
            .map_err(|_| ClientError::HungUp)
    }
}
