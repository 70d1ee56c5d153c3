//! Notes which policy files root has named on the control socket.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use mcpfence_link::ipc::is_readable_within;
use parking_lot::Mutex;
use rustix::net::RecvFlags;

const OVERLAY_REQUEST: &[u8] = b"POST /v1/overlays";
const MAX_REQUEST_BYTES: usize = 32 << 10;
const MAX_REQUESTS: usize = 256;
/// For root's request to arrive, and again for the gate to act on it.
const PATIENCE: Duration = Duration::from_secs(10);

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
    pub fn note(&self, socket: &OwnedFd) {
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
