//! Unix sockets in the runtime directory, on which one daemon finds what the last one left.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use mcpfence_link::ipc;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::procfs;

/// Takes the place of any socket that was left at `path`.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    by_short_path(path, |path| UnixListener::bind(path))
}

/// Fails unless root made the listener.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = by_short_path(path, |path| UnixStream::connect(path))?;
    if !ipc::is_root(&stream) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(stream)
}

/// For what a monitor of another version may read.
pub(crate) fn send_json(
    to: &UnixStream,
    message: &impl Serialize,
    fds: &[OwnedFd],
) -> io::Result<()> {
    let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
    ipc::send_bytes(to, &serde_json::to_vec(message)?, &fds)
}

pub(crate) fn receive_json<T: DeserializeOwned>(
    from: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let (body, fds) = ipc::receive_bytes(from, ipc::MAX_MESSAGE_BYTES)?;
    Ok((serde_json::from_slice(&body)?, fds))
}

/// A socket's address holds only 107 bytes, and a state directory may lie deeper than that.
fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (dir, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let dir = File::open(dir)?;
    open(&procfs::path_through(&dir).join(name))
}
