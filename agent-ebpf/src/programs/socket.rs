//! Reads a `struct sock`.

use mcpfence_ebpf::http::Endpoint;

use crate::kernel::member;
use crate::maps::setup;

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
pub const TCP: u16 = 6;
pub const MPTCP: u16 = 262;

pub const ESTABLISHED: i32 = 1;
pub const SYN_SENT: i32 = 2;
pub const SYN_RECEIVED: i32 = 3;
pub const FIN_WAIT: i32 = 4;
pub const CLOSE: i32 = 7;
pub const LISTEN: i32 = 10;

#[derive(Clone, Copy)]
pub struct Socket(pub u64);

impl Socket {
    /// Zero outside the Internet families.
    #[inline(always)]
    pub fn protocol(self) -> u16 {
        match self.family() {
            AF_INET | AF_INET6 => member(self.0, setup!(network.sock_protocol)),
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn is_unix(self) -> bool {
        self.family() == AF_UNIX
    }

    /// For a Unix socket: whether it came from a listener, and not from `socketpair`.
    #[inline(always)]
    pub fn has_name(self) -> bool {
        let offset = setup!(network.unix_address);
        offset != 0 && member::<u64>(self.0, offset) != 0
    }

    /// For a TCP socket: the sequence number of the first byte that its peer has yet to acknowledge.
    #[inline(always)]
    pub fn first_unacknowledged(self) -> u32 {
        member(self.0, setup!(network.first_unacknowledged))
    }

    /// For a TCP socket: the sequence number of the next byte from its peer.
    #[inline(always)]
    pub fn next_expected(self) -> u32 {
        member(self.0, setup!(network.next_expected))
    }

    #[inline(always)]
    pub fn namespace(self) -> u32 {
        let net = member(self.0, setup!(network.sock_net));
        member::<u64>(net, setup!(network.net_cookie)) as u32
    }

    #[inline(always)]
    pub fn is_in_own_namespace(self) -> bool {
        self.namespace() == setup!(network.own_namespace)
    }

    #[inline(always)]
    pub fn inode(self) -> u64 {
        let socket = member(self.0, setup!(network.sock_socket));
        member(socket, setup!(network.socket_inode_number))
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        member(self.0, setup!(network.sock_uid))
    }

    #[inline(always)]
    pub fn is_bound_to_device(self) -> bool {
        member::<u32>(self.0, setup!(network.sock_device)) != 0
    }

    #[inline(always)]
    pub fn is_v6_only(self) -> bool {
        const V6_ONLY: u8 = 1 << 5;
        member::<u8>(self.0, setup!(network.sock_reuse)) & V6_ONLY != 0
    }

    #[inline(always)]
    pub fn local(self) -> Endpoint {
        self.endpoint(
            setup!(network.local_v4),
            setup!(network.local_v6),
            setup!(network.local_port),
        )
    }

    #[inline(always)]
    pub fn remote(self) -> Endpoint {
        self.endpoint(
            setup!(network.remote_v4),
            setup!(network.remote_v6),
            setup!(network.remote_port),
        )
    }

    #[inline(always)]
    fn endpoint(self, v4: u32, v6: u32, port: u32) -> Endpoint {
        let port = u16::from_be(member(self.0, port)).into();
        let endpoint = if self.family() == AF_INET {
            Endpoint::v4(member(self.0, v4), port)
        } else {
            Endpoint::v6(member(self.0, v6), port)
        };
        endpoint.within(self.namespace())
    }

    #[inline(always)]
    fn family(self) -> u16 {
        member(self.0, setup!(offsets.sock_family))
    }
}
