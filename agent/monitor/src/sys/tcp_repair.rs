//! Moves a TCP connection from one socket to another, with the kernel's repair mode.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use rustix::net::RecvFlags;
use socket2::Socket;

const REPAIR_ON: u32 = 1;
/// Leaves repair mode without sending a window probe.
const REPAIR_OFF_QUIETLY: u32 = u32::MAX;
const NO_QUEUE: u32 = 0;
const RECEIVE_QUEUE: u32 = 1;
const SEND_QUEUE: u32 = 2;
const ESTABLISHED: u8 = 1;
const SIOCOUTQNSD: libc::Ioctl = 0x894b;
const SIOCGSKNS: libc::Ioctl = 0x894c;

/// The flags in `tcp_info`, and the kinds of option that restore them.
const HAS_TIMESTAMPS: u8 = 1;
const HAS_SACK: u8 = 2;
const MSS: u32 = 2;
const WINDOW_SCALE: u32 = 3;
const SACK: u32 = 4;
const TIMESTAMPS: u32 = 8;

/// All that the other end of an idle connection knows of this end.
pub struct TcpState {
    /// Of the first byte in `unsent`.
    pub send_sequence: u32,
    /// What was written and is not acknowledged.
    pub unsent: Vec<u8>,
    receive_sequence: u32,
    /// Pairs of a kind and a value.
    options: Vec<u32>,
    timestamp: u32,
    window: [u32; 5],
}

/// A socket in repair mode, which it leaves when this is dropped. Nothing else may use it meanwhile.
pub struct Repairing<'a>(&'a Socket);

impl<'a> Repairing<'a> {
    pub fn begin(socket: &'a Socket) -> io::Result<Self> {
        set(socket, libc::TCP_REPAIR, &[REPAIR_ON])?;
        Ok(Self(socket))
    }

    /// `None` unless it is established, and nothing is on its way in either direction.
    pub fn save(&self) -> io::Result<Option<TcpState>> {
        let socket = self.0;
        let [first, second] = get(socket, libc::TCP_INFO)?.map(u32::to_ne_bytes);
        let queued = count(socket, libc::TIOCOUTQ)?;
        let is_idle = count(socket, SIOCOUTQNSD)? == queued && count(socket, libc::FIONREAD)? == 0;
        if first[0] != ESTABLISHED || !is_idle {
            return Ok(None);
        }

        set(socket, libc::TCP_REPAIR_QUEUE, &[RECEIVE_QUEUE])?;
        let [receive_sequence] = get(socket, libc::TCP_QUEUE_SEQ)?;
        set(socket, libc::TCP_REPAIR_QUEUE, &[SEND_QUEUE])?;
        let [send_end] = get(socket, libc::TCP_QUEUE_SEQ)?;
        let mut unsent = vec![0; queued];
        let peeked = rustix::net::recv(socket, &mut unsent, RecvFlags::PEEK | RecvFlags::DONTWAIT);
        // While the send queue is chosen, TCP would take its data for sent.
        set(socket, libc::TCP_REPAIR_QUEUE, &[NO_QUEUE])?;
        if peeked?.0 != queued {
            return Ok(None);
        }

        let [mss] = get(socket, libc::TCP_MAXSEG)?;
        let [_, flags, scales, _] = second;
        // Without scaling both are zero. The new socket would otherwise choose a scale of its own.
        let scales = u32::from(scales & 0xf) | u32::from(scales >> 4) << 16;
        let mut options = vec![MSS, mss, WINDOW_SCALE, scales];
        if flags & HAS_SACK != 0 {
            options.extend([SACK, 0]);
        }
        if flags & HAS_TIMESTAMPS != 0 {
            options.extend([TIMESTAMPS, 0]);
        }
        Ok(Some(TcpState {
            send_sequence: send_end.wrapping_sub(queued as u32),
            unsent,
            receive_sequence,
            options,
            timestamp: get::<1>(socket, libc::TCP_TIMESTAMP)?[0],
            window: get(socket, libc::TCP_REPAIR_WINDOW)?,
        }))
    }

    /// Forgets the connection, and tells the other end nothing.
    pub fn disconnect(self) -> io::Result<()> {
        rustix::net::connect_unspec(self.0)?;
        self.0.take_error().map(drop)
    }

    /// For a new socket: the steps that work while the old one still has the connection.
    pub fn prepare(&self, state: &TcpState, local: SocketAddr) -> io::Result<()> {
        for (queue, sequence) in [
            (SEND_QUEUE, state.send_sequence),
            (RECEIVE_QUEUE, state.receive_sequence),
        ] {
            set(self.0, libc::TCP_REPAIR_QUEUE, &[queue])?;
            set(self.0, libc::TCP_QUEUE_SEQ, &[sequence])?;
        }
        set(self.0, libc::TCP_REPAIR_QUEUE, &[NO_QUEUE])?;
        self.0.bind(&local.into())
    }

    /// Takes up the connection, with no packet sent.
    pub fn restore(self, state: &TcpState, peer: SocketAddr) -> io::Result<()> {
        self.0.connect(&peer.into())?;
        set(self.0, libc::TCP_REPAIR_OPTIONS, &state.options)?;
        set(self.0, libc::TCP_TIMESTAMP, &[state.timestamp])?;
        set(self.0, libc::TCP_REPAIR_WINDOW, &state.window)
    }
}

impl Drop for Repairing<'_> {
    fn drop(&mut self) {
        // It fails only without the capability that entering took.
        let _ = set(self.0, libc::TCP_REPAIR, &[REPAIR_OFF_QUIETLY]);
    }
}

/// Opens the network namespace that the socket is in.
pub fn namespace_of(socket: &Socket) -> io::Result<std::os::fd::OwnedFd> {
    // SAFETY: this request takes no argument.
    let fd = Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), SIOCGSKNS) })?;
    // SAFETY: the kernel has just opened it for us.
    Ok(unsafe { std::os::fd::FromRawFd::from_raw_fd(fd) })
}

fn count(socket: &Socket, request: libc::Ioctl) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: each request that is used here writes one integer.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), request, &raw mut bytes) })?;
    Ok(bytes as usize)
}

fn get<const N: usize>(socket: &Socket, option: libc::c_int) -> io::Result<[u32; N]> {
    let mut words = [0; N];
    let mut size = size_of_val(&words) as libc::socklen_t;
    let place = words.as_mut_ptr().cast();
    // SAFETY: the pointer and the size are those of a live array of integers.
    let result =
        unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_TCP, option, place, &mut size) };
    Errno::result(result)?;
    Ok(words)
}

fn set(socket: &Socket, option: libc::c_int, words: &[u32]) -> io::Result<()> {
    let size = size_of_val(words) as libc::socklen_t;
    let place = words.as_ptr().cast();
    // SAFETY: the pointer and the size are those of a live slice.
    let result =
        unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_TCP, option, place, size) };
    Ok(Errno::result(result).map(drop)?)
}
