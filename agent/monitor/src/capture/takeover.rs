//! Puts the gate in the middle of a client's connection, before the first byte of TLS has left.
//!
//! The connection itself moves to a socket of ours, with its ports, its route and any proxy's
//! tunnel, so the gate reaches nothing that the client could not. The client's socket is then
//! connected to us. None of the client's descriptors changes.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mcpfence_link::hold::TakenHello;
use mcpfence_link::ipc;
use rustix::event::PollFlags;
use rustix::net::SendFlags;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::sys::credentials::Credentials;
use crate::sys::network;
use crate::sys::tcp_repair::{self, Repairing};

/// A connection within one host is made at once, unless a firewall drops it.
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// Keeps an idle stream alive in a NAT's table, as the client's own keepalives did.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub(super) struct TakenOver {
    pub addresses: TakenHello,
    /// To the client, and to the server.
    pub sockets: [OwnedFd; 2],
}

/// Call this while the client is paused. `None` if part of the hello has left already. An error of
/// the kind `ConnectionAborted` has cost the client its connection; otherwise nothing has changed.
pub(super) fn take_over(
    client: &Socket,
    hello_start: u32,
    user: &Credentials,
) -> io::Result<Option<TakenOver>> {
    let addresses = TakenHello {
        client: internet_address(client.local_addr()?)?,
        server: internet_address(client.peer_addr()?)?,
    };
    let namespace = tcp_repair::namespace_of(client)?;
    let (upstream, listener) = network::within(namespace.as_fd(), || {
        Ok((
            socket_like(client, user)?,
            listen_beside(client, addresses.client)?,
        ))
    })?;

    let old = Repairing::begin(client)?;
    let Some(state) = old.save()?.filter(|it| it.send_sequence == hello_start) else {
        return Ok(None);
    };
    let new = Repairing::begin(&upstream)?;
    new.prepare(&state, addresses.client)?;
    old.disconnect()?;
    let accepted = new
        .restore(&state, addresses.server)
        .and_then(|()| reconnect(client, &listener, &state.unsent));
    match accepted {
        Ok(accepted) => Ok(Some(TakenOver {
            addresses,
            sockets: [accepted.into(), upstream.into()],
        })),
        Err(error) => {
            // The client must not wait on a connection that is half made.
            let _ = rustix::net::connect_unspec(client);
            Err(io::Error::new(io::ErrorKind::ConnectionAborted, error))
        }
    }
}

/// Returns our end, from which the hello can be read.
fn reconnect(client: &Socket, listener: &Socket, hello: &[u8]) -> io::Result<Socket> {
    let accepted = connect(client, listener)?;
    accepted.set_nonblocking(true)?;
    accepted.set_tcp_nodelay(true)?;
    if rustix::net::send(client, hello, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)? != hello.len() {
        return Err(io::Error::other("the hello no longer fits in its socket"));
    }
    Ok(accepted)
}

fn internet_address(address: socket2::SockAddr) -> io::Result<SocketAddr> {
    address
        .as_socket()
        .ok_or(io::ErrorKind::InvalidInput.into())
}

/// Routing rules and firewalls take it for the client's own.
fn socket_like(client: &Socket, user: &Credentials) -> io::Result<Socket> {
    let domain = client.domain()?;
    let made = user.apply_to(|| Socket::new(domain, Type::STREAM, None));
    let socket = made.ok_or(io::ErrorKind::PermissionDenied)??;
    if domain == Domain::IPV6 {
        socket.set_only_v6(client.only_v6()?)?;
    }
    socket.set_mark(client.mark()?)?;
    if let Some(device) = client.device()? {
        socket.bind_device(Some(&device))?;
    }
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// On loopback, which firewalls leave open. A socket that is bound to a device, or whose network
/// has no loopback address, can still reach its own.
fn listen_beside(client: &Socket, mut own: SocketAddr) -> io::Result<Socket> {
    let listener = Socket::new(client.domain()?, Type::STREAM, None)?;
    if own.is_ipv6() {
        listener.set_only_v6(false)?;
    }
    own.set_port(0);
    let loopback = SocketAddr::new(
        match own {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            _ if own.ip().to_canonical().is_ipv4() => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
            _ => Ipv6Addr::LOCALHOST.into(),
        },
        0,
    );
    if client.device()?.is_some() || listener.bind(&loopback.into()).is_err() {
        listener.bind(&own.into())?;
    }
    listener.listen(16)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Returns our end. The client's socket may be a blocking one, and its flags are the client's.
fn connect(client: &Socket, listener: &Socket) -> io::Result<Socket> {
    let own_timeout = client.write_timeout()?;
    client.set_write_timeout(Some(CONNECT_PATIENCE))?;
    let connecting = client.connect(&listener.local_addr()?);
    client.set_write_timeout(own_timeout)?;
    match connecting {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
        _ => ipc::wait_for(client.as_fd(), PollFlags::OUT, CONNECT_PATIENCE),
    };
    // Anyone may have connected to the listener too. With a backlog of 16, this ends.
    let expected = internet_address(client.local_addr()?)?;
    for _ in 0..32 {
        if !ipc::is_readable_within(listener, CONNECT_PATIENCE) {
            break;
        }
        let (accepted, peer) = listener.accept()?;
        let peer = internet_address(peer)?;
        if (peer.ip(), peer.port()) == (expected.ip(), expected.port()) {
            return Ok(accepted);
        }
    }
    Err(io::Error::other(
        "a firewall keeps the client from connecting to its own host",
    ))
}
