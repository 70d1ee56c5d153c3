//! The file that carries listeners and sessions over to the next daemon.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use mcpfence_core::identity::SessionInfo;
use serde::{Deserialize, Serialize};

use super::limits::HttpPeer;
use super::session::SessionKey;
use crate::relay::server::NamedServer;
use mcpfence_link::http::ListenerId;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct SavedListeners {
    version: u32,
    /// Inodes and processes mean nothing after a reboot.
    boot: String,
    listeners: Vec<SavedListener>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedListener {
    pub id: ListenerId,
    pub address: SocketAddr,
    pub server: NamedServer,
    pub endpoints: Vec<u64>,
    pub sessions: Vec<SavedSession>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    pub key: SessionKey,
    pub peer: HttpPeer,
    pub info: SessionInfo,
}

/// `None` if there is no file of this boot that we can read.
pub fn read(path: &Path) -> Option<Vec<SavedListener>> {
    match fs::read(path).and_then(|bytes| parse(&bytes)) {
        Ok(saved) if saved.boot == boot_id() => Some(saved.listeners),
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(%error, path = %path.display(), "HTTP servers will be discovered anew");
            None
        }
        _ => None,
    }
}

pub fn write(path: &Path, listeners: Vec<SavedListener>) {
    let saved = SavedListeners {
        version: FORMAT_VERSION,
        boot: boot_id(),
        listeners,
    };
    let draft = path.with_extension("new");
    let mut options = fs::File::options();
    options.write(true).create(true).truncate(true).mode(0o600);
    let written = options.open(&draft).and_then(|mut file| {
        file.write_all(&serde_json::to_vec(&saved)?)?;
        fs::rename(&draft, path)
    });
    if let Err(error) = written {
        tracing::warn!(%error, path = %path.display(), "cannot save the HTTP servers");
    }
}

fn parse(bytes: &[u8]) -> io::Result<SavedListeners> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice::<Versioned>(bytes)?.version {
        FORMAT_VERSION => Ok(serde_json::from_slice(bytes)?),
        other => Err(io::Error::other(format!(
            "the file has format {other}, and this mcpfence reads format {FORMAT_VERSION}"
        ))),
    }
}

fn boot_id() -> String {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    text.trim().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("saved-v1.json");

    #[test]
    fn a_file_of_format_1_opens_whole() {
        let saved = parse(VERSION_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&saved).unwrap(), VERSION_1.trim_end());
    }

    #[test]
    fn a_newer_format_is_named() {
        let error = parse(br#"{"version":2}"#).err().unwrap();
        assert!(error.to_string().contains("has format 2"));
    }
}
