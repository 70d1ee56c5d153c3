//! Takes the gate's reports, and starts another gate when it dies, hangs or misbehaves.

use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::memory;
use mcpfence_link::message::{GateReport, Notice, StopReason};
use mcpfence_link::thread::spawn_vital;
use parking_lot::Mutex;
use rustix::process::Signal;

use super::launcher::{GateProcess, Launcher};
use crate::shared::MonitorShared;
use crate::store::MAX_DESCRIPTION_BYTES;
use crate::sys::process::Process;

const TICK: Duration = Duration::from_secs(1);
/// Ticks are counted and not time, so that a gate which was stopped along with us is spared.
const MAX_SILENT_TICKS: u32 = 20;
const BEATS_PER_TRIM: u64 = 5;
const MAX_FAILED_STARTS: u32 = 5;
const RETRY: Duration = Duration::from_millis(100);
/// Within the patience of `mcpfence off`, which then kills us.
const STOP_PATIENCE: Duration = Duration::from_secs(16);
const KILL_PATIENCE: Duration = Duration::from_secs(2);

pub(crate) struct Supervisor {
    shared: Arc<MonitorShared>,
    state: Arc<Supervision>,
    outcome: mpsc::Receiver<Result<Vec<u8>>>,
}

#[derive(Default)]
struct Supervision {
    is_stopping: AtomicBool,
    gate: Mutex<Option<Process>>,
}

impl Supervisor {
    /// Returns once the first gate is ready.
    pub fn start(
        mut launcher: Launcher,
        gate_lost: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let (report, outcome) = mpsc::channel();
        let supervisor = Self {
            shared: launcher.shared.clone(),
            state: Arc::default(),
            outcome,
        };
        let state = supervisor.state.clone();
        spawn_vital("gate", move || {
            let first = match launcher.launch() {
                Ok(first) => first,
                Err(error) => return drop(report.send(Err(error))),
            };
            let _ = report.send(Ok(Vec::new()));
            let result = supervise(first, &mut launcher, &state);
            launcher.shared.notices.close();
            drop(launcher);
            if !state.is_stopping.load(Ordering::Relaxed) {
                gate_lost();
            }
            let _ = report.send(result);
        })?;
        supervisor.outcome.recv()??;
        Ok(supervisor)
    }

    /// Returns the gate's last words.
    pub fn stop(self, reason: StopReason) -> Result<Vec<u8>> {
        self.state.is_stopping.store(true, Ordering::Relaxed);
        self.shared.notices.send(Notice::Stop(reason), Vec::new());
        self.signal_gate(Signal::CONT);
        if let Ok(outcome) = self.outcome.recv_timeout(STOP_PATIENCE) {
            return outcome;
        }
        Err(anyhow!("the gate did not stop, and was killed"))
    }

    fn signal_gate(&self, signal: Signal) {
        if let Some(gate) = &*self.state.gate.lock() {
            gate.signal(signal);
        }
    }
}

/// The sessions go to a copier next, and a gate that lived on would share their bytes with it.
impl Drop for Supervisor {
    fn drop(&mut self) {
        self.state.is_stopping.store(true, Ordering::Relaxed);
        self.signal_gate(Signal::KILL);
        let _ = self.outcome.recv_timeout(KILL_PATIENCE);
    }
}

fn supervise(
    mut gate: GateProcess,
    launcher: &mut Launcher,
    state: &Supervision,
) -> Result<Vec<u8>> {
    loop {
        *state.gate.lock() = gate.process().ok();
        let cause = match attend(gate, &launcher.shared, state) {
            Ok(last_words) => return Ok(last_words),
            Err(error) => describe(&error),
        };
        if state.is_stopping.load(Ordering::Relaxed) {
            return Err(anyhow!("the gate {cause}"));
        }
        tracing::error!("the gate {cause}, so another is started");
        launcher
            .shared
            .gate_restarts
            .fetch_add(1, Ordering::Relaxed);
        gate = relaunch(launcher).context("the gate died, and no other could be started")?;
    }
}

fn relaunch(launcher: &mut Launcher) -> Result<GateProcess> {
    for _ in 1..MAX_FAILED_STARTS {
        match launcher.launch() {
            Ok(gate) => return Ok(gate),
            Err(error) => tracing::error!("{error:#}"),
        }
        std::thread::sleep(RETRY);
    }
    launcher.launch()
}

/// Returns once the gate is gone.
fn attend(
    gate: GateProcess,
    shared: &Arc<MonitorShared>,
    state: &Supervision,
) -> io::Result<Vec<u8>> {
    let socket = gate.socket.clone();
    socket.set_read_timeout(Some(TICK * MAX_SILENT_TICKS))?;
    shared.heartbeat.beat();
    shared.notices.attach(socket.clone());
    let notices = shared.notices.clone();
    let writer = spawn_vital("notices", move || notices.deliver(&socket));
    let result = match &writer {
        Ok(_) => take_reports(&gate.socket, shared, state),
        Err(error) => Err(error.kind().into()),
    };
    shared.notices.detach();
    drop(gate);
    if let Ok(writer) = writer {
        let _ = writer.join();
    }
    result
}

fn take_reports(
    socket: &UnixStream,
    shared: &MonitorShared,
    state: &Supervision,
) -> io::Result<Vec<u8>> {
    let mut is_saving = false;
    let mut silent_ticks = 0;
    let mut beats = 0;
    while silent_ticks < MAX_SILENT_TICKS {
        if !ipc::is_readable_within(socket, TICK) {
            silent_ticks += 1;
            continue;
        }
        let limit = if is_saving {
            MAX_DESCRIPTION_BYTES
        } else {
            MAX_MESSAGE_BYTES
        };
        match ipc::receive_bounded(socket, limit)? {
            GateReport::Beat => {
                silent_ticks = 0;
                shared.heartbeat.beat();
                beats += 1;
                if beats % BEATS_PER_TRIM == 1 {
                    memory::trim();
                }
            }
            GateReport::Recorded(miss) => shared.notices.recorded(miss),
            GateReport::Closed(id, way) => shared.store.close(id, way),
            GateReport::Ended(id) => shared.store.end(id),
            GateReport::HungUp { dial, is_answered } => shared.http.hang_up(dial, is_answered),
            GateReport::ConnectionEnded(id) => shared.http.end_connection(id),
            GateReport::Stopping if state.is_stopping.load(Ordering::Relaxed) => is_saving = true,
            GateReport::Saved { id, description } if is_saving => {
                shared.store.save(id, description)
            }
            GateReport::Stopped(last_words) if is_saving => return Ok(last_words),
            _ => {
                return Err(io::Error::new(
                    ErrorKind::InvalidData,
                    "a report out of turn",
                ));
            }
        }
    }
    Err(ErrorKind::WouldBlock.into())
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::InvalidData => format!("sent {error}"),
        ErrorKind::WouldBlock => "hung".to_owned(),
        _ => "ended".to_owned(),
    }
}
