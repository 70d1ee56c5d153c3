//! The state that all sessions share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use mcpfence_core::policy::Counters;
use mcpfence_core::record::{Event, Recorder};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::approvals::requests::Approvals;
use super::approvals::webhook::Webhook;
use super::examinations::Examinations;
use super::limits::credits::Credits;
use super::limits::fleet::Fleet;
use super::limits::history::History;
use super::limits::hops::Hops;
use super::open_session::OpenSession;
use super::policy::in_force::CurrentPolicy;
use super::policy::overlay::SavedOverlays;
use super::settings::Settings;
use super::store::state_log::StateLog;
use super::tools::inventory::Inventory;
use super::view::Status;
use crate::monitor::MonitorClient;

/// A cheap handle: clones share one engine.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(crate) struct Shared {
    pub directory: PathBuf,
    pub settings: Settings,
    pub recorder: Arc<dyn Recorder>,
    pub policy: Arc<CurrentPolicy>,
    pub counters: StateLog<Counters>,
    pub history: StateLog<History>,
    pub inventory: StateLog<Inventory>,
    pub approvals: StateLog<Approvals>,
    pub overlays: StateLog<SavedOverlays>,
    pub sessions: Mutex<HashMap<String, Arc<OpenSession>>>,
    pub examinations: Examinations,
    pub hops: Hops,
    pub credits: Credits,
    pub monitor: Arc<MonitorClient>,
    pub fleet: Option<Fleet>,
    pub webhook: Option<Webhook>,
    pub totals: Mutex<Status>,
    pub list_reviews: watch::Sender<()>,
    /// Held during maintenance, which stops at shutdown: the files are then the next daemon's.
    pub is_closed: Mutex<bool>,
}

impl Shared {
    /// For events that nothing waits on. The recorder counts and reports its own losses.
    pub(crate) fn record(&self, event: Event) {
        let _ = self.recorder.record(event);
    }
}
