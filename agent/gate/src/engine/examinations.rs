//! The examinations of servers' code that are under way, and what is kept of those that are done.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::{ProcessId, ServerName, SessionInfo};
use parking_lot::{Condvar, Mutex};

use crate::code::Hashed;
use crate::monitor::has_ended;

/// An examination starts a process. Those that no rule needs are left out past these.
const MAX_OPTIONAL_A_MINUTE: u32 = 20;
const MAX_OPTIONAL_AT_ONCE: usize = 16;
/// How long a record, or the daemon's stop, waits for those under way.
const SETTLING: Duration = Duration::from_secs(2);

/// Filled once. The sessions of one process share it, since its code stays as it was loaded.
type CodeCell = Arc<OnceLock<CodeIdentity>>;

type UsersServer = (Option<u32>, ServerName);

#[derive(Default)]
pub(crate) struct Examinations {
    by_process: Mutex<HashMap<(ProcessId, ServerName), CodeCell>>,
    pub hashed: Mutex<HashMap<UsersServer, Hashed>>,
    /// When each server's minute began, and its count.
    optional: Mutex<HashMap<UsersServer, (Instant, u32)>>,
    running: Mutex<usize>,
    ended: Condvar,
}

impl Examinations {
    pub(crate) fn cell_for(&self, info: &SessionInfo) -> CodeCell {
        let Some(process) = info.server_process else {
            return CodeCell::default();
        };
        let mut cells = self.by_process.lock();
        Arc::clone(cells.entry((process, info.server.clone())).or_default())
    }

    pub(crate) fn settle(&self) {
        let mut running = self.running.lock();
        self.ended
            .wait_while_for(&mut running, |count| *count > 0, SETTLING);
    }

    pub(crate) fn sweep(&self) {
        let mut cells = self.by_process.lock();
        cells.retain(|(process, _), cell| Arc::strong_count(cell) > 1 || !has_ended(*process));
        cells.shrink_to_fit();
        drop(cells);
        let mut optional = self.optional.lock();
        optional.retain(|_, (since, _)| since.elapsed() < Duration::from_mins(1));
    }

    pub(crate) fn has_room_for_optional(&self, info: &SessionInfo) -> bool {
        let mut optional = self.optional.lock();
        let entry = optional.entry((info.caller.uid, info.server.clone()));
        let (_, count) = entry.or_insert((Instant::now(), 0));
        *count = count.saturating_add(1);
        *count <= MAX_OPTIONAL_A_MINUTE && *self.running.lock() < MAX_OPTIONAL_AT_ONCE
    }

    pub(crate) fn begin_one(&self) {
        *self.running.lock() += 1;
    }

    pub(crate) fn end_one(&self) {
        *self.running.lock() -= 1;
        self.ended.notify_all();
    }
}
