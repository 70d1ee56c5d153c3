//! What the monitor's threads share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use mcpfence_ebpf::types::ChannelId;
use parking_lot::Mutex;

use crate::capture::turns::TraceTurns;
use crate::capture::wrappers::WrapperWatch;
use crate::confine::Confinements;
use crate::heartbeat::Heartbeat;
use crate::http::Http;
use crate::notices::Notices;
use crate::offers::Offers;
use crate::probe::{EffectRing, HostedProbe, Tables};
use crate::root_requests::RootRequests;
use crate::settings::MonitorSettings;
use crate::store::Store;
use crate::sys::process::Process;

/// How often a channel may be held in vain before it is dismissed.
const STRIKES: u8 = 64;
/// Channels come and go with no word to us, so their strikes are forgotten in bulk.
const MAX_STRUCK_CHANNELS: usize = 4096;

pub(crate) struct MonitorShared {
    pub settings: MonitorSettings,
    /// Where the undo logs go.
    pub runtime_dir: PathBuf,
    pub tables: Arc<Tables>,
    pub notices: Arc<Notices>,
    pub offers: Arc<Offers>,
    pub store: Arc<Store>,
    pub http: Arc<Http>,
    pub confinements: Confinements,
    pub effects: EffectRing,
    pub turns: TraceTurns,
    pub heartbeat: Heartbeat,
    pub wrappers: WrapperWatch,
    pub root_requests: Arc<RootRequests>,
    pub guardian: Option<Process>,
    pub strikes: Mutex<HashMap<ChannelId, u8>>,
    pub dismissed: AtomicU64,
    pub gate_restarts: AtomicU64,
    /// `None` if no host is known. An error says why no connection to one is seen.
    pub hosted: Option<Result<HostedProbe, String>>,
}

impl MonitorShared {
    pub fn hosted_probe(&self) -> Option<&HostedProbe> {
        self.hosted.as_ref()?.as_ref().ok()
    }

    /// Holds no read of this process's input again.
    pub fn dismiss(&self, pid: u32, input: ChannelId) {
        self.tables.dismiss(input);
        self.tables.unwatch(pid);
        self.dismissed.fetch_add(1, Ordering::Relaxed);
    }

    /// Holds this process no more. The next program on its input starts afresh.
    pub fn unwatch(&self, pid: u32, input: ChannelId) {
        self.tables.unwatch(pid);
        self.strikes.lock().remove(&input);
    }

    /// Counts a hold that led to nothing, and dismisses an input that has had too many.
    pub fn strike(&self, pid: u32, input: ChannelId) {
        let mut strikes = self.strikes.lock();
        if strikes.len() >= MAX_STRUCK_CHANNELS {
            strikes.clear();
        }
        let count = strikes.entry(input).or_default();
        *count = count.saturating_add(1);
        if *count >= STRIKES {
            self.dismiss(pid, input);
        }
    }
}
