//! Carries listeners and sessions over to the next daemon.

use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use mcpfence_core::identity::SessionInfo;
use serde::{Deserialize, Serialize};

use super::listener::Listener;
use super::session::{Key, Peer, Session};
use super::{ListenerId, Relay, Server};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    /// Inodes and processes mean nothing after a reboot.
    boot: String,
    listeners: Vec<SavedListener>,
}

#[derive(Serialize, Deserialize)]
struct SavedListener {
    id: ListenerId,
    address: SocketAddr,
    server: Server,
    endpoints: Vec<u64>,
    sessions: Vec<SavedSession>,
}

#[derive(Serialize, Deserialize)]
struct SavedSession {
    key: Key,
    peer: Peer,
    info: SessionInfo,
}

impl Relay {
    /// Governs again the listeners and sessions that the last daemon left.
    pub fn restore(self: &Arc<Self>) {
        let saved = match fs::read(&self.saved_at).and_then(|bytes| parse(&bytes)) {
            Ok(saved) if saved.boot == boot_id() => saved,
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                let path = self.saved_at.display();
                return tracing::warn!(%error, %path, "HTTP servers will be discovered anew");
            }
            _ => return,
        };
        for mut old in saved.listeners {
            // Version 0.1.0 saved no instance.
            if old.server.instance.is_none() && self.host.listener_at(old.address) == Some(old.id) {
                old.server = self.host.server_at(old.address).unwrap_or(old.server);
            }
            let listener = Listener::new(old.id, old.address, old.server);
            for SavedSession {
                key,
                peer,
                mut info,
            } in old.sessions
            {
                listener.server.describe(&mut info);
                let judge = self.judges.resume(info.clone());
                let session = Session::new(info, peer, judge, self.limits);
                listener.sessions.insert(key, Arc::new(session));
            }
            // Otherwise it is dropped here, which records the end of its sessions.
            if self.host.listener_at(old.address) == Some(old.id) && self.open().is_ok() {
                if !old.endpoints.is_empty() {
                    self.host.steer(old.id, true);
                }
                *listener.endpoints.lock() = old.endpoints;
                self.listeners.lock().insert(old.id, Arc::new(listener));
            }
        }
        // A session must not be resumed twice.
        self.save();
    }

    /// Saves the listeners alone, which is what survives a crash.
    pub(super) fn save(&self) {
        let listeners = self
            .listeners
            .lock()
            .values()
            .map(|known| describe(known))
            .collect();
        self.write(listeners);
    }

    pub(super) async fn save_with_sessions(&self) {
        let known: Vec<_> = self.listeners.lock().values().cloned().collect();
        let mut listeners = Vec::new();
        for listener in &known {
            let mut saved = describe(listener);
            for (key, session) in listener.sessions.take_all() {
                session.suspend().await;
                let (peer, info) = (session.peer, session.info.clone());
                saved.sessions.push(SavedSession { key, peer, info });
            }
            listeners.push(saved);
        }
        if !listeners.is_empty() {
            self.write(listeners);
        }
    }

    fn write(&self, listeners: Vec<SavedListener>) {
        let saved = Saved {
            version: FORMAT_VERSION,
            boot: boot_id(),
            listeners,
        };
        let draft = self.saved_at.with_extension("new");
        let mut options = fs::File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let written = options.open(&draft).and_then(|mut file| {
            file.write_all(&serde_json::to_vec(&saved)?)?;
            fs::rename(&draft, &self.saved_at)
        });
        if let Err(error) = written {
            tracing::warn!(%error, path = %self.saved_at.display(), "cannot save the HTTP servers");
        }
    }
}

fn describe(listener: &Listener) -> SavedListener {
    SavedListener {
        id: listener.id,
        address: listener.address,
        server: listener.server.clone(),
        endpoints: listener.endpoints.lock().clone(),
        sessions: Vec::new(),
    }
}

fn parse(bytes: &[u8]) -> io::Result<Saved> {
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
