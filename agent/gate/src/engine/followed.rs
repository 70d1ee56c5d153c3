//! The server processes whose trees the kernel follows. Sessions of one process share one.

use std::collections::HashMap;
use std::sync::Arc;

use mcpfence_core::identity::{ProcessId, SessionInfo, Transport};
use mcpfence_core::record::Party;
use parking_lot::{Condvar, Mutex};

use super::confine::state::Confinement;
use super::effects::calls::OpenCalls;
use crate::monitor::has_ended;

pub(crate) struct Followed {
    pub process: ProcessId,
    /// Held while the monitor is asked, so that `confinement` never is.
    pub turn: Mutex<()>,
    pub confinement: Mutex<Confinement>,
    pub calls: Mutex<OpenCalls>,
    /// Whose record its effects between calls are.
    pub party: Party,
}

#[derive(Default)]
pub(crate) struct FollowedServers {
    by_process: Mutex<HashMap<ProcessId, Arc<Followed>>>,
    /// Those with a call whose effects are not recorded yet.
    busy: Mutex<Vec<Arc<Followed>>>,
    became_busy: Condvar,
    /// Held while effects are on their way from the kernel to their calls.
    pub collecting: Mutex<()>,
}

impl FollowedServers {
    pub(crate) fn of(&self, info: &SessionInfo) -> Option<Arc<Followed>> {
        let process = info.server_process?;
        let mut by_process = self.by_process.lock();
        let followed = by_process.entry(process).or_insert_with(|| {
            Arc::new(Followed {
                process,
                turn: Mutex::default(),
                confinement: Mutex::default(),
                calls: Mutex::default(),
                party: match info.transport {
                    Transport::Stdio => info.into(),
                    // It may serve other users too.
                    Transport::Http => Party {
                        server: Some(info.server.to_string()),
                        ..Party::default()
                    },
                },
            })
        });
        Some(Arc::clone(followed))
    }

    pub(crate) fn get(&self, process: ProcessId) -> Option<Arc<Followed>> {
        self.by_process.lock().get(&process).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Followed>> {
        self.by_process.lock().values().cloned().collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_process.lock().is_empty()
    }

    pub(crate) fn mark_busy(&self, followed: &Arc<Followed>) {
        self.busy.lock().push(Arc::clone(followed));
        self.became_busy.notify_one();
    }

    /// Whether one is busy, or becomes so within `patience`.
    pub(crate) fn is_busy_within(&self, patience: std::time::Duration) -> bool {
        let mut busy = self.busy.lock();
        self.became_busy
            .wait_while_for(&mut busy, |it| it.is_empty(), patience);
        !busy.is_empty()
    }

    pub(crate) fn take_busy(&self) -> Vec<Arc<Followed>> {
        std::mem::take(&mut self.busy.lock())
    }

    /// Gives those that it has forgotten.
    pub(crate) fn sweep(&self) -> Vec<Arc<Followed>> {
        let mut by_process = self.by_process.lock();
        let ended =
            by_process.extract_if(|process, it| Arc::strong_count(it) == 1 && has_ended(*process));
        let ended = ended.map(|(_, followed)| followed).collect();
        by_process.shrink_to_fit();
        ended
    }
}
