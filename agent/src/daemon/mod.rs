//! Wires the parts together, and takes them apart again.

pub mod fence;
pub mod guardian;
mod overlay;
pub mod place;
mod pulse;
pub mod service;
pub mod switch;
pub mod tally;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use mcpfence_core::judge::Judges;
use mcpfence_core::record::{Event, Recorder, StartRecord, StopRecord};
use parking_lot::Mutex;
use tokio::runtime::{Handle, Runtime};
use tokio::sync::watch;

use self::guardian::Guardian;
use self::place::Place;
use self::pulse::Pulse;
use self::tally::{Tally, Tallying};
use crate::audit::Trail;
use crate::capture::http::Http;
use crate::capture::{self, Capture, Dispatcher, Identifier, Mirrors, sweep};
use crate::config::Config;
use crate::judge::Engine;
use crate::probe::http::HttpProbe;
use crate::probe::{Probe, Scanner};
use crate::relay::passthrough;
use crate::relay::stdio::{self, Recovered, RelayedSession, SessionStore, StdioRelay};
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::{control, sys};

const RESCAN: Duration = Duration::from_secs(1);
/// A server that keeps changing its tools must not keep us going over every session.
const LIST_REVIEW_PAUSE: Duration = Duration::from_millis(500);

pub struct Setup {
    pub config: Config,
    pub policy: Option<PathBuf>,
    pub socket: PathBuf,
    pub scope: Scope,
    /// Nothing in the scope may ever run ungoverned: it is killed instead.
    pub fails_closed: bool,
}

pub struct Daemon {
    pub engine: Engine,
    pub trail: Arc<Trail>,
    pub store: Arc<SessionStore>,
    /// Kept only for one command.
    pub tally: Arc<Mutex<Tally>>,
    /// To be stopped first, while the runtime still runs.
    pub http: Http,
    scope: Scope,
    control: tokio::task::JoinHandle<()>,
    reviewer: tokio::task::JoinHandle<()>,
    dispatcher: Dispatcher,
    relay: StdioRelay,
    guardian: Guardian,
    probe: Probe,
}

/// One thread for the control socket and HTTP, and more only while a job blocks.
pub fn runtime() -> Result<Runtime> {
    sys::memory::limit_arenas();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().thread_name("worker");
    Ok(builder.thread_keep_alive(Duration::from_secs(2)).build()?)
}

impl Daemon {
    /// Call this inside a runtime. After an error, `waiting` still has its sessions.
    pub fn start(
        setup: Setup,
        place: &Place,
        store: Arc<SessionStore>,
        waiting: &mut Recovered,
    ) -> Result<Self> {
        let Setup { config, scope, .. } = &setup;
        let trail = Trail::open(&place.state_dir, &config.audit)?;
        let listeners = control::Listeners::bind(&setup.socket, &config.control)?;
        let (probe, events) = Probe::attach(scope, config.capture.holds_per_second)?;
        let guardian = Guardian::start(scope, setup.fails_closed, Some((place, &probe.tables)));
        let guardian = guardian.context("cannot start the guardian process")?;
        capture::rehearse(guardian.pid())?;
        if let Some(Err(error)) = place.pin.map(|pin| probe.tables.holds.pin(pin)) {
            tracing::warn!("cannot pin the holds, so a crash may leave one stopped: {error:#}");
        }

        let last_run = trail.last_run();
        trail.record_soon(Event::Start(StartRecord {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            scope: scope.to_string(),
        }));
        let tally = Arc::<Mutex<Tally>>::default();
        let mut recorder: Arc<dyn Recorder> = trail.clone();
        if setup.fails_closed {
            recorder = Arc::new(Tallying {
                trail: trail.clone(),
                tally: tally.clone(),
            });
        }
        let engine = open_engine(&setup, &place.state_dir, recorder)?;
        let workers = Handle::current();
        let workers = Box::new(move |job| drop(workers.spawn_blocking(job)));
        let memory = config.capture.memory_per_user.as_u64() as usize;
        let relay = StdioRelay::start(memory, workers)?;
        for program in &config.capture.exempt {
            probe.tables.exempt(program.as_bytes())?;
        }
        let identifier = Arc::new(Identifier {
            tables: probe.tables.clone(),
            scope: scope.clone(),
            recorder: trail.clone(),
            exempt: config.capture.exempt.clone(),
        });
        let http = Http::start(
            HttpProbe::new(&probe, scope)?,
            Arc::new(engine.clone()),
            identifier.clone(),
            &config.http,
            config.capture.limits(),
            &place.state_dir,
        )?;
        let capture = Arc::new(Capture {
            settings: config.capture.clone(),
            runtime_dir: place.runtime_dir.clone(),
            tables: probe.tables.clone(),
            judges: Arc::new(engine.clone()),
            identifier,
            relay: relay.clone(),
            http: http.clone(),
            store: store.clone(),
            mirrors: Mirrors::start(scope.clone())?,
            hold_time: Default::default(),
            strikes: Default::default(),
            doubts: Default::default(),
            dismissed: Default::default(),
        });

        let term = match setup.fails_closed {
            true => Duration::MAX,
            false => pulse::LEASE,
        };
        let mut pulse = Pulse::start(capture.clone(), trail.clone(), term);
        let dispatcher = Dispatcher::start(capture.clone(), events, move || pulse.beat())?;
        let resumed = resume(&capture, std::mem::take(waiting), |resumed, closed| {
            // Between two commands there was nothing to govern.
            if let Some(last_run) = last_run.filter(|_| !setup.fails_closed) {
                trail.record_soon(last_run.gap(resumed, closed));
            }
        });
        // Only now are the channels that we feed ourselves known as such.
        let mut scanner = Scanner::new(scope.clone(), probe.tables.clone());
        if let Err(error) = scanner.scan() {
            tracing::error!("servers that are running already stay ungoverned: {error}");
        }
        if scope.cgroup().is_some() {
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(RESCAN).await;
                    let _ = scanner.scan();
                }
            });
        }
        let socket = std::path::absolute(&setup.socket).ok();
        let _ = scope.cgroup().map(|it| it.advertise(socket.as_deref()));
        let parts = control::Parts {
            trail: trail.clone(),
            engine: Arc::new(engine.clone()),
            daemon: Arc::new(view::View {
                scope: scope.clone(),
                guardian: Process::by_pid(guardian.pid()).ok(),
                capture,
            }),
        };
        tracing::info!("governing {scope}, with {resumed} sessions resumed");
        Ok(Self {
            control: tokio::spawn(async {
                if let Err(error) = control::serve(listeners, parts).await {
                    tracing::error!("the control socket has failed: {error:#}");
                }
            }),
            reviewer: tokio::spawn(review_lists(
                engine.list_reviews(),
                relay.clone(),
                http.clone(),
            )),
            engine,
            trail,
            store,
            tally,
            http,
            scope: setup.scope,
            dispatcher,
            relay,
            guardian,
            probe,
        })
    }

    /// Stops catching servers, and lets `dispose` decide what becomes of the open sessions.
    pub fn stop<T>(self, reason: &str, dispose: impl FnOnce(Vec<RelayedSession>) -> T) -> T {
        self.control.abort();
        self.reviewer.abort();
        let _ = self.scope.cgroup().map(|cgroup| cgroup.advertise(None));
        let is_clean = self.dispatcher.stop();
        drop(self.probe);
        let result = dispose(self.relay.stop());
        self.engine.shutdown();
        let reason = reason.to_owned();
        self.trail.record_soon(Event::Stop(StopRecord { reason }));
        self.trail.close();
        self.store.close();
        if !is_clean {
            self.guardian.leave_behind();
        }
        result
    }
}

/// Has both relays tell the clients whose lists of tools are out of date, each time one may be.
async fn review_lists(mut reviews: watch::Receiver<()>, stdio: StdioRelay, http: Http) {
    while reviews.changed().await.is_ok() {
        stdio.review_lists();
        http.relay.review_lists();
        tokio::time::sleep(LIST_REVIEW_PAUSE).await;
    }
}

fn open_engine(setup: &Setup, state_dir: &Path, recorder: Arc<dyn Recorder>) -> Result<Engine> {
    let (policy, settings) = (setup.policy.as_deref(), &setup.config.judge);
    let engine = Engine::open(policy, state_dir, settings, recorder)?;
    match engine.status().policy.error {
        // The last good policy here was some other command's.
        Some(error) if setup.fails_closed => bail!(error),
        _ => Ok(engine),
    }
}

/// Takes up the sessions of the last daemon, and returns how many.
fn resume(capture: &Capture, waiting: Recovered, record_gap: impl FnOnce(u64, u64)) -> usize {
    let copied = passthrough::take_back(&capture.runtime_dir).unwrap_or_else(|error| {
        tracing::error!("sessions stay ungoverned, since their copier keeps them: {error}");
        Vec::new()
    });
    let count = waiting.sessions.len() + copied.len();
    record_gap(count as u64, waiting.closed.len() as u64);
    for info in waiting.closed {
        tracing::warn!("closed session {}, which lost bytes in the crash", info.id);
        drop(capture.judges.resume(info));
    }
    for miss in sweep::take_misses(&capture.runtime_dir) {
        capture.judges.missed(miss);
    }
    let stored = waiting.sessions.into_iter().map(|it| (it, true));
    let in_slots = copied.into_iter().filter_map(|handover| {
        let slot = capture.store.take_slot(handover.user(), usize::MAX)?;
        Some(((slot, handover), false))
    });
    for ((slot, mut handover), is_stored) in stored.chain(in_slots) {
        capture.identifier.complete(handover.info_mut());
        let judges: &dyn Judges = &*capture.judges;
        let mut relayed = handover.into_governed(slot, judges, capture.settings.limits());
        relayed.attachment = Some(Box::new(capture.tables.feed(relayed.server_input)));
        if !is_stored {
            stdio::store(&mut relayed);
        }
        capture.relay.carry(relayed);
    }
    count
}
