//! The supplementary groups of the process at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use nix::errno::Errno;

/// As they were when the peer connected.
pub fn groups(socket: BorrowedFd<'_>) -> io::Result<Vec<u32>> {
    let mut gids = vec![0u32; 32];
    loop {
        let mut bytes = size_of_val(gids.as_slice()) as libc::socklen_t;
        // SAFETY: the kernel writes at most `bytes` bytes, which is the size of `gids`.
        let result = unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                gids.as_mut_ptr().cast(),
                &raw mut bytes,
            )
        };
        let result = Errno::result(result);
        gids.resize(bytes as usize / size_of::<u32>(), 0);
        match result {
            Ok(_) => return Ok(gids),
            Err(Errno::ERANGE) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
