//! Gives each session a slot and, under systemd, keeps what the next daemon needs to resume it:
//! its descriptors in systemd's store, a file that describes it, and a cell that says whether we
//! held any of its bytes.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::session::Standing;
use parking_lot::{Condvar, Mutex};

use super::handover::{Parcel, Saved};
use super::link::{DOWN, Link, UP};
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

pub struct Store {
    /// `None` without systemd.
    kept: Option<(PathBuf, Cells)>,
    seats: Mutex<Seats>,
    vacated: Condvar,
}

#[derive(Default)]
struct Seats {
    taken: BTreeSet<usize>,
    by_user: HashMap<Option<u32>, usize>,
}

/// What the last daemon left in the store.
#[derive(Default)]
pub struct Recovered {
    pub sessions: Vec<(Seat, Parcel)>,
    /// Those that lost bytes or descriptors, and so had to be closed.
    pub closed: Vec<SessionInfo>,
}

impl Store {
    /// Keeps nothing beyond this process.
    pub fn transient() -> Arc<Self> {
        Self::with(None)
    }

    /// Opens systemd's store if we have one, and takes back its sessions.
    pub fn open(runtime_dir: &Path) -> io::Result<(Arc<Self>, Recovered)> {
        if !systemd::is_service() {
            return Ok((Self::transient(), Recovered::default()));
        }
        let dir = runtime_dir.join("sessions");
        fs::create_dir_all(&dir)?;
        let cells = Cells::open(&dir.join("cells"), STORED_SESSIONS)?;
        let store = Self::with(Some((dir.clone(), cells)));
        let mut stored = systemd::take_stored()?;
        let mut recovered = Recovered::default();
        for file in fs::read_dir(dir)?.flatten() {
            if let Some(slot) = file.file_name().to_str().and_then(|name| name.parse().ok()) {
                store.recover(slot, &file.path(), &mut stored, &mut recovered);
            }
        }
        stored.keys().for_each(|name| systemd::unstore(name));
        Ok((store, recovered))
    }

    /// `None` if the user has `limit` sessions already.
    pub fn seat(self: &Arc<Self>, user: Option<u32>, limit: usize) -> Option<Seat> {
        let mut seats = self.seats.lock();
        if seats.by_user.get(&user).copied().unwrap_or(0) >= limit {
            return None;
        }
        // The lowest free slot, so that as many sessions as can be are stored.
        let in_order = seats.taken.iter().zip(0..).take_while(|(a, b)| *a == b);
        let slot = in_order.count();
        Some(self.occupy(&mut seats, slot, user))
    }

    pub fn count(&self) -> usize {
        self.seats.lock().taken.len()
    }

    /// Whether no session is left, or none is within `patience`.
    pub fn empties_within(&self, patience: Duration) -> bool {
        let mut seats = self.seats.lock();
        let occupied = |seats: &mut Seats| !seats.taken.is_empty();
        self.vacated.wait_while_for(&mut seats, occupied, patience);
        seats.taken.is_empty()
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
            seats: Mutex::default(),
            vacated: Condvar::new(),
        })
    }

    fn occupy(self: &Arc<Self>, seats: &mut Seats, slot: usize, user: Option<u32>) -> Seat {
        seats.taken.insert(slot);
        *seats.by_user.entry(user).or_default() += 1;
        Seat {
            store: self.clone(),
            slot,
            user,
            is_stored: self.kept.is_some() && slot < STORED_SESSIONS,
            parked: false,
        }
    }

    fn recover(
        self: &Arc<Self>,
        slot: usize,
        file: &Path,
        stored: &mut HashMap<String, OwnedFd>,
        recovered: &mut Recovered,
    ) {
        let read = fs::read(file).and_then(|bytes| Ok(serde_json::from_slice::<Saved>(&bytes)?));
        let mut saved = match read {
            Ok(saved) => saved,
            Err(error) => {
                tracing::error!("cannot resume the session in {}: {error}", file.display());
                let _ = fs::remove_file(file);
                return;
            }
        };
        let info = saved.info.clone();
        let seat = self.occupy(&mut self.seats.lock(), slot, info.caller.uid);
        let fds = [UP, DOWN].map(|lane| seat.names(lane).map(|name| stored.remove(&name)));
        let cell = seat.cells().and_then(|cells| cells.get(slot));
        match cell {
            Some(SAVED) => {}
            Some(IDLE) => saved.forget_progress(None),
            Some(IDLE_BYSTANDER) => saved.forget_progress(Some(Standing::Bystander)),
            Some(IDLE_UNDECIDED) => saved.forget_progress(Some(Standing::Undecided)),
            _ => return recovered.closed.push(info),
        }
        match Parcel::unpack(saved, fds) {
            Some(parcel) => recovered.sessions.push((seat, parcel)),
            None => recovered.closed.push(info),
        }
    }
}

/// A session's slot. Dropping it removes all that is stored for the session.
pub struct Seat {
    store: Arc<Store>,
    slot: usize,
    user: Option<u32>,
    is_stored: bool,
    parked: bool,
}

impl Seat {
    /// The file without which the next daemon discards this session, if it is stored at all.
    pub fn file(&self) -> Option<PathBuf> {
        let (dir, _) = self.store.kept.as_ref()?;
        self.is_stored.then(|| dir.join(self.slot.to_string()))
    }

    pub(super) fn slot(&self) -> usize {
        self.slot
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
    pub(super) fn unstore(&self, direction: usize) {
        if self.is_stored {
            let names = self.names(direction);
            names.iter().for_each(|name| systemd::unstore(name));
        }
    }

    fn clear(&self) {
        if let Some(file) = self.file() {
            let _ = fs::remove_file(file);
        }
        self.unstore(UP);
        self.unstore(DOWN);
    }

    fn cells(&self) -> Option<&Cells> {
        self.store.kept.as_ref().map(|(_, cells)| cells)
    }

    fn mark(&self, state: u8) {
        if let Some(cells) = self.cells() {
            cells.set(self.slot, state);
        }
    }

    /// Of a lane's source and its sink. All names share one environment variable, so they are short.
    fn names(&self, direction: usize) -> [String; 2] {
        [0, 1].map(|end| format!("{:x}-{}", self.slot, 2 * direction + end))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.parked {
            return;
        }
        self.clear();
        let mut seats = self.store.seats.lock();
        seats.taken.remove(&self.slot);
        seats.by_user.entry(self.user).and_modify(|n| *n -= 1);
        seats.by_user.retain(|_, count| *count > 0);
        self.store.vacated.notify_all();
    }
}

impl Link {
    /// Stores a session that is new to the store, just as it is now.
    pub fn store(&mut self) {
        let stored = self.save().and_then(|has_store| match has_store {
            true => self.store_descriptors(),
            false => Ok(()),
        });
        if let Err(error) = stored {
            tracing::warn!("session {} will not survive a crash: {error}", self.info.id);
            self.seat.clear();
            self.seat.is_stored = false;
        }
    }

    /// Leaves the session in the store for the next daemon, or gives it back if it cannot be.
    pub fn park(mut self) -> Option<Self> {
        if !matches!(self.save(), Ok(true)) {
            return Some(self);
        }
        self.seat.parked = true;
        self.flow.into_iter().for_each(|flow| flow.suspend());
        None
    }

    fn store_descriptors(&self) -> io::Result<()> {
        for (direction, lane) in self.lanes.iter().enumerate() {
            let ports = lane.iter().flat_map(|lane| [&lane.source, &lane.sink]);
            for (port, name) in ports.zip(self.seat.names(direction)) {
                systemd::store(&name, port.as_fd())?;
            }
        }
        Ok(())
    }

    /// Returns whether there is a store to save to.
    fn save(&mut self) -> io::Result<bool> {
        let Some(file) = self.seat.file() else {
            return Ok(false);
        };
        self.forget_sent();
        let draft = file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&self.saved())?)?;
        fs::rename(draft, file)?;
        self.seat.mark(SAVED);
        Ok(true)
    }
}
