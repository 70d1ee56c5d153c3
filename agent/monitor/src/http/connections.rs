//! The clients' connections that the gate has, and ours to their servers.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;

use mcpfence_ebpf::http::{Endpoint, Flow};
use mcpfence_link::http::{ConnectionFacts, ConnectionId};
use socket2::{Domain, Socket, Type};

use crate::probe::HttpProbe;
use crate::sys::network::Namespace;
use crate::sys::tcp;

/// As many as the kernel's table of stand-ins holds.
const MAX_OPEN: usize = 65536;

#[derive(Default)]
pub(super) struct Connections {
    next_id: u64,
    /// Each with its network namespace.
    clients: HashMap<ConnectionId, (ConnectionFacts, u32)>,
    dials: HashMap<u64, ServerConnection>,
}

/// Our connection to a server. While it is in the kernel's table, it is not steered, and the
/// server sees the client as its peer.
pub(super) struct ServerConnection {
    /// Our copy keeps its address ours until the entry is gone.
    socket: Socket,
    flow: Flow,
    client: Endpoint,
}

impl Connections {
    /// Gives the connection its id. `None` if there are too many.
    pub fn add_client(
        &mut self,
        mut facts: ConnectionFacts,
        namespace: u32,
    ) -> Option<ConnectionFacts> {
        if self.clients.len() >= MAX_OPEN {
            return None;
        }
        self.next_id += 1;
        facts.id = ConnectionId(self.next_id);
        self.clients.insert(facts.id, (facts, namespace));
        Some(facts)
    }

    pub fn client(&self, id: ConnectionId) -> Option<(ConnectionFacts, u32)> {
        self.clients.get(&id).copied()
    }

    pub fn remove_client(&mut self, id: ConnectionId) {
        self.clients.remove(&id);
    }

    pub fn add_dial(&mut self, stand_in: ServerConnection) -> u64 {
        self.next_id += 1;
        self.dials.insert(self.next_id, stand_in);
        self.next_id
    }

    pub fn remove_dial(&mut self, dial: u64) -> Option<ServerConnection> {
        self.dials.remove(&dial)
    }

    pub fn clear(&mut self) -> Vec<ServerConnection> {
        self.clients.clear();
        self.dials.drain().map(|(_, stand_in)| stand_in).collect()
    }
}

impl ServerConnection {
    /// Also returns the gate's copy of the socket. A refusal shows at its first write.
    pub fn connect(
        probe: &HttpProbe,
        client: ConnectionFacts,
        namespace: &Namespace,
    ) -> io::Result<(Self, OwnedFd)> {
        let domain = Domain::for_address(client.local);
        let socket = namespace.enter(|| Socket::new(domain, Type::STREAM.nonblocking(), None))?;
        socket.set_tcp_nodelay(true)?;
        tcp::skip_time_wait(&socket)?;
        // Bound with no option to reuse, the address is ours alone until we close it.
        let mut from = client.local;
        from.set_port(0);
        socket.bind(&from.into())?;
        let from = socket
            .local_addr()?
            .as_socket()
            .ok_or(io::ErrorKind::AddrNotAvailable)?;
        let copy = socket.try_clone()?;
        let stand_in = Self {
            socket,
            flow: Flow::new(namespace.id, from, client.local),
            client: Endpoint::from(client.peer).within(namespace.id),
        };
        probe.stand_in(stand_in.flow, stand_in.client)?;
        match stand_in.socket.connect(&client.local.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => {
                stand_in.close(probe, true);
                Err(error)
            }
            _ => Ok((stand_in, copy.into())),
        }
    }

    /// A server that has yet to read the request must go on seeing the client.
    pub fn close(self, probe: &HttpProbe, is_answered: bool) {
        let left_behind = if is_answered { None } else { Some(self.client) };
        probe.stand_down(self.flow, left_behind);
    }
}
