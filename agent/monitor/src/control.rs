//! Listens on the control socket, and passes each connection to the gate with its credentials.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use mcpfence_link::message::Notice;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::accept;
use crate::capture::dispatch::EventIntake;
use crate::notices::Notices;
use crate::poller::Poller;
use crate::root_requests::RootRequests;
use crate::sys::peer;

/// Removes the socket's file when dropped, unless a later daemon has replaced it.
pub(crate) struct ControlSocket {
    listener: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl ControlSocket {
    pub fn bind(path: &Path) -> Result<Self> {
        bind(path).with_context(|| format!("cannot listen on {}", path.display()))
    }

    pub fn serve(
        &self,
        notices: Arc<Notices>,
        requests: Arc<RootRequests>,
        events: EventIntake,
    ) -> io::Result<Poller> {
        let listener = self.listener.try_clone()?.into();
        accept::start(listener, notices.clone(), move |socket| {
            if let Err(error) = pass_on(socket, &notices, &requests, &events) {
                tracing::warn!("dropped a connection to the control socket: {error}");
            }
        })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn pass_on(
    socket: OwnedFd,
    notices: &Arc<Notices>,
    requests: &Arc<RootRequests>,
    events: &EventIntake,
) -> io::Result<()> {
    let credentials = getsockopt(&socket, PeerCredentials)?;
    let uid = credentials.uid();
    let mut gids = peer::groups(socket.as_fd())?;
    gids.push(credentials.gid());
    let notice = Notice::ControlConnection { uid, gids };
    if uid != 0 {
        notices.send(notice, vec![socket]);
        return Ok(());
    }
    let notices = notices.clone();
    let requests = requests.clone();
    let events = events.clone();
    std::thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            requests.note(&socket);
            // `run` asks for the trail as soon as its command has ended, and needs all its misses.
            events.catch_up();
            notices.send(notice, vec![socket]);
        })?;
    Ok(())
}

fn bind(path: &Path) -> Result<ControlSocket> {
    if let Some(dir) = path.parent()
        && !dir.as_os_str().is_empty()
        && !dir.exists()
    {
        fs::create_dir_all(dir)?;
        fs::set_permissions(dir, Permissions::from_mode(0o755))?;
    }
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            bail!("it is a file that is not a socket");
        }
        if !is_abandoned(path)? {
            bail!("another daemon listens there; stop it, or choose another --socket");
        }
        fs::remove_file(path)?;
    }
    let socket = ControlSocket {
        listener: UnixListener::bind(path)?,
        path: path.to_owned(),
        inode: fs::symlink_metadata(path)?.ino(),
    };
    // Everyone may connect. The peer's credentials decide what it is told.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    socket.listener.set_nonblocking(true)?;
    Ok(socket)
}

/// Without blocking, since a hung daemon's backlog may be full.
fn is_abandoned(path: &Path) -> io::Result<bool> {
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    let connected = probe.connect(&SockAddr::unix(path)?);
    Ok(connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused))
}
