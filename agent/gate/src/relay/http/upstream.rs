//! Our connection to the server, made in one client's place.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use mcpfence_link::http::ConnectionId;
use mcpfence_link::message::{Ask, GateReport};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::body::RequestBody;
use super::limits::Activity;
use super::stream::{ObservedStream, SharedSocket, TrafficObserver};
use super::wire::Wire;
use crate::monitor::MonitorClient;
use crate::relay::BoxError;

/// While this lives, the monitor dials the connection's server for us.
pub struct OfferedConnection {
    monitor: Arc<MonitorClient>,
    id: ConnectionId,
}

impl OfferedConnection {
    pub fn new(monitor: Arc<MonitorClient>, id: ConnectionId) -> Self {
        Self { monitor, id }
    }
}

impl Drop for OfferedConnection {
    fn drop(&mut self) {
        self.monitor.report(&GateReport::ConnectionEnded(self.id));
    }
}

pub enum UpstreamSource {
    Local(OfferedConnection),
    /// The client's own connection to a hosted server, until it is used. There is no second one.
    Hosted(Mutex<Option<Wire>>),
}

pub struct Upstream {
    source: UpstreamSource,
    activity: Arc<Activity>,
    /// `None` before the first request, and while one is under way.
    sender: Mutex<Option<SendRequest<RequestBody>>>,
    driver: Mutex<Option<AbortHandle>>,
    pub state: Arc<UpstreamState>,
}

/// What the client's side needs to know of the server's.
#[derive(Default)]
pub struct UpstreamState {
    socket: Mutex<Option<SharedSocket>>,
    /// Some of a request is on its way out.
    writing: AtomicBool,
    pub closed: Notify,
}

impl UpstreamState {
    /// Passes on the end of the client's stream, unless part of its request has yet to go.
    pub fn try_end_writing(&self) -> bool {
        let is_flushed = !self.writing.load(Relaxed);
        let socket = self.socket.lock();
        socket
            .as_ref()
            .filter(|_| is_flushed)
            .map(SharedSocket::end_writing)
            .is_some()
    }
}

/// While this lives, the kernel lets our connection to a local server through, and shows the
/// server the client.
pub struct StandIn {
    dial: Option<(Arc<MonitorClient>, u64)>,
    unanswered: bool,
    state: Arc<UpstreamState>,
}

impl TrafficObserver for StandIn {
    fn heard(&mut self) {
        self.unanswered = false;
    }

    fn wrote(&mut self) {
        self.unanswered = true;
        self.state.writing.store(true, Relaxed);
    }

    fn flushed(&mut self) {
        self.state.writing.store(false, Relaxed);
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        if let Some((monitor, dial)) = &self.dial {
            monitor.report(&GateReport::HungUp {
                dial: *dial,
                is_answered: !self.unanswered,
            });
        }
        if self.state.socket.lock().take().is_some() {
            self.state.closed.notify_one();
        }
    }
}

impl Upstream {
    pub fn new(source: UpstreamSource, activity: Arc<Activity>) -> Self {
        Self {
            source,
            activity,
            sender: Mutex::default(),
            driver: Mutex::default(),
            state: Arc::default(),
        }
    }

    pub async fn send(
        &self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, BoxError> {
        self.activity.server_knows.store(true, Relaxed);
        let known = self.sender.lock().take();
        // The server may have closed an idle connection while we read or judged the request.
        if let Some(mut sender) = known
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok(self.keep(sender, response)),
                Err(mut failure) => {
                    request = failure.take_message().ok_or_else(|| failure.into_error())?
                }
            }
        }
        let mut sender = self.handshake().await?;
        let response = sender.send_request(request).await?;
        Ok(self.keep(sender, response))
    }

    fn keep(
        &self,
        sender: SendRequest<RequestBody>,
        response: Response<Incoming>,
    ) -> Response<Incoming> {
        *self.sender.lock() = Some(sender);
        response
    }

    /// Takes up a connection that is open already, so that its end is noticed before any request.
    pub async fn begin(&self) -> Result<(), BoxError> {
        self.activity.server_knows.store(true, Relaxed);
        let sender = self.handshake().await?;
        *self.sender.lock() = Some(sender);
        Ok(())
    }

    pub async fn dial(&self) -> io::Result<ObservedStream<StandIn>> {
        let stream = match &self.source {
            UpstreamSource::Local(connection) => self.dial_local(connection).await?,
            UpstreamSource::Hosted(unused) => {
                let wire = unused.lock().take().ok_or(io::ErrorKind::NotConnected)?;
                let stand_in = StandIn {
                    dial: None,
                    unanswered: false,
                    state: self.state.clone(),
                };
                ObservedStream::new(wire, stand_in)
            }
        };
        *self.state.socket.lock() = Some(stream.socket.clone());
        Ok(stream)
    }

    /// A refusal shows at the first write, which waits for the connection anyway.
    async fn dial_local(
        &self,
        connection: &OfferedConnection,
    ) -> io::Result<ObservedStream<StandIn>> {
        let monitor = connection.monitor.clone();
        let ask = Ask::Dial(connection.id);
        let state = self.state.clone();
        // The stand-in is made there, so that it is given up even if this future has been dropped.
        let dialled = tokio::task::spawn_blocking(move || {
            let (dial, socket): (Option<u64>, _) = monitor.ask_for_socket(&ask, Duration::MAX)?;
            let stand_in = StandIn {
                dial: Some((monitor, dial.ok_or(io::ErrorKind::ConnectionRefused)?)),
                unanswered: false,
                state,
            };
            io::Result::Ok((stand_in, socket.ok_or(io::ErrorKind::QuotaExceeded)?))
        });
        let (stand_in, socket) = dialled.await??;
        let wire = Wire::Plain(TcpStream::from_std(socket.into())?);
        Ok(ObservedStream::new(wire, stand_in))
    }

    async fn handshake(&self) -> Result<SendRequest<RequestBody>, BoxError> {
        let (sender, driver) = Builder::new()
            .preserve_header_case(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(TokioIo::new(self.dial().await?))
            .await?;
        let driver = tokio::spawn(driver.with_upgrades());
        *self.driver.lock() = Some(driver.abort_handle());
        Ok(sender)
    }
}

/// hyper would go on writing to a server that has stopped reading.
impl Drop for Upstream {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.lock().take() {
            driver.abort();
        }
    }
}
