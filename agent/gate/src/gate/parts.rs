//! Wires the gate's parts together, and takes them apart again.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::record::{Event, Recorder, StartRecord, StopRecord};
use mcpfence_link::cells::Cells;
use mcpfence_link::ipc;
use mcpfence_link::message::{GateReport, GateStart, Notice, StopReason};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use crate::audit::Trail;
use crate::capture::Capture;
use crate::capture::hello::HostedCapture;
use crate::config::{Config, ConfigSource};
use crate::control::{self, Peer};
use crate::engine::Engine;
use crate::export::Export;
use crate::hosted::certificates::Certificates;
use crate::identify::Identifier;
use crate::monitor::MonitorClient;
use crate::relay::http::HttpRelay;
use crate::relay::stdio::{self, Handover, SessionStore, StdioRelay};
use crate::tally::{Tally, Tallying};
use crate::view::KernelView;

const HTTP_FILE: &str = "http.json";
/// A server that keeps changing its tools must not keep us going over every session.
const LIST_REVIEW_PAUSE: Duration = Duration::from_millis(500);
const COMMAND_BUNDLE_PATIENCE: Duration = Duration::from_secs(10);
const FIRST_BUNDLE_PATIENCE: Duration = Duration::from_secs(3);
const LAST_EXPORT_PATIENCE: Duration = Duration::from_secs(5);

/// What comes from the monitor beside [`GateStart`].
pub(super) struct Provided {
    pub monitor: Arc<MonitorClient>,
    pub state_dir: PathBuf,
    pub cells: OwnedFd,
    pub metrics: Option<OwnedFd>,
}

pub(super) struct Gate {
    pub capture: Arc<Capture>,
    pub hosted: Arc<HostedCapture>,
    pub engine: Engine,
    pub trail: Arc<Trail>,
    pub control: mpsc::UnboundedSender<(Peer, OwnedFd)>,
    /// The trail's last record from before the monitor started.
    pub first_seq: u64,
    /// Kept only for one command.
    tally: Arc<Mutex<Tally>>,
    export: Option<Arc<Export>>,
    tasks: [JoinHandle<()>; 2],
}

impl Gate {
    /// Call this inside a runtime. The stored sessions are read from `socket`.
    pub fn start(start: &GateStart, provided: Provided, socket: &UnixStream) -> Result<Self> {
        let config = ipc::decode::<ConfigSource>(&start.settings)?.parse()?;
        let trail = Trail::open(&provided.state_dir, &config.audit)?;
        let first_seq = start.first_seq.unwrap_or(trail.head().seq);
        let tally = Arc::<Mutex<Tally>>::default();
        let mut recorder: Arc<dyn Recorder> = trail.clone();
        if start.fails_closed {
            if start.first_seq.is_some() {
                *tally.lock() = Tally::from_own_trail(&provided.state_dir, first_seq);
            }
            recorder = Arc::new(Tallying {
                trail: trail.clone(),
                tally: tally.clone(),
            });
        }
        trail.record_soon(Event::Start(StartRecord {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: start.monitor_pid,
            scope: start.scope.clone(),
        }));
        let monitor = provided.monitor.clone();
        let engine = Engine::open(
            start.policy.as_deref(),
            &provided.state_dir,
            &config.judge,
            &config.bundle,
            recorder,
            monitor,
        )?;
        // The last good policy here was some other command's.
        if start.fails_closed
            && start.first_seq.is_none()
            && let Some(error) = engine.status().policy.error
        {
            bail!(error);
        }
        wait_for_bundle(start, &engine)?;
        let capture = Arc::new(capture(&config, &provided, &engine, &trail)?);
        let certificate_dir = config.hosted.certificate_dir.clone();
        let hosted = Arc::new(HostedCapture {
            settings: config.hosted.clone(),
            certificates: Certificates::new(provided.monitor.clone(), certificate_dir),
            distrust: Default::default(),
            sent: Default::default(),
            engine: engine.clone(),
        });
        capture.http.restore();
        resume_stored(start, &capture, &trail, socket)?;

        let export = Export::start(&config.export, &trail, &provided.monitor)?;
        let parts = control::Parts {
            export: export.clone(),
            trail: trail.clone(),
            engine: Arc::new(engine.clone()),
            daemon: Arc::new(KernelView {
                scope: start.scope.clone(),
                monitor_pid: start.monitor_pid,
                capture: capture.clone(),
                hosted: hosted.clone(),
            }),
        };
        let (control, connections) = mpsc::unbounded_channel();
        let serving = control::serve(connections, provided.metrics, config.control.group, parts);
        let tasks = [
            tokio::spawn(async {
                if let Err(error) = serving.await {
                    tracing::error!("the control socket has failed: {error:#}");
                }
            }),
            tokio::spawn(review_lists(engine.list_reviews(), capture.clone())),
        ];
        Ok(Self {
            capture,
            hosted,
            engine,
            trail,
            control,
            first_seq,
            tally,
            export,
            tasks,
        })
    }

    /// Leaves the open sessions with the monitor, and closes the trail.
    pub async fn stop(&self, reason: StopReason) {
        let capture = &self.capture;
        capture.monitor.report(&GateReport::Stopping);
        capture.http.stop().await;
        for task in &self.tasks {
            task.abort();
        }
        for session in capture.stdio.stop() {
            match reason {
                StopReason::Exit => session.end(),
                StopReason::Restart => stdio::park(session),
                StopReason::Stop | StopReason::Off => stdio::park(session.into_copied()),
            }
        }
        self.engine.shutdown();
        let mut tally = std::mem::take(&mut *self.tally.lock());
        tally.unrecorded += self.trail.health().lost_calls;
        // The service's next daemon goes on from the cursor, and sessions wait for this one.
        let last_export = self
            .export
            .as_ref()
            .filter(|_| matches!(reason, StopReason::Exit));
        let reason = match reason {
            StopReason::Stop => "stop",
            StopReason::Off => "off",
            StopReason::Restart => "restart",
            StopReason::Exit => "exit",
        };
        self.trail.record_soon(Event::Stop(StopRecord {
            reason: reason.to_owned(),
        }));
        self.trail.close();
        if let Some(export) = last_export {
            export.finish_within(LAST_EXPORT_PATIENCE);
        }
        capture.monitor.report(&GateReport::Stopped(
            ipc::encode(&tally).unwrap_or_default(),
        ));
    }
}

/// A CI job's first call comes moments after the start, and often on a host with no stored bundle.
fn wait_for_bundle(start: &GateStart, engine: &Engine) -> Result<()> {
    if start.first_seq.is_some() {
        return Ok(());
    }
    if !start.fails_closed {
        // Stored sessions stand still until we have started.
        if start.stored_sessions == 0 && engine.bundle().is_none() {
            engine.wait_for_first_poll(FIRST_BUNDLE_PATIENCE);
        }
        return Ok(());
    }
    engine.wait_for_first_poll(COMMAND_BUNDLE_PATIENCE);
    if let Some(status) = engine.bundle_status()
        && status.key.is_none()
    {
        let why = status.error.as_deref().unwrap_or("its server is slow");
        bail!("the settings ask for a policy bundle, and there is none: {why}");
    }
    Ok(())
}

fn capture(
    config: &Config,
    provided: &Provided,
    engine: &Engine,
    trail: &Arc<Trail>,
) -> Result<Capture> {
    let monitor = provided.monitor.clone();
    let judges = Arc::new(engine.clone());
    let identifier = Arc::new(Identifier {
        monitor: monitor.clone(),
        recorder: trail.clone(),
        exempt: config.capture.exempt.clone(),
    });
    let runtime = Handle::current();
    let workers = Box::new(move |job| drop(runtime.spawn_blocking(job)));
    let memory = config.capture.memory_per_user.as_u64() as usize;
    let saved_at = provided.state_dir.join(HTTP_FILE);
    Ok(Capture {
        settings: config.capture.clone(),
        stdio: StdioRelay::start(memory, workers)?,
        http: HttpRelay::new(
            identifier.clone(),
            judges.clone(),
            &config.http,
            config.capture.limits(),
            saved_at,
        ),
        store: SessionStore::new(Cells::map(&provided.cells)?, Some(monitor.clone())),
        monitor,
        judges,
        engine: engine.clone(),
        identifier,
        hold_time: Default::default(),
        attachments: Default::default(),
        doubts: Default::default(),
    })
}

fn resume_stored(
    start: &GateStart,
    capture: &Capture,
    trail: &Trail,
    socket: &UnixStream,
) -> Result<()> {
    // The monitor reads no report until it has sent them all, and recovering one can send a report.
    let mut received = Vec::new();
    for _ in 0..start.stored_sessions {
        let (Notice::Resumed(stored), fds) = ipc::receive(socket)? else {
            bail!("a stored session is missing");
        };
        received.push((stored, fds));
    }
    let mut sessions = Vec::new();
    for (stored, fds) in received {
        sessions.push(stdio::recover(&capture.store, stored, fds));
    }
    let resumed = sessions.iter().flatten().count();
    // `run` starts a new daemon for each command, so the time since the last one is no gap.
    let is_new_command = start.fails_closed && start.first_seq.is_none();
    if !is_new_command && let Some(last_run) = trail.last_run() {
        trail.record_soon(last_run.gap(resumed as u64, (sessions.len() - resumed) as u64));
    }
    for session in sessions {
        resume(capture, session);
    }
    tracing::info!("governing {}, with {resumed} sessions resumed", start.scope);
    Ok(())
}

pub(super) fn resume(capture: &Capture, recovered: Result<Handover, Option<Box<SessionInfo>>>) {
    match recovered {
        Ok(mut handover) => {
            capture.identifier.complete(handover.info_mut());
            capture.attachments.governed(handover.info_mut());
            let session = handover.into_governed(&*capture.judges, capture.settings.limits());
            capture.stdio.carry(session);
        }
        Err(Some(info)) => {
            tracing::warn!("closed session {}, which lost bytes in the crash", info.id);
            drop(capture.judges.resume(*info));
        }
        Err(None) => {}
    }
}

/// Has both relays tell the clients whose lists of tools are out of date, each time one may be.
async fn review_lists(mut reviews: watch::Receiver<()>, capture: Arc<Capture>) {
    while reviews.changed().await.is_ok() {
        capture.stdio.review_lists();
        capture.http.review_lists();
        tokio::time::sleep(LIST_REVIEW_PAUSE).await;
    }
}
