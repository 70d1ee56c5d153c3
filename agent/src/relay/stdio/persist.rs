//! Puts sessions into the store, and takes back those that the last daemon left there.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use mcpfence_core::identity::SessionInfo;

use super::channel::Toward;
use super::handover::{Handover, SavedStdio, to_saved};
use super::session::RelayedSession;
use super::store::{LastSeen, SessionStore, StoreSlot};
use crate::sys::systemd;

/// What the last daemon left in the store.
#[derive(Default)]
pub struct Recovered {
    pub sessions: Vec<(StoreSlot, Handover)>,
    /// Those that lost bytes or descriptors, and so had to be closed.
    pub closed: Vec<SessionInfo>,
}

/// Opens systemd's store if we have one, and takes back its sessions.
pub fn open_store(runtime_dir: &Path) -> io::Result<(Arc<SessionStore>, Recovered)> {
    if !systemd::is_service() {
        return Ok((SessionStore::transient(), Recovered::default()));
    }
    let dir = runtime_dir.join("sessions");
    let store = SessionStore::kept_in(&dir)?;
    let mut stored = systemd::take_stored()?;
    let mut recovered = Recovered::default();
    for file in fs::read_dir(dir)?.flatten() {
        if let Some(slot) = file.file_name().to_str().and_then(|name| name.parse().ok()) {
            recover(&store, slot, &file.path(), &mut stored, &mut recovered);
        }
    }
    stored.keys().for_each(|name| systemd::unstore(name));
    Ok((store, recovered))
}

fn recover(
    store: &Arc<SessionStore>,
    index: usize,
    file: &Path,
    stored: &mut HashMap<String, OwnedFd>,
    recovered: &mut Recovered,
) {
    let read = fs::read(file).and_then(|bytes| Ok(serde_json::from_slice::<SavedStdio>(&bytes)?));
    let mut saved = match read {
        Ok(saved) => saved,
        Err(error) => {
            tracing::error!("cannot resume the session in {}: {error}", file.display());
            let _ = fs::remove_file(file);
            return;
        }
    };
    let info = saved.info.clone();
    let slot = store.reclaim(index, info.caller.uid);
    let fds = Toward::BOTH.map(|pair| slot.names(pair).map(|name| stored.remove(&name)));
    match slot.last_seen() {
        LastSeen::Saved => {}
        LastSeen::Idle(standing) => saved.forget_progress(standing),
        LastSeen::Busy => return recovered.closed.push(info),
    }
    match Handover::unpack(saved, fds) {
        Some(handover) => recovered.sessions.push((slot, handover)),
        None => recovered.closed.push(info),
    }
}

/// Stores a session that is new to the store, just as it is now.
pub fn store(session: &mut RelayedSession) {
    let stored = match save(session) {
        Ok(true) => store_descriptors(session),
        Ok(false) => Ok(()),
        Err(error) => Err(error),
    };
    if let Err(error) = stored {
        tracing::warn!(
            "session {} will not survive a crash: {error}",
            session.info.id
        );
        session.slot.stop_storing();
    }
}

/// Leaves the session in the store for the next daemon, or gives it back if it cannot be.
pub fn park(mut session: RelayedSession) -> Option<RelayedSession> {
    if !matches!(save(&mut session), Ok(true)) {
        return Some(session);
    }
    session.slot.park();
    if let Some(flow) = session.flow {
        flow.suspend();
    }
    None
}

fn store_descriptors(session: &RelayedSession) -> io::Result<()> {
    for direction in Toward::BOTH {
        let pair = session.directions.get(direction);
        let channels = pair.iter().flat_map(|pair| [&pair.source, &pair.sink]);
        for (channel, name) in channels.zip(session.slot.names(direction)) {
            systemd::store(&name, channel.as_fd())?;
        }
    }
    Ok(())
}

/// Returns whether there is a store to save to.
fn save(session: &mut RelayedSession) -> io::Result<bool> {
    let Some(file) = session.slot.file() else {
        return Ok(false);
    };
    session.forget_sent();
    let draft = file.with_extension("new");
    fs::write(&draft, serde_json::to_vec(&to_saved(session))?)?;
    fs::rename(draft, file)?;
    session.slot.mark_saved();
    Ok(true)
}
