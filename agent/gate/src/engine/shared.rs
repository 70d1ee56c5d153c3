//! The state that all sessions share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use mcpfence_core::identity::ProcessId;
use mcpfence_core::policy::Counters;
use mcpfence_core::record::{Event, KeepValues, Recorder};
use mcpfence_link::confine::InForce;
use mcpfence_link::message::Ask;
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::approvals::requests::Approvals;
use super::approvals::webhook::Webhook;
use super::confine::names::Names;
use super::examinations::Examinations;
use super::followed::FollowedServers;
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
use super::tools::unread::UnreadTools;
use super::view::{BundleStatus, Status};
use crate::monitor::{MonitorClient, key_of};

/// A cheap handle: clones share one engine.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub(crate) struct Shared {
    pub directory: PathBuf,
    pub settings: Settings,
    pub recorder: Arc<dyn Recorder>,
    pub policy: Arc<CurrentPolicy>,
    /// Absent unless the settings ask for bundles.
    pub bundle_status: Mutex<Option<BundleStatus>>,
    pub bundle_polled: Condvar,
    pub counters: StateLog<Counters>,
    pub history: StateLog<History>,
    pub inventory: StateLog<Inventory>,
    pub unread_tools: UnreadTools,
    pub approvals: StateLog<Approvals>,
    pub overlays: StateLog<SavedOverlays>,
    pub sessions: Mutex<HashMap<String, Arc<OpenSession>>>,
    pub examinations: Examinations,
    pub followed: FollowedServers,
    pub names: Arc<Names>,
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
    /// The paths in an effect are often a call's arguments, which an operator may keep from the trail.
    pub(crate) fn records_effects(&self) -> bool {
        self.settings.effects && self.recorder.keeps() != KeepValues::None
    }

    /// Gives what is in force for the process already.
    pub(crate) fn ask_to_follow(&self, server: ProcessId) -> Result<Arc<InForce>, String> {
        let ask = Ask::Follow {
            server: key_of(server),
            is_watched: self.records_effects(),
        };
        let answer: Option<Result<InForce, String>> = self.monitor.ask(&ask);
        answer.ok_or("its process had ended")?.map(Arc::new)
    }

    /// For events that nothing waits on. The recorder counts and reports its own losses.
    pub(crate) fn record(&self, event: Event) {
        let _ = self.recorder.record(event);
    }
}
