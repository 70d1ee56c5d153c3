//! Messages between our own processes over a Unix socket: JSON, with descriptors enclosed.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_DESCRIPTORS: usize = 8;
const ENVELOPE: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub fn send(mut to: &UnixStream, body: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let body = serde_json::to_vec(body)?;
    let length = (body.len() as u64).to_le_bytes();
    let mut space = [MaybeUninit::uninit(); ENVELOPE];
    let mut enclosed = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !enclosed.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let sent = rustix::io::retry_on_intr(|| {
        let header = [IoSlice::new(&length)];
        rustix::net::sendmsg(to, &header, &mut enclosed, SendFlags::NOSIGNAL)
    })?;
    to.write_all(&length[sent..])?;
    to.write_all(&body)
}

pub fn receive<T: DeserializeOwned>(mut from: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut length = [0; 8];
    let mut space = [MaybeUninit::uninit(); ENVELOPE];
    let mut enclosed = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        let mut header = [IoSliceMut::new(&mut length)];
        rustix::net::recvmsg(from, &mut header, &mut enclosed, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut fds = Vec::new();
    for message in enclosed.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    from.read_exact(&mut length[received.bytes..])?;
    let mut body = Vec::new();
    let length = u64::from_le_bytes(length);
    from.take(length).read_to_end(&mut body)?;
    Ok((serde_json::from_slice(&body)?, fds))
}

/// Takes the place of any socket that was left at `path`.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    by_short_path(path, |path| UnixListener::bind(path))
}

/// Fails unless the listener runs as our own user.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let stream = by_short_path(path, |path| UnixStream::connect(path))?;
    if !is_ours(&stream) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    Ok(stream)
}

/// Whether the peer runs as our own user.
pub fn is_ours(stream: &impl AsFd) -> bool {
    let peer = rustix::net::sockopt::socket_peercred(stream);
    peer.is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// A socket's address holds only 107 bytes, and a state directory may lie deeper than that.
fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (dir, name) = path
        .parent()
        .zip(path.file_name())
        .ok_or(io::ErrorKind::InvalidInput)?;
    let dir = File::open(dir)?;
    open(&super::procfs::path_through(&dir).join(name))
}
