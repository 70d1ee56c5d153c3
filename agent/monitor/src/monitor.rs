//! Starts the monitor's parts and the gate, and stops them again.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_link::message::{Notice, StopReason};

use crate::capture::dispatch::Dispatcher;
use crate::capture::wrappers::WrapperWatch;
use crate::capture::{rehearsal, sweep};
use crate::confine::Confinements;
use crate::contacts;
use crate::control::ControlSocket;
use crate::dirs::Dirs;
use crate::gate::{Launcher, Supervisor};
use crate::guardian::Guardian;
use crate::heartbeat::Heartbeat;
use crate::http::Http;
use crate::notices::Notices;
use crate::offers::{Offers, Role};
use crate::poller::Poller;
use crate::probe::{EffectRing, HostedProbe, HttpProbe, Probe, Scanner, Trees};
use crate::settings::MonitorSettings;
use crate::shared::MonitorShared;
use crate::standby;
use crate::store::Store;
use crate::sys::process::Process;
use crate::witness::{self, Witness};

pub struct Monitor {
    shared: Arc<MonitorShared>,
    control: (Poller, ControlSocket),
    contacts: Option<Poller>,
    witness: Option<Witness>,
    dispatcher: Dispatcher,
    supervisor: Supervisor,
    guardian: Guardian,
    probe: Probe,
}

impl Monitor {
    /// Returns once the gate governs. `gate_lost` is called if no gate can be started later on.
    /// After an error, `store` still has its sessions.
    pub fn start(
        settings: MonitorSettings,
        dirs: &Dirs,
        store: Arc<Store>,
        gate_lost: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        mcpfence_link::memory::limit_arenas();
        let control_socket = ControlSocket::bind(&settings.control_socket)?;
        let metrics = bind_metrics(&settings)?;
        let (probe, events) = Probe::attach(&settings.scope, settings.holds_per_second)?;
        let guardian =
            Guardian::of_monitor(&settings.scope, settings.fails_closed, dirs, &probe.tables);
        let guardian = guardian.context("cannot start the guardian process")?;
        rehearsal::rehearse(guardian.pid())?;
        if let Some(pin) = dirs.pin
            && let Err(error) = probe.tables.holds.pin(pin)
        {
            tracing::warn!("cannot pin the holds, so a crash may leave one stopped: {error:#}");
        }
        let shared = Arc::new(share(settings, dirs, store, &probe, &guardian)?);

        shared.store.take_from_copier(&dirs.runtime_dir);
        dirs.state.lend()?;
        let launcher = Launcher::new(shared.clone(), &dirs.state, metrics)?;
        let supervisor = Supervisor::start(launcher, gate_lost)?;
        // Only now are the channels that the gate feeds known as such.
        let waiting = standby::take_over(&shared);
        let escaped = witness::take_over(&shared);
        let witness = Witness::start(&shared);
        let mut scanner = Scanner::new(shared.settings.scope.clone(), shared.tables.clone());
        if let Err(error) = scanner.scan() {
            tracing::error!("servers that are running already stay ungoverned: {error}");
        }
        let dispatcher = Dispatcher::start(shared.clone(), waiting, events, scanner)?;
        let contacts = contacts::watch(&shared, dispatcher.intake(), &escaped)?;
        for miss in sweep::take_misses(&dirs.runtime_dir) {
            if let Some(process) = miss.process {
                shared.offers.offer(process, Role::Client);
            }
            shared.notices.missed(miss);
        }

        if let Some(cgroup) = shared.settings.scope.cgroup() {
            let socket = std::path::absolute(&shared.settings.control_socket).ok();
            // Without this, a `run` inside the cgroup merely starts a daemon of its own.
            let _ = cgroup.advertise(socket.as_deref());
        }
        let acceptor = control_socket.serve(
            shared.notices.clone(),
            shared.root_requests.clone(),
            dispatcher.intake(),
        )?;
        shared.notices.start_accepting();
        Ok(Self {
            shared,
            control: (acceptor, control_socket),
            contacts,
            witness,
            dispatcher,
            supervisor,
            guardian,
            probe,
        })
    }

    pub fn reload(&self) {
        self.shared.notices.send(Notice::Reload, Vec::new());
    }

    /// Whether no stdio session is left, or none is within `patience`.
    pub fn empties_within(&self, patience: Duration) -> bool {
        self.shared.store.empties_within(patience)
    }

    /// Stops catching servers, and has the gate save its sessions in the store and exit. Returns
    /// the gate's last words, or why there was no gate.
    pub fn stop(self, dirs: &Dirs, reason: StopReason) -> Result<Vec<u8>> {
        let shared = &self.shared;
        drop(self.control);
        drop(self.contacts);
        if let Some(cgroup) = shared.settings.scope.cgroup() {
            let _ = cgroup.advertise(None);
        }
        let mut has_standby = false;
        let is_clean = if reason == StopReason::Restart && standby::has_successor() {
            let (is_clean, events) = self.dispatcher.stop_taking_events();
            shared.heartbeat.begin_lease();
            shared.heartbeat.stop_renewing();
            match events
                .map_err(Into::into)
                .and_then(|events| standby::start(shared, events))
            {
                Ok(()) => has_standby = true,
                Err(error) => {
                    tracing::warn!(
                        "servers that start during the restart run ungoverned: {error:#}"
                    );
                    shared.tables.lease.end();
                }
            }
            is_clean
        } else {
            shared.heartbeat.stop_renewing();
            self.dispatcher.stop_holding()
        };
        if !has_standby {
            shared.http.close();
        }
        let last_words = self.supervisor.stop(reason);
        dirs.state.take_back();
        match (self.witness, reason) {
            (Some(witness), StopReason::Off) => witness.dismiss(),
            (None, StopReason::Restart) => drop(Witness::start_for_open_connections(shared)),
            _ => {}
        }
        drop(self.probe);
        if !is_clean {
            self.guardian.leave_behind();
        } else if has_standby {
            dirs.unpin_holds();
            self.guardian.relieve();
        }
        last_words
    }
}

fn bind_metrics(settings: &MonitorSettings) -> Result<Option<TcpListener>> {
    let Some(address) = settings.metrics_address else {
        return Ok(None);
    };
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}, the `metrics_listen` address"))?;
    listener.set_nonblocking(true)?;
    Ok(Some(listener))
}

/// A failure becomes a warning in the status, since local servers can be governed all the same.
fn attach_hosted(
    probe: &Probe,
    settings: &MonitorSettings,
) -> Result<Option<Result<HostedProbe, String>>> {
    if settings.known_hosts.is_empty() {
        return Ok(None);
    }
    match HostedProbe::attach(probe, settings) {
        Ok(hosted) => Ok(Some(Ok(hosted))),
        Err(error) if settings.fails_closed && !settings.held_hosts.is_empty() => Err(error),
        Err(error) => {
            tracing::warn!("connections to hosted servers are not seen: {error:#}");
            Ok(Some(Err(format!("{error:#}"))))
        }
    }
}

fn share(
    settings: MonitorSettings,
    dirs: &Dirs,
    store: Arc<Store>,
    probe: &Probe,
    guardian: &Guardian,
) -> Result<MonitorShared> {
    let tables = probe.tables.clone();
    for program in &settings.exempt {
        tables.exempt(program.as_bytes())?;
    }
    let notices = Arc::<Notices>::default();
    let offers = Arc::<Offers>::default();
    let http_probe = HttpProbe::new(probe, &settings.scope)?;
    let trees = Trees::attach(probe, &settings.scope)?;
    Ok(MonitorShared {
        confinements: Confinements::restore(
            trees,
            settings.scope.clone(),
            dirs.runtime_dir.clone(),
        ),
        effects: EffectRing::new(probe)?,
        turns: Default::default(),
        http: Http::start(http_probe, &settings, dirs, notices.clone(), offers.clone())?,
        heartbeat: Heartbeat::new(tables.clone(), notices.clone(), &settings),
        wrappers: WrapperWatch::start(settings.scope.clone())?,
        runtime_dir: dirs.runtime_dir.clone(),
        hosted: attach_hosted(probe, &settings)?,
        guardian: Process::by_pid(guardian.pid()).ok(),
        settings,
        tables,
        notices,
        offers,
        store,
        root_requests: Arc::default(),
        strikes: Default::default(),
        dismissed: Default::default(),
        gate_restarts: Default::default(),
    })
}
