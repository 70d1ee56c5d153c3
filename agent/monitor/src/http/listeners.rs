//! The listeners that the gate has been offered. The list outlasts a restart, so that a governed
//! listener is steered again at once.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use mcpfence_ebpf::http::Endpoint;
use mcpfence_link::http::ListenerId;
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::dirs::Dirs;
use crate::state_dir::is_root_s;
use crate::sys::procfs::boot_id;

const FILE: &str = "listeners.json";
/// Version 0.1.0 kept the same fields among others in this file, which was then root's.
const RELEASED_FILE: &str = "http.json";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Serialize, Deserialize)]
struct ListenersFile {
    version: u32,
    /// Inodes mean nothing after a reboot.
    boot: String,
    listeners: Vec<OfferedListener>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct OfferedListener {
    id: ListenerId,
    address: SocketAddr,
    /// Absent where an earlier version saved it, for the daemon's own.
    #[serde(default)]
    namespace: u32,
    pub server: HeldServer,
}

impl OfferedListener {
    pub fn endpoint(&self) -> Endpoint {
        Endpoint::from(self.address).within(self.namespace)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct HeldServer {
    /// The process that was first held on the listener, which need not be the one that made it.
    pub process: Option<ProcessKey>,
}

pub(super) struct OfferedListeners {
    path: PathBuf,
    by_id: Mutex<BTreeMap<ListenerId, OfferedListener>>,
}

impl OfferedListeners {
    /// Call this before the state directory is lent.
    pub fn open(dirs: &Dirs, own_namespace: u32) -> Self {
        let path = dirs.runtime_dir.join(FILE);
        let mut by_id = BTreeMap::new();
        for file in [&path, &dirs.state.path().join(RELEASED_FILE)] {
            for mut listener in read(file).unwrap_or_default() {
                if listener.namespace == 0 {
                    listener.namespace = own_namespace;
                }
                by_id.insert(listener.id, listener);
            }
        }
        Self {
            path,
            by_id: by_id.into(),
        }
    }

    pub fn offer(&self, id: ListenerId, endpoint: Endpoint, process: Option<ProcessKey>) {
        let server = HeldServer { process };
        self.by_id.lock().entry(id).or_insert(OfferedListener {
            id,
            address: endpoint.into(),
            namespace: endpoint.namespace,
            server,
        });
    }

    pub fn get(&self, id: ListenerId) -> Option<OfferedListener> {
        self.by_id.lock().get(&id).copied()
    }

    /// Forgets those that have closed, and returns the others.
    pub fn keep_live(&self, is_live: impl Fn(ListenerId, Endpoint) -> bool) -> Vec<ListenerId> {
        let mut by_id = self.by_id.lock();
        by_id.retain(|&id, listener| is_live(id, listener.endpoint()));
        by_id.keys().copied().collect()
    }

    pub fn save(&self) {
        let by_id = self.by_id.lock();
        let file = ListenersFile {
            version: VERSION,
            boot: boot_id(),
            listeners: by_id.values().copied().collect(),
        };
        if let Err(error) = write(&self.path, &file) {
            tracing::warn!("after a restart, HTTP servers will be discovered anew: {error}");
        }
    }
}

fn read(path: &Path) -> Option<Vec<OfferedListener>> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path).ok()?;
    if !is_root_s(&file.metadata().ok()?, false) {
        return None;
    }
    let reader = io::BufReader::new(file.take(MAX_FILE_BYTES));
    let saved: ListenersFile = serde_json::from_reader(reader).ok()?;
    if saved.version != VERSION || saved.boot != boot_id() {
        return None;
    }
    Some(saved.listeners)
}

fn write(path: &Path, file: &ListenersFile) -> io::Result<()> {
    let draft = path.with_extension("new");
    fs::write(&draft, serde_json::to_vec(file)?)?;
    fs::rename(draft, path)
}
