//! Takes a client's connection out of a server, and leaves a socket pair's end in its place.
//!
//! A held server reads again and finds that end closed, as if the client had left between
//! requests. Its request reaches it anew through the relay.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use mcpfence_ebpf::types::Hold;

use crate::capture::Capture;
use crate::capture::held::Held;
use crate::capture::inspect::Descriptors;
use crate::capture::rewind::{self, Taken};
use crate::capture::surgery::{Patient, Surgery};
use crate::relay::http::Start;
use crate::sys::channel::{Channel, Direction};
use crate::sys::process::Memory;

/// Returns whether the server has been kept from every byte of the request.
pub fn connection(capture: &Capture, held: &mut Held<'_>) -> io::Result<bool> {
    held.freeze()?;
    let (process, hold) = (&held.process, held.holds().pop().unwrap_or(held.hold));
    let frozen = held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?;
    let memory = &Memory::of(hold.pid)?;
    let descriptors = Descriptors::of(hold.pid)?;
    let uses = descriptors.uses(hold.channel, Direction::Read, Some(hold.fd()))?;
    let Some(alias) = uses.aliases.first() else {
        return Ok(false);
    };
    let client = checked(process.copy_descriptor(alias.fd)?, &hold)?;
    let read = match frozen.thread(hold.tid) {
        Ok(thread) => rewind::held_read(thread, memory, &hold)?,
        Err(_) => None,
    };
    // A client that has reset its connection has no address, and wants no answer.
    let peer = client.peer_addr().ok();

    let patient = Patient {
        process,
        frozen,
        memory,
    };
    let mut surgery = Surgery::begin(patient, &hold, &descriptors, &capture.runtime_dir, None)?;
    let ours = surgery.replace(&uses)?.ours;
    Channel::new(ours.try_clone()?, Direction::Write)?;
    let is_whole = read.is_some() && hold.escaped == 0;
    let (start, fixes) = match read {
        Some(Taken { bytes, fixes }) => {
            drop(ours);
            (Start::Held(bytes), fixes)
        }
        None => (Start::Busy(UnixStream::from(ours)), Vec::new()),
    };
    surgery.commit(fixes)?;
    surgery.finish()?;

    if let Some(peer) = peer {
        // Only now is the open file ours, and with it its flags.
        client.set_nonblocking(true)?;
        client.set_nodelay(true)?;
        capture.http.relay.adopt(client, peer, start);
    }
    Ok(is_whole)
}

/// The kernel saw a TCP socket, and root must not write to whatever took its number since.
fn checked(copy: OwnedFd, hold: &Hold) -> io::Result<TcpStream> {
    let stat = rustix::fs::fstat(&copy)?;
    let is_socket = rustix::fs::FileType::from_raw_mode(stat.st_mode).is_socket();
    if !is_socket || stat.st_ino != hold.channel.inode() {
        return Err(io::Error::other(
            "its descriptor is no longer the connection",
        ));
    }
    Ok(copy.into())
}
