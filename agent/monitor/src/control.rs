//! Listens on the control socket, and passes each connection to the gate with its credentials.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use mcpfence_link::ipc::is_readable_within;
use mcpfence_link::message::Notice;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use parking_lot::Mutex;
use rustix::net::RecvFlags;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::accept;
use crate::notices::Notices;
use crate::poller::Poller;
use crate::sys::peer;

const OVERLAY_REQUEST: &[u8] = b"POST /v1/overlays";
const MAX_REQUEST_BYTES: usize = 32 << 10;
const MAX_REQUESTS: usize = 256;
/// For root's request to arrive, and again for the gate to act on it.
const PATIENCE: Duration = Duration::from_secs(10);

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

    pub fn serve(&self, notices: Arc<Notices>, requests: Arc<RootRequests>) -> io::Result<Poller> {
        let listener = self.listener.try_clone()?.into();
        accept::start(listener, notices.clone(), move |socket| {
            if let Err(error) = pass_on(socket, &notices, &requests) {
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

/// Root's latest requests for an overlay. They name a policy for us to read, and only
/// having seen them lets us read a path that the gate gives.
#[derive(Default)]
pub(crate) struct RootRequests(Mutex<VecDeque<(Instant, Vec<u8>)>>);

impl RootRequests {
    /// Each request counts once.
    pub fn take_naming(&self, path: &Path) -> bool {
        let mut requests = self.0.lock();
        requests.retain(|(since, _)| since.elapsed() < PATIENCE);
        let found = requests
            .iter()
            .position(|(_, request)| names_policy(request, path));
        found.and_then(|index| requests.remove(index)).is_some()
    }

    /// Waits for the whole of the request, and leaves it in the socket.
    fn note(&self, socket: &OwnedFd) {
        let deadline = Instant::now() + PATIENCE;
        let mut buffer = vec![0; MAX_REQUEST_BYTES];
        while is_readable_within(socket, deadline.saturating_duration_since(Instant::now())) {
            let peeked = rustix::net::recv(socket, &mut buffer, RecvFlags::PEEK);
            let request = &buffer[..peeked.map_or(0, |(count, _)| count)];
            let could_be_overlay = request.iter().zip(OVERLAY_REQUEST).all(|(a, b)| a == b);
            if request.is_empty() || !could_be_overlay || Instant::now() >= deadline {
                return;
            }
            if memchr::memmem::find(request, b"\"policy\"").is_some() && request.contains(&b'}') {
                let mut requests = self.0.lock();
                requests.truncate(MAX_REQUESTS - 1);
                return requests.push_front((Instant::now(), request.to_vec()));
            }
            // With unread bytes in the socket, poll cannot wait for more.
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// JSON has other ways to write a path, so the one value after the key is decoded.
fn names_policy(request: &[u8], path: &Path) -> bool {
    let key = b"\"policy\"";
    memchr::memmem::find_iter(request, key).any(|at| {
        let rest = request[at + key.len()..].trim_ascii_start();
        let value = rest.strip_prefix(b":").unwrap_or_default();
        let mut values = serde_json::Deserializer::from_slice(value).into_iter::<String>();
        matches!(values.next(), Some(Ok(named)) if path.as_os_str() == named.as_str())
    })
}

fn pass_on(
    socket: OwnedFd,
    notices: &Arc<Notices>,
    requests: &Arc<RootRequests>,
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
    std::thread::Builder::new()
        .name("control".into())
        .spawn(move || {
            requests.note(&socket);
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn noted(request: &str) -> RootRequests {
        let (mut client, socket) = UnixStream::pair().unwrap();
        client.write_all(request.as_bytes()).unwrap();
        let requests = RootRequests::default();
        requests.note(&socket.into());
        requests
    }

    #[test]
    fn only_the_policy_of_an_overlay_request_may_be_read_and_only_once() {
        let body = r#"{"cgroup":"/etc/shadow", "policy" : "\/ci/p\u00e9.yaml"}"#;
        let requests = noted(&format!("POST /v1/overlays HTTP/1.1\r\n\r\n{body}"));
        for other in ["/etc/shadow", "/ci", "/ci/pé.yaml/.."] {
            assert!(!requests.take_naming(Path::new(other)));
        }
        assert!(requests.take_naming(Path::new("/ci/pé.yaml")));
        assert!(!requests.take_naming(Path::new("/ci/pé.yaml")));

        let requests = noted(&format!("POST /v1/approvals HTTP/1.1\r\n\r\n{body}"));
        assert!(!requests.take_naming(Path::new("/ci/pé.yaml")));
    }
}
