//! Describes sessions for whoever carries them next, and reads such descriptions.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use mcpfence_core::identity::SessionInfo;
use mcpfence_link::hold::HoldAsk;
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::session::StoredSession;

use super::handover::{Handover, SavedStdio, to_saved};
use super::session::RelayedSession;
use super::store::{LastSeen, SessionStore};

/// The ask with which a new session goes into the monitor's store, just as it is now.
pub fn swap_ask(session: &mut RelayedSession) -> HoldAsk {
    let mut description = describe(session);
    let is_whole = description.len() < MAX_MESSAGE_BYTES - 64;
    if !is_whole {
        let flow = session.flow.take();
        description = describe(session);
        session.flow = flow;
    }
    HoldAsk::SwapChannels {
        description,
        is_whole,
    }
}

/// Leaves the session with the monitor, for the next daemon or the copier.
pub fn park(mut session: RelayedSession) {
    let description = describe(&mut session);
    session.slot.park(description);
    if let Some(flow) = session.flow {
        flow.suspend();
    }
}

/// Writes one session in the form in which a daemon takes it from the copier.
pub fn give(session: &mut RelayedSession, to: &UnixStream) -> io::Result<()> {
    let description = describe(session);
    ipc::send_bytes(to, &description, &session.directions.descriptors())
}

/// The error is a session that lost bytes or descriptors, and so is closed.
pub fn recover(
    store: &Arc<SessionStore>,
    stored: StoredSession,
    fds: Vec<OwnedFd>,
) -> Result<Handover, Option<Box<SessionInfo>>> {
    let slot = store.slot(stored.id, stored.slot);
    let mut saved: SavedStdio = serde_json::from_slice(&stored.description).map_err(|error| {
        tracing::error!("cannot resume the session in slot {}: {error}", stored.slot);
        None
    })?;
    let info = Box::new(saved.info.clone());
    match slot.last_seen() {
        LastSeen::Saved => {}
        LastSeen::Idle(standing) => saved.forget_progress(standing),
        LastSeen::Busy => return Err(Some(info)),
    }
    let mut fds = fds.into_iter();
    let ends = stored
        .ends
        .map(|is_enclosed| if is_enclosed { fds.next() } else { None });
    Handover::unpack(saved, slot, ends).ok_or(Some(info))
}

fn describe(session: &mut RelayedSession) -> Vec<u8> {
    session.forget_sent();
    // No part of it can fail to be written, and an empty one would only close the session.
    serde_json::to_vec(&to_saved(session)).unwrap_or_default()
}
