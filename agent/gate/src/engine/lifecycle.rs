//! Opens the engine, maintains its state in the background, and shuts it down.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use mcpfence_core::identity::MissReason;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::record::{Event, Recorder, Verdict};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::approvals::remote;
use super::approvals::webhook::Webhook;
use super::bundle::poll::Poller;
use super::bundle::settings::BundleSettings;
use super::effects;
use super::examinations::Examinations;
use super::limits::credits::Credits;
use super::limits::fleet::Fleet;
use super::limits::hops::Hops;
use super::policy::in_force::CurrentPolicy;
use super::settings::Settings;
use super::shared::{Engine, Shared};
use super::store::state_log::{DIRECTORY, StateLog};
use super::view::Status;
use crate::monitor::MonitorClient;

const TICK: Duration = Duration::from_secs(1);
const TICKS_PER_SWEEP: u64 = 5;

impl Engine {
    /// With a bad policy, it runs on the last good one and says so in its status. It fails only
    /// if this state directory has never had a good one.
    pub(crate) fn open(
        policy: Option<&Path>,
        state_dir: &Path,
        settings: &Settings,
        bundle: &BundleSettings,
        recorder: Arc<dyn Recorder>,
        monitor: Arc<MonitorClient>,
    ) -> anyhow::Result<Self> {
        let directory = state_dir.join(DIRECTORY);
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory);
        created.with_context(|| format!("cannot create {}", directory.display()))?;
        settings.check_fleet()?;
        let fleet = settings
            .fleet_store
            .as_deref()
            .map(|url| Fleet::new(url, settings, &monitor))
            .transpose()?;
        let secret = settings.webhook_secret_file.as_deref();
        let webhook = settings
            .webhook_url
            .as_deref()
            .map(|url| Webhook::start(url, secret, &monitor))
            .transpose()?;
        let policy = CurrentPolicy::open(policy, &directory, fleet.is_some(), monitor.clone())?;
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            policy: Arc::new(policy),
            bundle_status: Mutex::default(),
            bundle_polled: Condvar::new(),
            counters: StateLog::open(&directory, &*recorder)?,
            history: StateLog::open(&directory, &*recorder)?,
            inventory: StateLog::open(&directory, &*recorder)?,
            unread_tools: Default::default(),
            approvals: StateLog::open(&directory, &*recorder)?,
            overlays: StateLog::open(&directory, &*recorder)?,
            recorder,
            directory,
            sessions: Mutex::default(),
            examinations: Examinations::default(),
            followed: Default::default(),
            names: Arc::default(),
            hops: Hops::default(),
            credits: Credits::default(),
            monitor,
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
        shared.overlays.restore(&shared.policy);
        let poller = Poller::restore(&shared, bundle)?;
        shared.record(Event::Policy(shared.policy.record(None, None)));
        spawn("judge", &shared, run_maintenance)?;
        if shared.records_effects() {
            spawn("effects", &shared, effects::collect::run)?;
        }
        if let Some(poller) = poller {
            spawn("bundle", &shared, |shared| poller.run(shared))?;
        }
        if !settings.fleet_approvers.is_empty() {
            spawn("approvals", &shared, remote::publish::run)?;
        }
        Ok(Self(shared))
    }

    /// Changes whenever the tools that some session may see may have changed.
    pub fn list_reviews(&self) -> watch::Receiver<()> {
        self.0.list_reviews.subscribe()
    }

    /// Brings the state to disk.
    pub fn shutdown(&self) {
        self.0.examinations.settle();
        let mut is_closed = self.0.is_closed.lock();
        if !std::mem::replace(&mut *is_closed, true) {
            self.0.record_last_effects();
            self.0.maintain_files();
        }
    }
}

impl Shared {
    fn maintain_files(&self) {
        self.read_all_tools();
        self.approvals.maintain();
        self.counters.maintain();
        self.history.maintain();
        self.inventory.maintain();
        self.overlays.maintain();
    }
}

/// The thread ends once the engine is gone.
fn spawn(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Weak<Shared>) + Send + 'static,
) -> io::Result<()> {
    let shared = Arc::downgrade(shared);
    let thread = std::thread::Builder::new().name(name.into());
    thread.spawn(move || work(&shared)).map(drop)
}

fn run_maintenance(shared: &Weak<Shared>) {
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
            shared.examinations.sweep();
            shared.sweep_followed();
            shared.policy.sweep();
            shared.overlays.sweep(&shared.policy);
            shared.history.sweep(Timestamp::now());
            shared.sessions.lock().shrink_to_fit();
            shared.monitor.close_idle_sockets();
            if let Some(fleet) = &shared.fleet {
                fleet.stop_idle_threads();
            }
        }
        shared.maintain_files();
    }
}
