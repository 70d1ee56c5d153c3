//! Messages over a Unix socket: a length, then that many bytes, with descriptors enclosed.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The largest message that the monitor takes from a running gate.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The kernel's own limit.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(message).map_err(io::Error::other)
}

/// The error is `InvalidData` unless the bytes are exactly one message.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((message, [])) => Ok(message),
        _ => Err(invalid("a malformed message")),
    }
}

pub fn send(to: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    send_bytes(to, &encode(message)?, fds)
}

pub fn send_bytes(mut to: &UnixStream, body: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let length = (body.len() as u64).to_le_bytes();
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut enclosed = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !enclosed.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let parts = [IoSlice::new(&length), IoSlice::new(body)];
    let sent = rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(to, &parts, &mut enclosed, SendFlags::NOSIGNAL)
    })?;
    to.write_all(length.get(sent..).unwrap_or_default())?;
    to.write_all(&body[sent.saturating_sub(length.len())..])
}

/// For a sender that we trust: a message of any size, and its descriptors.
pub fn receive<T: DeserializeOwned>(from: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let (body, fds) = receive_bytes(from, usize::MAX)?;
    Ok((decode(&body)?, fds))
}

/// For a sender that we do not trust. The kernel discards any descriptor that it encloses.
pub fn receive_bounded<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> io::Result<T> {
    let mut length = [0; 8];
    from.read_exact(&mut length)?;
    decode(&read_body(from, length, limit)?)
}

pub fn receive_bytes(mut from: &UnixStream, limit: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let mut length = [0; 8];
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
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
    Ok((read_body(from, length, limit)?, fds))
}

pub fn is_root(peer: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(peer).is_ok_and(|credentials| credentials.uid.is_root())
}

/// Which of `events`, or a hang-up or an error, came within `patience`.
pub fn wait_for(fd: BorrowedFd<'_>, events: PollFlags, patience: Duration) -> PollFlags {
    let mut fds = [PollFd::new(&fd, events)];
    let timeout = patience.try_into().ok();
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, timeout.as_ref()));
    fds[0].revents()
}

/// Whether there is something to read, or the other end has closed, within `patience`.
pub fn is_readable_within(fd: &impl AsFd, patience: Duration) -> bool {
    !wait_for(fd.as_fd(), PollFlags::IN, patience).is_empty()
}

/// Memory grows with the bytes that arrive, and not with the length that the sender claims.
fn read_body(from: impl Read, length: [u8; 8], limit: usize) -> io::Result<Vec<u8>> {
    let length = u64::from_le_bytes(length);
    if length > limit as u64 {
        return Err(invalid("an oversized message"));
    }
    let mut body = Vec::with_capacity(length.min(64 << 10) as usize);
    from.take(length).read_to_end(&mut body)?;
    if (body.len() as u64) < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(body)
}

fn invalid(what: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::message::Ask;

    #[test]
    fn a_large_message_arrives_whole_with_its_descriptor() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let text = "a".repeat(3 << 20);
        let sent = text.clone();
        std::thread::spawn(move || send(&theirs, &sent, &[theirs.as_fd()]));
        let (received, fds): (String, _) = receive(&ours).unwrap();
        assert!(received == text && fds.len() == 1);
    }

    #[test]
    fn a_bounded_receiver_takes_no_descriptor() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let (reader, writer) = io::pipe().unwrap();
        send(&theirs, &7_u8, &[writer.as_fd()]).unwrap();
        drop(writer);
        assert_eq!(receive_bounded::<u8>(&ours, 1).unwrap(), 7);
        assert_eq!(io::read_to_string(reader).unwrap(), "");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_past_the_limit_is_read(length: u64, limit in 0..64_usize, body: Vec<u8>) {
            for length in [length, length % 128] {
                let bytes = [&length.to_le_bytes()[..], &body].concat();
                let mut rest = &bytes[..];
                let result = receive_bounded::<Ask>(&mut rest, limit);
                prop_assert!(bytes.len() - rest.len() <= 8 + limit);
                prop_assert!(length <= limit as u64 || result.is_err());
            }
        }
    }
}
