//! Takes a client's connection out of a server, and leaves a socket pair's end in its place.
//!
//! A held server reads again and finds that end closed, as if the client had left between
//! requests. Its request reaches it anew through the relay.

use std::io;
use std::net::TcpStream;
use std::os::fd::OwnedFd;

use mcpfence_ebpf::types::Hold;
use mcpfence_link::channel::{Channel, Direction};
use mcpfence_link::hold::TakenConnection;

use super::held::Held;
use super::inspect::Descriptors;
use super::rewind;
use super::surgery::{Patient, Surgery};
use crate::shared::MonitorShared;
use crate::sys::process::Memory;

/// Also returns the sockets that go with the answer.
pub(super) fn connection(
    shared: &MonitorShared,
    held: &mut Held<'_>,
) -> io::Result<(TakenConnection, Vec<OwnedFd>)> {
    held.freeze()?;
    let process = &held.process;
    let hold = held.holds().pop().unwrap_or(held.hold);
    let frozen = held.frozen.as_ref().ok_or(rustix::io::Errno::SRCH)?;
    let memory = &Memory::of(hold.pid)?;
    let descriptors = Descriptors::of(hold.pid)?;
    let uses = descriptors.uses(hold.channel, Direction::Read, Some(hold.fd()))?;
    let Some(alias) = uses.aliases.first() else {
        return Ok(Default::default());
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
    let mut surgery = Surgery::begin(patient, &hold, &descriptors, &shared.runtime_dir, None)?;
    let ours = surgery.replace(&uses)?.ours;
    Channel::new(ours.try_clone()?, Direction::Write)?;
    let mut taken = TakenConnection {
        is_whole: read.is_some() && hold.escaped == 0,
        ..TakenConnection::default()
    };
    let mut busy_server = None;
    let mut fixes = Vec::new();
    match read {
        Some(read) => {
            taken.read = read.bytes;
            fixes = read.fixes;
        }
        None => busy_server = Some(ours),
    }
    surgery.commit(fixes)?;
    surgery.finish()?;

    // Only now is the open file ours, and with it its flags.
    client.set_nonblocking(true)?;
    client.set_nodelay(true)?;
    taken.connection = peer.and_then(|peer| shared.http.admit(&client, peer));
    let sockets = std::iter::once(client.into()).chain(busy_server);
    Ok((taken, sockets.collect()))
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
