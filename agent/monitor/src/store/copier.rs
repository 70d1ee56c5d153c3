//! Starts the copier, which keeps sessions working when no daemon is left, and takes them back.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_link::ipc;
use mcpfence_link::session::{CopierStart, StoredSession};

use super::systemd_store::{Ends, checked};
use crate::sys::{launch, local_socket, systemd};

const SOCKET: &str = "passthrough.sock";
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_SESSIONS: usize = 1 << 20;

// A copier of any version answers in the handover format: for each session its description in JSON
// with the descriptors of its open directions, and then this, which is also our receipt.
const END: &[u8] = b"null";
/// How a description says that its two descriptors lead towards the client. No JSON string can
/// hold these bytes.
const ONLY_TO_CLIENT: &[u8] = br#""open":[false,true]"#;

/// Returns once the copier has the sessions.
pub(super) fn start(
    runtime_dir: &Path,
    start: &CopierStart,
    cells: BorrowedFd<'_>,
    sessions: impl Iterator<Item = io::Result<(StoredSession, Vec<OwnedFd>)>>,
) -> Result<()> {
    // The next daemon trusts only a socket that root made.
    let listener = local_socket::listen(&runtime_dir.join(SOCKET))?;
    let mut command = systemd::outliving_command("copier", "MCP sessions that outlived mcpfence");
    command.arg("passthrough");
    let (_, copier) = launch::companion(command).context("cannot start the copier")?;
    give(&copier, start, &[cells, listener.as_fd()], sessions)
        .context("the copier did not take the open sessions")
}

fn give(
    copier: &UnixStream,
    start: &CopierStart,
    fds: &[BorrowedFd<'_>],
    sessions: impl Iterator<Item = io::Result<(StoredSession, Vec<OwnedFd>)>>,
) -> io::Result<()> {
    set_patience(copier)?;
    ipc::send(copier, start, fds)?;
    for session in sessions {
        let (session, ends) = session?;
        let ends: Vec<_> = ends.iter().map(AsFd::as_fd).collect();
        ipc::send(copier, &session, &ends)?;
    }
    ipc::receive_bounded(copier, 0)
}

/// The sessions of a copier, if there is one.
pub(super) fn take_back(runtime_dir: &Path, mut budget: usize) -> io::Result<Vec<(Vec<u8>, Ends)>> {
    let path = runtime_dir.join(SOCKET);
    let Ok(copier) = local_socket::connect(&path) else {
        // A copier has no right to remove its socket.
        let _ = std::fs::remove_file(path);
        return Ok(Vec::new());
    };
    set_patience(&copier)?;
    let mut sessions = Vec::new();
    while sessions.len() < MAX_SESSIONS {
        let (description, fds) = ipc::receive_bytes(&copier, budget)?;
        if description == END {
            ipc::send_bytes(&copier, END, &[])?;
            let _ = std::fs::remove_file(path);
            return Ok(sessions);
        }
        budget -= description.len();
        let skipped = if memchr::memmem::find(&description, ONLY_TO_CLIENT).is_some() {
            2
        } else {
            0
        };
        let mut fds = fds.into_iter();
        let fds = std::array::from_fn(|index| if index < skipped { None } else { fds.next() });
        sessions.push((description, checked(fds)));
    }
    Err(io::Error::other("it has too many"))
}

fn set_patience(stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))
}
