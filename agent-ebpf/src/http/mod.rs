//! What the daemon and the kernel programs share about HTTP servers.

mod head;

use core::borrow::Borrow;
use core::net::{IpAddr, Ipv6Addr, SocketAddr};

use crate::matcher::word;

pub use head::{HEAD_WINDOW, HeadMatcher, looks_like_mcp, route};

/// An address and a port in a network namespace. IPv4 is written as IPv6 writes it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Endpoint {
    /// In network byte order.
    pub address: [u32; 4],
    pub port: u32,
    /// The low half of the namespace's cookie, which counts up from one.
    pub namespace: u32,
}

const MAPPED: u32 = 0xffff_u32.to_be();

impl Endpoint {
    #[inline(always)]
    pub const fn v4(address: u32, port: u32) -> Self {
        Self {
            address: [0, 0, MAPPED, address],
            port,
            namespace: 0,
        }
    }

    #[inline(always)]
    pub const fn v6(address: [u32; 4], port: u32) -> Self {
        Self {
            address,
            port,
            namespace: 0,
        }
    }

    #[inline(always)]
    pub const fn within(self, namespace: u32) -> Self {
        Self { namespace, ..self }
    }

    #[inline(always)]
    pub const fn is_v4(&self) -> bool {
        self.address[0] | self.address[1] == 0 && self.address[2] == MAPPED
    }

    /// The listener that a connection to here reaches, by the kernel's own precedence.
    #[inline(always)]
    pub fn listener<L: Borrow<Listener>>(
        &self,
        bound_to: impl Fn(&Self) -> Option<L>,
    ) -> Option<L> {
        if let Some(exact) = bound_to(self) {
            return Some(exact);
        }
        if self.is_v4()
            && let Some(any) = bound_to(&Self::v4(0, self.port).within(self.namespace))
        {
            return Some(any);
        }
        bound_to(&Self {
            address: [0; 4],
            ..*self
        })
        .filter(|any| !self.is_v4() || any.borrow().v6_only == 0)
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(socket: SocketAddr) -> Self {
        let octets = match socket.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        };
        let (words, _) = octets.as_chunks();
        let address = core::array::from_fn(|index| u32::from_ne_bytes(words[index]));
        Self::v6(address, socket.port().into())
    }
}

impl From<Endpoint> for SocketAddr {
    fn from(endpoint: Endpoint) -> Self {
        let octets =
            core::array::from_fn(|index| endpoint.address[index / 4].to_ne_bytes()[index % 4]);
        Self::new(
            Ipv6Addr::from_octets(octets).to_canonical(),
            endpoint.port as u16,
        )
    }
}

/// A TCP connection.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flow {
    pub client: Endpoint,
    pub server: Endpoint,
}

impl Flow {
    pub fn new(namespace: u32, client: SocketAddr, server: SocketAddr) -> Self {
        Self {
            client: Endpoint::from(client).within(namespace),
            server: Endpoint::from(server).within(namespace),
        }
    }
}

/// A process, or all zero if it is not known.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Owner {
    /// In nanoseconds since boot.
    pub process_start: u64,
    pub pid: u32,
    pub uid: u32,
}

/// A socket in the scope that listens.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Listener {
    /// The socket's inode.
    pub id: u64,
    pub owner: Owner,
    /// More than one where they share the address with `SO_REUSEPORT`.
    pub sockets: u32,
    pub v6_only: u32,
}

/// Values of the `STEERING` table, which overrule `PORTS`.
pub mod steering {
    pub const ON: u8 = 1;
    /// The server would not be shown its real clients.
    pub const NEVER: u8 = 2;
    /// It only passes connections on to a container, where they are governed.
    pub const FORWARDER: u8 = 3;
}

/// The programs that listen on a container's published ports, by the first bytes of their names.
const FORWARDERS: [u64; 8] = [
    word("docker-p"),
    word("dockerd"),
    word("podman"),
    word("conmon"),
    word("rootless"),
    word("slirp4ne"),
    word("pasta"),
    word("pasta.av"),
];

/// `name` is the start of a process's short name, as [`word`] packs it.
#[inline(always)]
pub fn is_forwarder(name: u64) -> bool {
    FORWARDERS.into_iter().any(|forwarder| forwarder == name)
}

/// Values of the `HTTP_MODE` array.
pub mod mode {
    pub const OFF: u32 = 0;
    /// Only connections that are older than the steering of their listener are caught.
    pub const DECLARED: u32 = 1;
    pub const DISCOVER: u32 = 2;
}

/// With a network namespace, the keys of the `DOORS` table: where steered connections land.
pub mod door {
    pub const V4: u32 = 0;
    pub const V6: u32 = 1;
}

/// The key in the `QUIET` table for one topic, such as a route, of one listener or socket.
#[inline(always)]
pub const fn quiet_key(inode: u64, topic: u64) -> u64 {
    inode.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ topic
}

/// Where the kernel keeps what we read of a socket, and which network namespace is ours.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Network {
    /// The low half of the namespace's cookie, which counts up from one.
    pub own_namespace: u32,
    /// From a `struct socket` to its inode's number.
    pub socket_inode_number: u32,
    pub net_cookie: u32,
    pub sock_net: u32,
    pub sock_protocol: u32,
    pub sock_socket: u32,
    pub sock_uid: u32,
    pub sock_device: u32,
    /// The byte that holds `skc_ipv6only`.
    pub sock_reuse: u32,
    pub local_v4: u32,
    pub local_v6: u32,
    pub local_port: u32,
    pub remote_v4: u32,
    pub remote_v6: u32,
    pub remote_port: u32,
    /// Of a `struct tcp_sock`.
    pub first_unacknowledged: u32,
    pub next_expected: u32,
    /// Of a `struct unix_sock`.
    pub unix_address: u32,
}
