//! Keeps sessions working when no daemon is left to carry them.
//!
//! A spliced session's only path runs through us. So a daemon that stops hands its sessions to a
//! copier, which judges nothing, exits with the last of them, and gives them to the next daemon.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Result, anyhow};
use mcpfence_link::cells::Cells;
use mcpfence_link::ipc;
use mcpfence_link::session::CopierStart;

use crate::relay::stdio::{self, Handover, RelayedSession, SessionStore, StdioRelay};
use crate::sandbox;

const PATIENCE: Duration = Duration::from_secs(30);
const EXIT_CHECK: Duration = Duration::from_millis(250);
/// Ends the list of sessions, in the handover format.
const END: &[u8] = b"null";

/// Call this as root, with one thread. It gives root up.
pub fn serve(monitor: &UnixStream) -> Result<()> {
    let (start, fds): (CopierStart, _) = ipc::receive(monitor)?;
    let [cells, listener] = fds
        .try_into()
        .map_err(|_| anyhow!("descriptors are missing"))?;
    sandbox::become_user(start.account, &[])?;
    sandbox::confine(None)?;
    let listener = UnixListener::from(listener);
    let store = SessionStore::new(Cells::map(&cells)?, None);
    let mut waiting = Vec::new();
    for _ in 0..start.stored_sessions {
        let (stored, fds) = ipc::receive(monitor)?;
        waiting.extend(stdio::recover(&store, stored, fds).ok());
    }
    ipc::send(monitor, &(), &[])?;

    if let Some(successor) = next_daemon(&listener, start.pause)
        && give(&mut waiting, Handover::give, &successor).is_ok()
    {
        return Ok(());
    }
    let mut relay = copy(waiting.into_iter().map(Handover::into_copied).collect())?;
    while !store.is_empty() {
        if let Some(successor) = next_daemon(&listener, EXIT_CHECK) {
            let mut sessions = relay.stop();
            if give(&mut sessions, stdio::give, &successor).is_ok() {
                break;
            }
            relay = copy(sessions)?;
        }
    }
    Ok(())
}

fn copy(sessions: Vec<RelayedSession>) -> io::Result<StdioRelay> {
    let relay = StdioRelay::start(usize::MAX, Box::new(|job| job()))?;
    for session in sessions {
        relay.carry(session);
    }
    Ok(relay)
}

fn next_daemon(listener: &UnixListener, patience: Duration) -> Option<UnixStream> {
    if !ipc::is_readable_within(listener, patience) {
        return None;
    }
    let (peer, _) = listener.accept().ok()?;
    Some(peer).filter(ipc::is_root)
}

fn give<T>(
    sessions: &mut [T],
    write: fn(&mut T, &UnixStream) -> io::Result<()>,
    to: &UnixStream,
) -> io::Result<()> {
    to.set_read_timeout(Some(PATIENCE))?;
    to.set_write_timeout(Some(PATIENCE))?;
    for session in sessions {
        write(session, to)?;
    }
    ipc::send_bytes(to, END, &[])?;
    ipc::receive_bytes(to, END.len()).map(drop)
}
