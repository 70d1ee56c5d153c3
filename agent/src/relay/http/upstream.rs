//! Our connection to the server, made in one client's place.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use socket2::{Domain, Socket as RawSocket, Type};

use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::body::RequestBody;
use super::host::{HttpHost, ListenerId};
use super::limits::Activity;
use super::stream::{ObservedStream, SharedSocket, TrafficObserver};
use crate::relay::BoxError;
use crate::sys::tcp;

pub struct Upstream {
    host: Arc<dyn HttpHost>,
    listener: ListenerId,
    /// The address that the client asked for.
    server: SocketAddr,
    client: SocketAddr,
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

/// While this lives, the kernel lets our connection through and shows the server the client.
pub struct StandIn {
    host: Arc<dyn HttpHost>,
    from: SocketAddr,
    to: SocketAddr,
    client: SocketAddr,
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
        self.host
            .stand_down(self.from, self.to, self.unanswered.then_some(self.client));
        if self.state.socket.lock().take().is_some() {
            self.state.closed.notify_one();
        }
    }
}

impl Upstream {
    pub fn new(
        host: Arc<dyn HttpHost>,
        listener: ListenerId,
        server: SocketAddr,
        client: SocketAddr,
        activity: Arc<Activity>,
    ) -> Self {
        Self {
            host,
            listener,
            server,
            client,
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

    pub fn dial(&self) -> io::Result<ObservedStream<StandIn>> {
        let host = &self.host;
        // The next program on the port must not get what was judged for this one.
        if host.listener_at(self.server) != Some(self.listener) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let socket = RawSocket::new(
            Domain::for_address(self.server),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_tcp_nodelay(true)?;
        tcp::skip_time_wait(&socket)?;
        // Bound with no option to reuse, the address is ours alone until we close it.
        let mut from = self.server;
        from.set_port(0);
        socket.bind(&from.into())?;
        let from = socket
            .local_addr()?
            .as_socket()
            .ok_or(io::ErrorKind::AddrNotAvailable)?;
        host.stand_in(from, self.server, self.client)?;
        let stand_in = StandIn {
            host: host.clone(),
            from,
            to: self.server,
            client: self.client,
            unanswered: false,
            state: self.state.clone(),
        };
        match socket.connect(&self.server.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        // A refusal shows at the first write, which waits for the connection anyway.
        let stream = ObservedStream::new(TcpStream::from_std(socket.into())?, stand_in);
        *self.state.socket.lock() = Some(stream.socket.clone());
        Ok(stream)
    }

    async fn handshake(&self) -> Result<SendRequest<RequestBody>, BoxError> {
        let (sender, driver) = Builder::new()
            .preserve_header_case(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(TokioIo::new(self.dial()?))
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
