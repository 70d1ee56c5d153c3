//! Lists the TCP sockets of this thread's network namespace, as `ss` does.

use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const HEADER_BYTES: usize = 16;
/// The size of `struct inet_diag_msg`, which attributes follow.
const MESSAGE_BYTES: usize = 72;
const INET_DIAG_SKV6ONLY: u16 = 11;
const INET_DIAG_CGROUP_ID: u16 = 21;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TcpState {
    Established = 1,
    Listening = 10,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TcpSocket {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub is_bound_to_device: bool,
    pub is_v6_only: bool,
    /// Meaningless if `inode` is zero, as it is once no process has the socket open.
    pub uid: u32,
    pub inode: u64,
    /// The inode of the cgroup in which it was made.
    pub cgroup: u64,
}

pub fn tcp_sockets(state: TcpState) -> io::Result<Vec<TcpSocket>> {
    let socket = net::socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let mut found = Vec::new();
    let mut buffer = vec![0; 32 << 10];
    for family in [libc::AF_INET, libc::AF_INET6] {
        net::send(&socket, &request(family as u8, state), SendFlags::empty())?;
        loop {
            let (length, _) = rustix::io::retry_on_intr(|| {
                net::recv(&socket, &mut buffer[..], RecvFlags::empty())
            })?;
            if !read_batch(buffer.get(..length).unwrap_or_default(), &mut found)? {
                break;
            }
        }
    }
    Ok(found)
}

/// A `struct nlmsghdr` and a `struct inet_diag_req_v2`.
fn request(family: u8, state: TcpState) -> Vec<u8> {
    const LENGTH: u32 = 72;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut bytes = [
        &LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
        &[family, libc::IPPROTO_TCP as u8, 0, 0],
        &(1_u32 << state as u32).to_ne_bytes(),
    ]
    .concat();
    bytes.resize(LENGTH as usize, 0);
    bytes
}

/// Returns whether more batches follow.
fn read_batch(mut bytes: &[u8], found: &mut Vec<TcpSocket>) -> io::Result<bool> {
    while let (Some(length), Some(kind)) = (field(bytes, 0), field(bytes, 4)) {
        let length = u32::from_ne_bytes(length) as usize;
        let body = bytes
            .get(HEADER_BYTES..length)
            .ok_or(io::ErrorKind::InvalidData)?;
        if u16::from_ne_bytes(kind) != SOCK_DIAG_BY_FAMILY {
            return match field(body, 0).map_or(0, i32::from_ne_bytes) {
                0 => Ok(false),
                error => Err(io::Error::from_raw_os_error(error.saturating_neg())),
            };
        }
        found.extend(parse(body));
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
    }
    Ok(true)
}

fn parse(body: &[u8]) -> Option<TcpSocket> {
    let number = |at| field(body, at).map(u32::from_ne_bytes);
    let address = |at, port_at| {
        let ip = match i32::from(*body.first()?) {
            libc::AF_INET => IpAddr::from(field::<4>(body, at)?),
            _ => IpAddr::from(field::<16>(body, at)?).to_canonical(),
        };
        Some(SocketAddr::new(
            ip,
            u16::from_be_bytes(field(body, port_at)?),
        ))
    };
    let attributes = body.get(MESSAGE_BYTES..)?;
    Some(TcpSocket {
        local: address(8, 4)?,
        remote: address(24, 6)?,
        is_bound_to_device: number(40)? != 0,
        is_v6_only: attribute(attributes, INET_DIAG_SKV6ONLY) == Some([1]),
        uid: number(64)?,
        inode: number(68)?.into(),
        cgroup: attribute(attributes, INET_DIAG_CGROUP_ID).map_or(0, u64::from_ne_bytes),
    })
}

fn attribute<const N: usize>(mut bytes: &[u8], wanted: u16) -> Option<[u8; N]> {
    while u16::from_ne_bytes(field(bytes, 2)?) != wanted {
        let length = usize::from(u16::from_ne_bytes(field(bytes, 0)?));
        bytes = bytes.get(length.max(4).next_multiple_of(4)..)?;
    }
    field(bytes, 4)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}
