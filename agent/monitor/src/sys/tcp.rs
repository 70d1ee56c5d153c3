//! Socket options that no crate of ours offers.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use socket2::{Domain, Socket, Type};

/// Has a closed socket vanish once its peer has everything. Sockets in `TIME_WAIT` keep their
/// ports from `bind`, and a connection for each request would use them all up within seconds.
pub fn skip_time_wait(socket: &impl AsFd) -> io::Result<()> {
    let never: libc::c_int = -1;
    let fd = socket.as_fd().as_raw_fd();
    let size = size_of_val(&never) as libc::socklen_t;
    // SAFETY: the pointer and the size are those of a live integer.
    let result = unsafe {
        libc::setsockopt(
            fd,
            libc::IPPROTO_TCP,
            libc::TCP_LINGER2,
            (&raw const never).cast(),
            size,
        )
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

/// The number by which kernel programs know our network namespace.
pub fn namespace_cookie() -> io::Result<u64> {
    namespace_cookie_of(&Socket::new(Domain::UNIX, Type::DGRAM, None)?)
}

/// The same for the one that a socket is in.
pub(crate) fn namespace_cookie_of(socket: &impl AsFd) -> io::Result<u64> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let mut cookie = 0_u64;
    let mut size = size_of::<u64>() as libc::socklen_t;
    let place = (&raw mut cookie).cast();
    // SAFETY: the pointer and the size are those of a live integer.
    let result = unsafe {
        libc::getsockopt(
            socket.as_fd().as_raw_fd(),
            libc::SOL_SOCKET,
            SO_NETNS_COOKIE,
            place,
            &mut size,
        )
    };
    nix::errno::Errno::result(result)?;
    Ok(cookie)
}
