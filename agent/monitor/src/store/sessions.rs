//! The table of sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use mcpfence_link::channel::Channel;
use mcpfence_link::message::{LEASE, Notice, StopReason};
use mcpfence_link::process::Account;
use mcpfence_link::session::{CopierStart, SessionId, StoredSession, Toward, cell};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{FallocateFlags, MemfdFlags};

use super::copier;
use super::systemd_store::{Ends, SystemdStore};
use crate::dirs::Dirs;
use crate::notices::Notices;
use crate::probe::Fed;

/// For all sessions together.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 1 << 30;
/// A session in a later slot does not survive a crash.
const CELLS: u64 = 1 << 16;

pub struct Store {
    systemd: Option<SystemdStore>,
    cells: File,
    table: Mutex<SessionTable>,
    vacated: Condvar,
}

#[derive(Default)]
struct SessionTable {
    sessions: BTreeMap<u64, KeptSession>,
    slots: BTreeSet<usize>,
    next_id: u64,
    /// How many gates have been given the sessions.
    gates: u64,
    description_bytes: usize,
}

#[derive(Default)]
struct KeptSession {
    slot: usize,
    user: Option<u32>,
    ends: Ends,
    description: Vec<u8>,
    /// The splice is over, so the gate has the session.
    is_carried: bool,
    /// The gate was done with it before the splice was.
    has_ended: bool,
    is_in_systemd: bool,
    fed: Option<Fed>,
}

impl Store {
    /// Opens systemd's store if we have one, and takes back its sessions.
    pub fn open(dirs: &Dirs) -> io::Result<Arc<Self>> {
        let Some(systemd) = SystemdStore::open(&dirs.runtime_dir)? else {
            return Self::transient();
        };
        let waiting = systemd.take_back()?;
        let store = Self::new(systemd.cells()?, Some(systemd))?;
        for (slot, description, ends) in waiting {
            let mut table = store.table.lock();
            let id = table.insert(slot, None);
            table.describe(id, description);
            if let Some(kept) = table.sessions.get_mut(&id.0) {
                kept.ends = ends;
                kept.is_carried = true;
                kept.is_in_systemd = true;
            }
        }
        Ok(store)
    }

    /// Keeps nothing beyond this process.
    pub fn transient() -> io::Result<Arc<Self>> {
        Self::new(
            rustix::fs::memfd_create("cells", MemfdFlags::CLOEXEC)?.into(),
            None,
        )
    }

    fn new(cells: File, systemd: Option<SystemdStore>) -> io::Result<Arc<Self>> {
        // With its blocks in place, a full disk cannot turn the gate's store into SIGBUS.
        rustix::fs::fallocate(&cells, FallocateFlags::empty(), 0, CELLS)?;
        Ok(Arc::new(Self {
            systemd,
            cells,
            table: Mutex::default(),
            vacated: Condvar::new(),
        }))
    }

    /// Leaves the sessions in systemd's store for a restart, and gives the others to a copier.
    /// Call this once there is no gate.
    pub fn hand_over(&self, dirs: &Dirs, reason: StopReason) -> Result<()> {
        let is_restart = reason == StopReason::Restart;
        let mut leaving = Vec::new();
        for (&id, kept) in &self.table.lock().sessions {
            if kept.is_carried && !(is_restart && kept.is_in_systemd) {
                leaving.push(SessionId(id));
            }
        }
        let pause = if is_restart { LEASE } else { Duration::ZERO };
        let result = self.give_to_copier(&leaving, &dirs.runtime_dir, dirs.state.account, pause);
        for id in leaving {
            self.remove(id);
        }
        if let Some(systemd) = &self.systemd
            && self.table.lock().sessions.is_empty()
        {
            systemd.remove_files();
        }
        result
    }

    fn give_to_copier(
        &self,
        ids: &[SessionId],
        dir: &Path,
        account: Account,
        pause: Duration,
    ) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let start = CopierStart {
            account,
            pause,
            stored_sessions: ids.len(),
        };
        copier::start(
            dir,
            &start,
            self.cells(),
            ids.iter().map(|&id| self.copy(id)),
        )?;
        tracing::info!("{} open sessions go on ungoverned", ids.len());
        Ok(())
    }

    pub(crate) fn take_from_copier(self: &Arc<Self>, runtime_dir: &Path) {
        let sessions =
            copier::take_back(runtime_dir, MAX_DESCRIPTION_BYTES).unwrap_or_else(|error| {
                tracing::error!("sessions stay ungoverned, since their copier keeps them: {error}");
                Vec::new()
            });
        for (description, ends) in sessions {
            if let Some(mut reservation) = self.reserve(None, usize::MAX) {
                reservation.keep(ends, description, true, None);
                reservation.mark_carried();
            }
        }
    }

    /// `None` if the user has `limit` sessions already.
    pub(crate) fn reserve(
        self: &Arc<Self>,
        user: Option<u32>,
        limit: usize,
    ) -> Option<Reservation> {
        let mut table = self.table.lock();
        if table
            .sessions
            .values()
            .filter(|kept| kept.user == user)
            .count()
            >= limit
        {
            return None;
        }
        // The lowest free slot, so that as many sessions as can be are in systemd's store.
        let slot = table
            .slots
            .iter()
            .zip(0..)
            .take_while(|(a, b)| *a == b)
            .count();
        Some(Reservation {
            store: self.clone(),
            id: table.insert(slot, user),
            slot,
            gates: table.gates,
            is_carried: false,
        })
    }

    pub(crate) fn cells(&self) -> BorrowedFd<'_> {
        self.cells.as_fd()
    }

    /// The sessions that a gate is to start with.
    pub(crate) fn for_new_gate(&self, notices: &Notices) -> Vec<SessionId> {
        let mut table = self.table.lock();
        table.gates += 1;
        notices.forget_resumed();
        let carried = table.sessions.iter().filter(|(_, kept)| kept.is_carried);
        carried.map(|(&id, _)| SessionId(id)).collect()
    }

    pub(crate) fn copy(&self, id: SessionId) -> io::Result<(StoredSession, Vec<OwnedFd>)> {
        self.table.lock().copy(id)
    }

    /// Looks at the channels of a session that an earlier daemon left, once.
    pub(crate) fn reclaim<T>(
        &self,
        id: SessionId,
        feed: impl FnOnce() -> Fed,
        look: impl Fn(&Channel) -> T,
    ) -> Option<[Option<T>; 4]> {
        let mut table = self.table.lock();
        let kept = table.carried(id).filter(|kept| kept.fed.is_none())?;
        kept.fed = Some(feed());
        Some(kept.ends.each_ref().map(|end| end.as_ref().map(&look)))
    }

    pub(crate) fn set_user(&self, id: SessionId, uid: u32) {
        if let Some(kept) = self.table.lock().carried(id) {
            kept.user = Some(uid);
        }
    }

    pub(crate) fn close(&self, id: SessionId, way: Toward) {
        let mut table = self.table.lock();
        let Some(kept) = table.sessions.get_mut(&id.0) else {
            return;
        };
        let mut closed = Vec::new();
        for index in SystemdStore::ends_of(way) {
            if kept.is_in_systemd && kept.ends[index].is_some() {
                SystemdStore::remove_end(kept.slot, index);
            }
            closed.extend(kept.ends[index].take());
        }
        close_elsewhere(closed);
    }

    /// A session whose splice is not over is the splice's to remove.
    pub(crate) fn end(&self, id: SessionId) {
        let mut table = self.table.lock();
        match table.sessions.get_mut(&id.0) {
            Some(kept) if !kept.is_carried => kept.has_ended = true,
            _ => {
                drop(table);
                self.remove(id);
            }
        }
    }

    /// The description holds all that the gate did.
    pub(crate) fn save(&self, id: SessionId, description: Vec<u8>) {
        let mut table = self.table.lock();
        if table.carried(id).is_some() {
            self.write(&mut table, id, description, cell::SAVED);
        }
    }

    pub(crate) fn empties_within(&self, patience: Duration) -> bool {
        let mut table = self.table.lock();
        self.vacated
            .wait_while_for(&mut table, |table| !table.sessions.is_empty(), patience);
        table.sessions.is_empty()
    }

    fn write(&self, table: &mut SessionTable, id: SessionId, description: Vec<u8>, state: u8) {
        let fits = table.describe(id, description);
        let Some(kept) = table.sessions.get_mut(&id.0) else {
            return;
        };
        if let Some(systemd) = &self.systemd
            && kept.is_in_systemd
            && let Err(error) = systemd.write_description(kept.slot, &kept.description)
        {
            tracing::warn!("a session will not survive a crash: {error}");
            systemd.remove(kept.slot);
            kept.is_in_systemd = false;
        }
        let state = if fits { state } else { cell::BUSY };
        let _ = self.cells.write_at(&[state], kept.slot as u64);
    }

    fn remove(&self, id: SessionId) {
        let mut table = self.table.lock();
        let Some(kept) = table.sessions.remove(&id.0) else {
            return;
        };
        if let Some(systemd) = &self.systemd
            && kept.is_in_systemd
        {
            systemd.remove(kept.slot);
        }
        table.slots.remove(&kept.slot);
        table.description_bytes -= kept.description.len();
        self.vacated.notify_all();
        close_elsewhere(kept.ends.into_iter().flatten().collect());
    }
}

/// The last close of a pipe waits for its lock, which the user at the other end can keep.
fn close_elsewhere(channels: Vec<Channel>) {
    if channels.iter().any(|channel| !channel.is_socket()) {
        // With no thread to be had, they are closed here.
        let _ = std::thread::Builder::new().spawn(move || drop(channels));
    }
}

impl SessionTable {
    fn insert(&mut self, slot: usize, user: Option<u32>) -> SessionId {
        self.next_id += 1;
        self.slots.insert(slot);
        let kept = KeptSession {
            slot,
            user,
            ..KeptSession::default()
        };
        self.sessions.insert(self.next_id, kept);
        SessionId(self.next_id)
    }

    fn carried(&mut self, id: SessionId) -> Option<&mut KeptSession> {
        self.sessions.get_mut(&id.0).filter(|kept| kept.is_carried)
    }

    /// Returns false, and keeps the old description, if there is no room.
    fn describe(&mut self, id: SessionId, description: Vec<u8>) -> bool {
        let Some(kept) = self.sessions.get_mut(&id.0) else {
            return false;
        };
        let total = self.description_bytes - kept.description.len() + description.len();
        if total > MAX_DESCRIPTION_BYTES {
            return false;
        }
        self.description_bytes = total;
        kept.description = description;
        true
    }

    fn copy(&self, id: SessionId) -> io::Result<(StoredSession, Vec<OwnedFd>)> {
        let kept = self.sessions.get(&id.0).ok_or(io::ErrorKind::NotFound)?;
        let mut fds = Vec::new();
        for end in kept.ends.iter().flatten() {
            fds.push(end.as_fd().try_clone_to_owned()?);
        }
        let session = StoredSession {
            id,
            slot: kept.slot,
            description: kept.description.clone(),
            ends: kept.ends.each_ref().map(Option::is_some),
        };
        Ok((session, fds))
    }
}

/// A session that is being spliced. Dropping this removes it, unless it is carried.
pub(crate) struct Reservation {
    store: Arc<Store>,
    pub id: SessionId,
    pub slot: usize,
    gates: u64,
    is_carried: bool,
}

impl Reservation {
    /// The file without which the next daemon discards this session, if it is stored at all.
    pub fn file(&self) -> Option<PathBuf> {
        self.store.systemd.as_ref()?.file(self.slot)
    }

    pub fn keep(&mut self, ends: Ends, description: Vec<u8>, is_whole: bool, fed: Option<Fed>) {
        let store = &self.store;
        let is_in_systemd = store
            .systemd
            .as_ref()
            .is_some_and(|it| it.add_ends(self.slot, &ends));
        let mut table = store.table.lock();
        if let Some(kept) = table.sessions.get_mut(&self.id.0) {
            kept.ends = ends;
            kept.fed = fed;
            kept.is_in_systemd = is_in_systemd;
        }
        let state = if is_whole { cell::SAVED } else { cell::BUSY };
        store.write(&mut table, self.id, description, state);
    }

    /// The splice is over. If its gate has been replaced meanwhile, the new one is told.
    pub fn finish(mut self, notices: &Notices) {
        let store = self.store.clone();
        let mut table = store.table.lock();
        let Some(kept) = table
            .sessions
            .get_mut(&self.id.0)
            .filter(|kept| !kept.has_ended)
        else {
            return drop(table);
        };
        kept.is_carried = true;
        if table.gates == self.gates {
            self.is_carried = true;
        } else if let Ok((session, fds)) = table.copy(self.id) {
            self.is_carried = notices.send(Notice::Resumed(session), fds);
        }
    }

    fn mark_carried(mut self) {
        if let Some(kept) = self.store.table.lock().sessions.get_mut(&self.id.0) {
            kept.is_carried = true;
            self.is_carried = true;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_carried {
            self.store.remove(self.id);
        }
    }
}
