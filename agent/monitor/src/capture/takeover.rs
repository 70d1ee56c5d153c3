//! Puts the gate in the middle of a client's connection, before the first byte of TLS has left.
//!
//! The connection itself moves to a socket of ours, with its ports, its route and any proxy's
//! tunnel, so the gate reaches nothing that the client could not. The client's socket is then
//! connected to us. None of the client's descriptors changes.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use mcpfence_link::hold::TakenHello;
use mcpfence_link::ipc;
use rustix::event::PollFlags;
use rustix::net::SendFlags;
use rustix::thread::LinkNameSpaceType;
use socket2::{Domain, Socket, TcpKeepalive, Type};

use crate::sys::credentials::Credentials;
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

/// Call this on a thread that is about to end, while the client is paused. `None` if part of the
/// hello has left already, and then nothing has changed.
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
    rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
    let upstream = socket_like(client, user)?;
    let listener = listen_beside(client, addresses.client)?;

    let old = Repairing::begin(client)?;
    let Some(state) = old.save()?.filter(|it| it.send_sequence == hello_start) else {
        return Ok(None);
    };
    let new = Repairing::begin(&upstream)?;
    new.prepare(&state, addresses.client)?;
    old.disconnect()?;
    // A failure from here on leaves the client's socket with no connection, as a reset would.
    new.restore(&state, addresses.server)?;
    let accepted = connect(client, &listener)?;
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    if rustix::net::send(client, &state.unsent, flags)? != state.unsent.len() {
        return Err(io::Error::other("the hello no longer fits in its socket"));
    }

    upstream.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
    for socket in [&accepted, &upstream] {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
    }
    Ok(Some(TakenOver {
        addresses,
        sockets: [accepted.into(), upstream.into()],
    }))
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
    Ok(socket)
}

/// On the client's own address, which its socket can reach whatever it is bound to.
fn listen_beside(client: &Socket, mut address: SocketAddr) -> io::Result<Socket> {
    let listener = Socket::new(client.domain()?, Type::STREAM, None)?;
    if address.is_ipv6() {
        listener.set_only_v6(false)?;
    }
    address.set_port(0);
    listener.bind(&address.into())?;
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
