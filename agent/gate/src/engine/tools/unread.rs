//! New tools that a client has been shown, and that are yet to be classified and stored.
//!
//! That takes far longer than to relay their list, so it is left for the next tick wherever the
//! policy can decide without it. Whoever needs the inventory before then does the work.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use mcpfence_core::identity::SessionInfo;
use mcpfence_core::risk::BlanketHints;
use parking_lot::Mutex;

use crate::engine::open_session::OpenSession;

/// These bound how long one of the user's calls may have to wait for them.
const MAX_BYTES_PER_USER: usize = 1 << 20;
const MAX_TOOLS_PER_USER: usize = 1024;

pub(crate) struct UnreadTool {
    pub session: Arc<OpenSession>,
    pub blanket: BlanketHints,
    pub definition: String,
}

#[derive(Default)]
struct UserQueue {
    /// Locked while they are being read.
    tools: Mutex<Vec<UnreadTool>>,
    /// Zero only once they are in the inventory.
    bytes: AtomicUsize,
}

#[derive(Default)]
pub(crate) struct UnreadTools(Mutex<HashMap<Option<u32>, Arc<UserQueue>>>);

impl UnreadTools {
    /// Returns false if it must be read now.
    pub(crate) fn add(&self, tool: UnreadTool) -> bool {
        let queue = Arc::clone(
            self.0
                .lock()
                .entry(tool.session.info.caller.uid)
                .or_default(),
        );
        let Some(mut tools) = queue.tools.try_lock() else {
            return false;
        };
        let bytes = queue.bytes.load(Ordering::Acquire) + tool.definition.len();
        if bytes > MAX_BYTES_PER_USER || tools.len() >= MAX_TOOLS_PER_USER {
            return false;
        }
        tools.push(tool);
        queue.bytes.store(bytes, Ordering::Release);
        true
    }

    pub(crate) fn has_any_of(&self, user: Option<u32>) -> bool {
        self.waiting_of(user).is_some()
    }

    pub(crate) fn may_have_any_of_server(&self, info: &SessionInfo) -> bool {
        let Some(queue) = self.waiting_of(info.caller.uid) else {
            return false;
        };
        let tools = queue.tools.try_lock();
        tools.is_none_or(|tools| tools.iter().any(|it| it.session.info.server == info.server))
    }

    pub(crate) fn users(&self) -> Vec<Option<u32>> {
        let mut queues = self.0.lock();
        queues.retain(|_, it| Arc::strong_count(it) > 1 || it.bytes.load(Ordering::Acquire) > 0);
        queues.keys().copied().collect()
    }

    /// In the order in which they were listed. If another thread is at it, this waits for that.
    pub(crate) fn drain(&self, user: Option<u32>, read: impl FnMut(UnreadTool)) {
        if let Some(queue) = self.waiting_of(user) {
            let mut tools = queue.tools.lock();
            std::mem::take(&mut *tools).into_iter().for_each(read);
            queue.bytes.store(0, Ordering::Release);
        }
    }

    fn waiting_of(&self, user: Option<u32>) -> Option<Arc<UserQueue>> {
        let queues = self.0.lock();
        queues
            .get(&user)
            .filter(|it| it.bytes.load(Ordering::Acquire) > 0)
            .cloned()
    }
}
