//! Binds the control socket, and the metrics port if one is configured.

use std::fs::{self, Permissions};
use std::io;
use std::net::TcpListener;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nix::unistd::Group;
use socket2::{Domain, SockAddr, Socket, Type};

use super::Settings;

pub struct Listeners {
    pub(super) control: UnixListener,
    pub(super) metrics: Option<TcpListener>,
    pub(super) group: String,
    pub(super) gid: Option<u32>,
    pub(super) name: SocketName,
}

/// Removes the socket's file when dropped, unless a later daemon has replaced it.
pub(super) struct SocketName {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketName {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Listeners {
    pub fn bind(socket: &Path, settings: &Settings) -> anyhow::Result<Self> {
        let (control, name) = bind_control(socket)
            .with_context(|| format!("cannot listen on {}", socket.display()))?;
        let bind_metrics = |address| {
            TcpListener::bind(address)
                .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
                .with_context(|| {
                    format!("cannot listen on {address}, the `metrics_listen` address")
                })
        };
        let group = Group::from_name(&settings.group).ok().flatten();
        Ok(Self {
            control,
            metrics: settings.metrics_listen.map(bind_metrics).transpose()?,
            group: settings.group.clone(),
            gid: group.map(|group| group.gid.as_raw()),
            name,
        })
    }
}

fn bind_control(path: &Path) -> anyhow::Result<(UnixListener, SocketName)> {
    let missing = |dir: &&Path| !dir.as_os_str().is_empty() && !dir.exists();
    if let Some(dir) = path.parent().filter(missing) {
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
    let listener = UnixListener::bind(path)?;
    let name = SocketName {
        path: path.to_owned(),
        inode: fs::symlink_metadata(path)?.ino(),
    };
    // Everyone may connect. The peer's credentials decide what it is told.
    fs::set_permissions(path, Permissions::from_mode(0o666))?;
    listener.set_nonblocking(true)?;
    Ok((listener, name))
}

/// Without blocking, since a hung daemon's backlog may be full.
fn is_abandoned(path: &Path) -> io::Result<bool> {
    let probe = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    Ok(probe.connect(&SockAddr::unix(path)?).is_err_and(refused))
}
