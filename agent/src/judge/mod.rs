//! Applies the policy and keeps its state.
//!
//! A call goes from [`session`] through [`decide`] and [`settle`], on the relay's own thread.
//! What must outlive the daemon is in a [`journal`].

mod approvals;
mod approver;
mod counts;
mod credits;
mod damage;
mod decide;
mod eviction;
mod facts;
mod files;
mod fleet;
mod history;
mod hops;
mod in_force;
mod inventory;
mod journal;
mod lines;
mod origins;
mod overlay;
mod pins;
mod process;
mod report;
mod resolve;
mod seen;
mod session;
mod settings;
mod settle;
mod shown;
#[cfg(test)]
mod tests;
mod view;
mod webhook;
mod workers;

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use mcpfence_core::identity::{Miss, MissReason, ProcessId, ServerName, SessionInfo};
use mcpfence_core::judge::{Judge, Judges, RefusalRule};
use mcpfence_core::policy::Counters;
use mcpfence_core::record::{Event, MissRecord, Recorder, Verdict};
use parking_lot::Mutex;
use tokio::sync::watch;

pub use files::read_policy;
pub use in_force::saved_policy;
pub use origins::project_here;
pub use overlay::Overlay;
pub use report::saved_inventory;
pub use resolve::resolve_here;
pub use seen::compare_with_seen;
pub use settings::Settings;
pub use view::*;

use fleet::Fleet;
use in_force::Keeper;
use journal::Journal;
use session::{Live, Session};
use webhook::Webhook;

/// Within the state directory.
const DIRECTORY: &str = "judge";
const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 5;

/// A cheap handle: clones share one engine.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    directory: PathBuf,
    settings: Settings,
    recorder: Arc<dyn Recorder>,
    policy: Keeper,
    counters: Journal<Counters>,
    history: Journal<history::History>,
    inventory: Journal<inventory::Inventory>,
    approvals: Journal<approvals::Approvals>,
    overlays: Journal<overlay::SavedOverlays>,
    sessions: Mutex<HashMap<String, Arc<Live>>>,
    hops: hops::Hops,
    credits: credits::Credits,
    resolvers: workers::Workers,
    fleet: Option<Fleet>,
    webhook: Option<Webhook>,
    totals: Mutex<Status>,
    list_reviews: watch::Sender<()>,
    /// Held during housekeeping, which stops at shutdown: the files are then the next daemon's.
    is_closed: Mutex<bool>,
}

impl Engine {
    /// With a bad policy, it runs on the last good one and says so in its status. It fails only
    /// if this state directory has never had a good one.
    pub fn open(
        policy: Option<&Path>,
        state_dir: &Path,
        settings: &Settings,
        recorder: Arc<dyn Recorder>,
    ) -> anyhow::Result<Self> {
        let directory = state_dir.join(DIRECTORY);
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory);
        created.with_context(|| format!("cannot create {}", directory.display()))?;
        let fleet = settings
            .fleet_store
            .as_deref()
            .map(|url| Fleet::new(url, settings))
            .transpose()?;
        let secret = settings.webhook_secret_file.as_deref();
        let webhook = settings
            .webhook_url
            .as_deref()
            .map(|url| Webhook::start(url, secret))
            .transpose()?;
        let (policy, loaded) = Keeper::open(policy, &directory, fleet.is_some())?;
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            policy,
            counters: Journal::open(&directory, &*recorder)?,
            history: Journal::open(&directory, &*recorder)?,
            inventory: Journal::open(&directory, &*recorder)?,
            approvals: Journal::open(&directory, &*recorder)?,
            overlays: Journal::open(&directory, &*recorder)?,
            recorder,
            directory: std::path::absolute(&directory).unwrap_or(directory),
            sessions: Mutex::default(),
            hops: hops::Hops::default(),
            credits: credits::Credits::default(),
            resolvers: workers::Workers::default(),
            fleet,
            webhook,
            // A series that starts at zero shows its first increase to a monitor.
            totals: Mutex::new(Status {
                calls: Verdict::ALL.map(|verdict| (verdict, 0)).into(),
                refusals: RefusalRule::ALL.map(|rule| (rule, 0)).into(),
                misses: MissReason::ALL.map(|reason| (reason, 0)).into(),
                ..Status::default()
            }),
            list_reviews: watch::Sender::new(()),
            is_closed: Mutex::new(false),
        });
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read the boot id")?;
        shared.history.enter_boot(boot.trim());
        shared.restore_overlays();
        shared.record(Event::Policy(loaded));
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new()
            .name("judge".into())
            .spawn(move || keep_house(&weak))?;
        Ok(Self(shared))
    }

    /// Open sessions follow the new policy from their next message. A bad one changes nothing.
    pub fn reload(&self, by: &str) -> anyhow::Result<PolicyStatus> {
        let record = self.0.policy.reload(Some(by));
        let error = record.error.clone();
        self.0.record(Event::Policy(record));
        if let Some(error) = error {
            bail!("{error}\nthe last good policy stays in force");
        }
        self.0.list_reviews.send_replace(());
        // These name other users' tools, so they stay out of the status that everyone reads.
        let mut status = self.0.policy.status();
        status.warnings.extend(self.unfitting_names());
        Ok(status)
    }

    /// Changes whenever the tools that some session may see may have changed.
    pub fn list_reviews(&self) -> watch::Receiver<()> {
        self.0.list_reviews.subscribe()
    }

    /// Brings the state to disk.
    pub fn shutdown(&self) {
        let mut is_closed = self.0.is_closed.lock();
        if !std::mem::replace(&mut *is_closed, true) {
            self.0.maintain_files();
        }
    }
}

impl Judges for Engine {
    fn open(&self, info: SessionInfo) -> Box<dyn Judge> {
        let mut session = Session::new(&self.0, info);
        session.announce(false);
        Box::new(session)
    }

    fn resume(&self, info: SessionInfo) -> Box<dyn Judge> {
        let mut session = Session::new(&self.0, info);
        session.announce(true);
        Box::new(session)
    }

    fn open_on_trial(&self, info: SessionInfo) -> Box<dyn Judge> {
        Box::new(Session::new(&self.0, info))
    }

    fn knows_server(
        &self,
        names: &[ServerName],
        command: &str,
        uid: Option<u32>,
        process: Option<ProcessId>,
    ) -> bool {
        self.0.policy.current().names_server(names, process)
            || names
                .iter()
                .any(|name| self.0.inventory.has_answered(uid, name, command))
    }

    fn answered(&self, info: &SessionInfo) {
        self.0.inventory.answered(info);
        self.0.evict_servers(info.caller.uid, &info.server);
    }

    fn missed(&self, miss: Miss) {
        self.0.missed(&miss);
    }
}

impl Shared {
    /// For events that nothing waits on. The recorder counts and reports its own losses.
    fn record(&self, event: Event) {
        let _ = self.recorder.record(event);
    }

    fn missed(&self, miss: &Miss) {
        *self.totals.lock().misses.entry(miss.reason).or_default() += 1;
        if let Some(server) = &miss.server {
            self.inventory.missed(server, miss);
            self.evict_servers(miss.caller.uid, server);
        }
        let mut record = MissRecord::from(miss);
        if let (None, Some(server)) = (&record.cgroup, miss.server_process) {
            record.cgroup = crate::sys::procfs::cgroup(server.pid).ok();
        }
        self.record(Event::Miss(record));
    }

    fn maintain_files(&self) {
        self.approvals.maintain();
        self.counters.maintain();
        self.history.maintain();
        self.inventory.maintain();
        self.overlays.maintain();
    }
}

fn keep_house(shared: &Weak<Shared>) {
    for tick in 1_u64.. {
        std::thread::sleep(TICK);
        let Some(shared) = shared.upgrade() else {
            return;
        };
        let is_closed = shared.is_closed.lock();
        if *is_closed {
            return;
        }
        shared.expire_approvals(Timestamp::now());
        if tick.is_multiple_of(TICKS_PER_SWEEP) {
            shared.counters.lock().sweep(Timestamp::now());
            shared.credits.sweep();
            shared.policy.sweep();
            shared.sweep_overlays();
            shared.history.sweep(Timestamp::now());
            shared.sessions.lock().shrink_to_fit();
            shared.resolvers.rest();
            shared.fleet.iter().for_each(Fleet::rest);
        }
        shared.maintain_files();
    }
}
