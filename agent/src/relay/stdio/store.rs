//! Gives each session a slot and, under systemd, keeps what the next daemon needs to resume it:
//! its descriptors in systemd's store, a file that describes it, and a cell that says whether we
//! held any of its bytes.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcpfence_core::session::Standing;
use parking_lot::{Condvar, Mutex};

use super::channel::Toward;
use crate::sys::memory::Cells;
use crate::sys::systemd;

/// Four descriptors each must fit in the unit's `FileDescriptorStoreMax=`.
const STORED_SESSIONS: usize = 2400;

// The values of a cell. Like the names in the store, they are part of the handover format.
/// We hold bytes that exist nowhere else.
const BUSY: u8 = 0;
const IDLE: u8 = 1;
/// The session's file holds all that we do.
const SAVED: u8 = 2;
/// Idle, and its process was taken for a bystander.
const IDLE_BYSTANDER: u8 = 3;
/// Idle, and its process has yet to show what it is.
const IDLE_UNDECIDED: u8 = 4;

pub struct SessionStore {
    /// `None` without systemd.
    kept: Option<(PathBuf, Cells)>,
    slots: Mutex<TakenSlots>,
    vacated: Condvar,
}

#[derive(Default)]
struct TakenSlots {
    taken: BTreeSet<usize>,
    by_user: HashMap<Option<u32>, usize>,
}

/// How a session stood when the last daemon went.
pub(super) enum LastSeen {
    /// Its file holds all of it.
    Saved,
    Idle(Option<Standing>),
    /// Some of its bytes are lost.
    Busy,
}

impl SessionStore {
    /// Keeps nothing beyond this process.
    pub fn transient() -> Arc<Self> {
        Self::with(None)
    }

    /// Keeps its files in `dir`, and its descriptors with systemd.
    pub(super) fn kept_in(dir: &Path) -> io::Result<Arc<Self>> {
        fs::create_dir_all(dir)?;
        let cells = Cells::open(&dir.join("cells"), STORED_SESSIONS)?;
        Ok(Self::with(Some((dir.to_owned(), cells))))
    }

    /// Takes the slot that a session had under the last daemon.
    pub(super) fn reclaim(self: &Arc<Self>, slot: usize, user: Option<u32>) -> StoreSlot {
        self.occupy(&mut self.slots.lock(), slot, user)
    }

    /// `None` if the user has `limit` sessions already.
    pub fn take_slot(self: &Arc<Self>, user: Option<u32>, limit: usize) -> Option<StoreSlot> {
        let mut slots = self.slots.lock();
        if slots.by_user.get(&user).copied().unwrap_or(0) >= limit {
            return None;
        }
        // The lowest free slot, so that as many sessions as can be are stored.
        let in_order = slots.taken.iter().zip(0..).take_while(|(a, b)| *a == b);
        let slot = in_order.count();
        Some(self.occupy(&mut slots, slot, user))
    }

    pub fn count(&self) -> usize {
        self.slots.lock().taken.len()
    }

    /// Whether no session is left, or none is within `patience`.
    pub fn empties_within(&self, patience: Duration) -> bool {
        let mut slots = self.slots.lock();
        let occupied = |slots: &mut TakenSlots| !slots.taken.is_empty();
        self.vacated.wait_while_for(&mut slots, occupied, patience);
        slots.taken.is_empty()
    }

    /// Removes our files, unless sessions wait in them for the next daemon.
    pub fn close(&self) {
        if let Some((dir, _)) = self.kept.as_ref().filter(|_| self.count() == 0) {
            let _ = fs::remove_dir_all(dir);
        }
    }

    fn with(kept: Option<(PathBuf, Cells)>) -> Arc<Self> {
        Arc::new(Self {
            kept,
            slots: Mutex::default(),
            vacated: Condvar::new(),
        })
    }

    fn occupy(
        self: &Arc<Self>,
        slots: &mut TakenSlots,
        slot: usize,
        user: Option<u32>,
    ) -> StoreSlot {
        slots.taken.insert(slot);
        *slots.by_user.entry(user).or_default() += 1;
        StoreSlot {
            store: self.clone(),
            index: slot,
            user,
            is_stored: self.kept.is_some() && slot < STORED_SESSIONS,
            parked: false,
        }
    }
}

/// A session's slot. Dropping it removes all that is stored for the session.
pub struct StoreSlot {
    store: Arc<SessionStore>,
    index: usize,
    user: Option<u32>,
    is_stored: bool,
    parked: bool,
}

impl StoreSlot {
    /// The file without which the next daemon discards this session, if it is stored at all.
    pub fn file(&self) -> Option<PathBuf> {
        let (dir, _) = self.store.kept.as_ref()?;
        self.is_stored.then(|| dir.join(self.index.to_string()))
    }

    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn mark_busy(&self) {
        self.mark(BUSY);
    }

    pub(super) fn mark_idle(&self, standing: Option<Standing>) {
        self.mark(match standing {
            None => IDLE,
            Some(Standing::Bystander) => IDLE_BYSTANDER,
            Some(Standing::Undecided) => IDLE_UNDECIDED,
        });
    }

    /// A stored copy would hide the end of the stream from the other side.
    pub(super) fn unstore(&self, direction: Toward) {
        if self.is_stored {
            let names = self.names(direction);
            names.iter().for_each(|name| systemd::unstore(name));
        }
    }

    pub(super) fn mark_saved(&self) {
        self.mark(SAVED);
    }

    pub(super) fn last_seen(&self) -> LastSeen {
        match self.cells().and_then(|cells| cells.get(self.index)) {
            Some(SAVED) => LastSeen::Saved,
            Some(IDLE) => LastSeen::Idle(None),
            Some(IDLE_BYSTANDER) => LastSeen::Idle(Some(Standing::Bystander)),
            Some(IDLE_UNDECIDED) => LastSeen::Idle(Some(Standing::Undecided)),
            _ => LastSeen::Busy,
        }
    }

    /// Removes what is stored for the session, and stores nothing more.
    pub(super) fn stop_storing(&mut self) {
        self.clear();
        self.is_stored = false;
    }

    /// Leaves what is stored for the next daemon.
    pub(super) fn park(&mut self) {
        self.parked = true;
    }

    fn clear(&self) {
        if let Some(file) = self.file() {
            let _ = fs::remove_file(file);
        }
        self.unstore(Toward::Server);
        self.unstore(Toward::Client);
    }

    fn cells(&self) -> Option<&Cells> {
        self.store.kept.as_ref().map(|(_, cells)| cells)
    }

    fn mark(&self, state: u8) {
        if let Some(cells) = self.cells() {
            cells.set(self.index, state);
        }
    }

    /// Of a direction's source and its sink. All names share one environment variable, so they are short.
    pub(super) fn names(&self, direction: Toward) -> [String; 2] {
        let ends = match direction {
            Toward::Server => [0, 1],
            Toward::Client => [2, 3],
        };
        ends.map(|end| format!("{:x}-{end}", self.index))
    }
}

impl Drop for StoreSlot {
    fn drop(&mut self) {
        if self.parked {
            return;
        }
        self.clear();
        let mut slots = self.store.slots.lock();
        slots.taken.remove(&self.index);
        slots.by_user.entry(self.user).and_modify(|n| *n -= 1);
        slots.by_user.retain(|_, count| *count > 0);
        self.store.vacated.notify_all();
    }
}
