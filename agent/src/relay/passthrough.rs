//! Keeps sessions working when no daemon is left to carry them.
//!
//! A spliced session's only path runs through us. So a daemon that stops hands its sessions to a
//! copier, which judges nothing, exits with the last of them, and gives them to the next daemon.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::event::PollFlags;

use super::stdio::{self, Handover, RelayedSession, SessionStore, StdioRelay};
use crate::sys::channel::wait_for;
use crate::sys::{launch, letters, systemd};

/// How long either side waits for the other during a handover.
const PATIENCE: Duration = Duration::from_secs(30);
const EXIT_CHECK: Duration = Duration::from_millis(250);

/// Starts a copier for these sessions, and returns once it has them.
pub fn hand_over(sessions: Vec<RelayedSession>, runtime_dir: &Path) -> Result<()> {
    if sessions.is_empty() {
        return Ok(());
    }
    let mut sessions: Vec<_> = sessions
        .into_iter()
        .map(RelayedSession::into_copied)
        .collect();
    let mut command = Command::new(launch::own_program());
    if systemd::is_service() {
        // systemd kills whatever a stopped unit leaves in its cgroup.
        command = systemd::tool("systemd-run");
        command.args(["--quiet", "--scope", "--collect"]);
        command.arg("--description=MCP sessions that outlived mcpfence");
        command.arg(format!("--unit=mcpfence-copier-{}", std::process::id()));
        command.arg(launch::own_program());
    }
    command.arg("passthrough").arg(socket(runtime_dir));
    // Whoever reads our log waits for its end, which the copier must not put off.
    command.stderr(std::process::Stdio::null());
    let (_, copier) = launch::companion(command).context("cannot start the copier")?;
    give(&mut sessions, &copier).context("the copier did not take the open sessions")?;
    tracing::info!("{} open sessions go on ungoverned", sessions.len());
    Ok(())
}

/// Takes back the sessions of a copier, if there is one.
pub fn take_back(runtime_dir: &Path) -> io::Result<Vec<Handover>> {
    match letters::connect(&socket(runtime_dir)) {
        Ok(copier) => take(&copier),
        Err(_) => Ok(Vec::new()),
    }
}

/// The copier itself.
pub fn serve(socket: &Path) -> Result<()> {
    let daemon = launch::become_companion(c"mcpfence-copier")?;
    // The path may lead through a descriptor of the daemon's, which is about to exit.
    let (dir, name) = socket
        .parent()
        .zip(socket.file_name())
        .context("no socket")?;
    std::env::set_current_dir(dir)?;
    let socket = &Path::new(".").join(name);
    let listener = letters::listen(socket)?;
    let store = SessionStore::transient();
    let in_slots =
        |handover: Handover| Some(handover.into_copied(store.take_slot(None, usize::MAX)?));
    let mut relay = copy(take(&daemon)?.into_iter().filter_map(in_slots).collect())?;
    while store.count() > 0 {
        if let Some(successor) = next_daemon(&listener) {
            let mut sessions = relay.stop();
            if give(&mut sessions, &successor).is_ok() {
                break;
            }
            relay = copy(sessions)?;
        }
    }
    Ok(fs::remove_file(socket)?)
}

fn copy(sessions: Vec<RelayedSession>) -> io::Result<StdioRelay> {
    let relay = StdioRelay::start(usize::MAX, Box::new(|job| job()))?;
    sessions
        .into_iter()
        .for_each(|relayed| relay.carry(relayed));
    Ok(relay)
}

fn next_daemon(listener: &UnixListener) -> Option<UnixStream> {
    if wait_for(listener.as_fd(), PollFlags::IN, EXIT_CHECK).is_empty() {
        return None;
    }
    let (peer, _) = listener.accept().ok()?;
    letters::is_ours(&peer).then_some(peer)
}

fn give(sessions: &mut [RelayedSession], to: &UnixStream) -> io::Result<()> {
    set_patience(to)?;
    stdio::send_all(sessions, to)?;
    letters::receive::<()>(to).map(drop)
}

fn take(from: &UnixStream) -> io::Result<Vec<Handover>> {
    set_patience(from)?;
    let handovers = Handover::receive_all(from)?;
    letters::send(from, &(), &[])?;
    Ok(handovers)
}

fn set_patience(stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))
}

fn socket(runtime_dir: &Path) -> PathBuf {
    runtime_dir.join("passthrough.sock")
}
