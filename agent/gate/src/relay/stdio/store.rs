//! A session's place in the monitor's store, with the cell that says whether we hold any of its bytes.

use std::sync::Arc;

use mcpfence_core::identity::{ProcessId, SessionInfo};
use mcpfence_core::session::Standing;
use mcpfence_link::cells::Cells;
use mcpfence_link::message::{Ask, GateReport};
use mcpfence_link::session::{SessionId, Toward, cell};

use crate::monitor::{MonitorClient, key_of};

pub struct SessionStore {
    cells: Cells,
    /// `None` in the copier.
    monitor: Option<Arc<MonitorClient>>,
}

/// How a session stood when the last gate went.
pub(super) enum LastSeen {
    /// Its description holds all of it.
    Saved,
    Idle(Option<Standing>),
    /// Some of its bytes are lost.
    Busy,
}

impl SessionStore {
    pub fn new(cells: Cells, monitor: Option<Arc<MonitorClient>>) -> Arc<Self> {
        Arc::new(Self { cells, monitor })
    }

    pub fn slot(self: &Arc<Self>, id: SessionId, index: usize) -> StoreSlot {
        StoreSlot {
            store: self.clone(),
            id,
            index,
            is_parked: false,
        }
    }

    /// For a store that only its slots share.
    pub fn is_empty(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) == 1
    }
}

/// Dropping it has the monitor close its copies of the session's descriptors.
pub struct StoreSlot {
    store: Arc<SessionStore>,
    id: SessionId,
    index: usize,
    is_parked: bool,
}

impl StoreSlot {
    pub(super) fn index(&self) -> usize {
        self.index
    }

    pub(super) fn mark_busy(&self) {
        self.store.cells.set(self.index, cell::BUSY);
    }

    pub(super) fn mark_idle(&self, standing: Option<Standing>) {
        let state = match standing {
            None => cell::IDLE,
            Some(Standing::Bystander) => cell::IDLE_BYSTANDER,
            Some(Standing::Undecided) => cell::IDLE_UNDECIDED,
        };
        self.store.cells.set(self.index, state);
    }

    pub(super) fn last_seen(&self) -> LastSeen {
        match self.store.cells.get(self.index) {
            Some(cell::SAVED) => LastSeen::Saved,
            Some(cell::IDLE) => LastSeen::Idle(None),
            Some(cell::IDLE_BYSTANDER) => LastSeen::Idle(Some(Standing::Bystander)),
            Some(cell::IDLE_UNDECIDED) => LastSeen::Idle(Some(Standing::Undecided)),
            _ => LastSeen::Busy,
        }
    }

    /// The monitor's copy would hide the end of the stream from the other side.
    pub(super) fn close(&self, direction: Toward) {
        self.report(&GateReport::Closed(self.id, direction));
    }

    /// Leaves the session with the monitor, for whoever comes next.
    pub(super) fn park(&mut self, description: Vec<u8>) {
        self.is_parked = true;
        self.report(&GateReport::Saved {
            id: self.id,
            description,
        });
    }

    /// Whether the server has work to do.
    pub(super) fn is_working(&self, server: ProcessId) -> bool {
        let monitor = self.store.monitor.as_ref();
        monitor.is_some_and(|monitor| monitor.ask(&Ask::IsBusy(key_of(server))))
    }

    /// Has the monitor offer the session's two processes, if an earlier daemon opened it.
    pub(super) fn reclaim(&self, info: &SessionInfo, server_input: u64) {
        if let Some(monitor) = &self.store.monitor {
            monitor.ask::<()>(&Ask::Reclaim {
                id: self.id,
                server: info.server_process.map(key_of),
                client: info.caller.process.map(key_of),
                engine_client: info.engine_client().map(key_of),
                server_input,
            });
        }
    }

    fn report(&self, report: &GateReport) {
        if let Some(monitor) = &self.store.monitor {
            monitor.report(report);
        }
    }
}

impl Drop for StoreSlot {
    fn drop(&mut self) {
        if !self.is_parked {
            self.report(&GateReport::Ended(self.id));
        }
    }
}
