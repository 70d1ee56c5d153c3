//! Starts one gate, and gives it the sessions that are open.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use mcpfence_link::ipc::{self, MAX_MESSAGE_BYTES};
use mcpfence_link::message::{GateReport, GateStart, Notice};
use mcpfence_link::process::Account;
use mcpfence_link::thread::spawn_vital;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::asks::{Answerer, PolicyCache};
use crate::shared::MonitorShared;
use crate::state_dir::StateDir;
use crate::sys::launch;
use crate::sys::process::Process;

/// For a gate to load a large policy and to recover the trail, on a slow host.
const START_PATIENCE: Duration = Duration::from_secs(80);
/// Whatever else is in our environment may be a job's credentials.
const PASSED_VARIABLES: [&str; 11] = [
    "JOURNAL_STREAM",
    "RUST_BACKTRACE",
    "TZ",
    "NO_COLOR",
    "SUDO_UID",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];

pub(crate) struct Launcher {
    pub(super) shared: Arc<MonitorShared>,
    account: Account,
    state_dir: OwnedFd,
    state_path: Option<PathBuf>,
    metrics: Option<TcpListener>,
    policy: Arc<PolicyCache>,
    first_seq: Option<u64>,
}

/// A gate, which is killed when this is dropped.
pub(super) struct GateProcess {
    shared: Arc<MonitorShared>,
    child: Child,
    pub socket: Arc<UnixStream>,
    answerer: Arc<Answerer>,
    log: Option<JoinHandle<()>>,
}

impl Launcher {
    pub fn new(
        shared: Arc<MonitorShared>,
        state: &StateDir,
        metrics: Option<TcpListener>,
    ) -> Result<Self> {
        Ok(Self {
            shared,
            account: state.account,
            state_dir: state.as_fd().try_clone_to_owned()?,
            state_path: state.safe_path.clone(),
            metrics,
            policy: Arc::default(),
            first_seq: None,
        })
    }

    /// Returns once the gate is ready. It dies with the thread that calls this.
    pub(super) fn launch(&mut self) -> Result<GateProcess> {
        let gate = self.spawn().context("cannot start the gate process")?;
        // A gate that cannot start stops reading, and its report says more than our failed write.
        let introduced = self.introduce(&gate);
        if introduced.is_err() {
            let _ = gate.socket.shutdown(Shutdown::Write);
        }
        loop {
            match ipc::receive_bounded(&*gate.socket, MAX_MESSAGE_BYTES) {
                Ok(GateReport::Ready { first_seq }) => {
                    self.first_seq.get_or_insert(first_seq);
                    return introduced.map(|()| gate);
                }
                Ok(GateReport::Failed(why)) => return Err(anyhow!(why)),
                Ok(GateReport::Closed(id, way)) => self.shared.store.close(id, way),
                Ok(GateReport::Ended(id)) => self.shared.store.end(id),
                Ok(_) => bail!("the gate sent a report before it was ready"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    bail!("the gate hung as it started")
                }
                Err(error) => bail!("the gate ended as it started: {error}"),
            }
        }
    }

    fn spawn(&self) -> io::Result<GateProcess> {
        let mut command = Command::new(launch::own_program());
        let level = LevelFilter::current().into_level().unwrap_or(Level::ERROR);
        command
            .arg0("mcpfence")
            .args(["gate", level.as_str()])
            .env_clear();
        for (name, value) in std::env::vars_os() {
            if PASSED_VARIABLES
                .iter()
                .any(|passed| name.eq_ignore_ascii_case(passed))
            {
                command.env(name, value);
            }
        }
        // Our own standard error may be a terminal, from which the gate could read.
        command.stderr(Stdio::piped());
        launch::close_other_descriptors(&mut command);
        let (child, socket) = launch::companion(command)?;
        self.shared.tables.set_gate(child.id());
        let socket = Arc::new(socket);
        let mut gate = GateProcess {
            shared: self.shared.clone(),
            child,
            answerer: Answerer::new(self.shared.clone(), self.policy.clone(), socket.clone()),
            socket,
            log: None,
        };
        if let Some(log) = gate.child.stderr.take() {
            gate.log = Some(spawn_vital("gate-log", move || copy_log(log))?);
        }
        gate.socket.set_read_timeout(Some(START_PATIENCE))?;
        gate.socket.set_write_timeout(Some(START_PATIENCE))?;
        Ok(gate)
    }

    fn introduce(&self, gate: &GateProcess) -> Result<()> {
        let shared = &self.shared;
        let sessions = shared.store.for_new_gate(&shared.notices);
        let start = GateStart {
            account: self.account,
            monitor_pid: std::process::id(),
            scope: shared.settings.scope.to_string(),
            state_dir: self.state_path.clone(),
            // Commands read it from the status, in another working directory.
            policy: shared
                .settings
                .policy
                .as_ref()
                .map(std::path::absolute)
                .transpose()?,
            settings: shared.settings.gate_settings.clone(),
            fails_closed: shared.settings.fails_closed,
            first_seq: self.first_seq,
            stored_sessions: sessions.len(),
        };
        let asks = gate.answerer.open_socket()?;
        let mut fds = vec![asks.as_fd(), self.state_dir.as_fd(), shared.store.cells()];
        fds.extend(self.metrics.as_ref().map(AsFd::as_fd));
        ipc::send(&gate.socket, &start, &fds)?;
        for id in sessions {
            let (session, ends) = shared.store.copy(id)?;
            let ends: Vec<_> = ends.iter().map(AsFd::as_fd).collect();
            ipc::send(&gate.socket, &Notice::Resumed(session), &ends)?;
        }
        Ok(())
    }
}

impl GateProcess {
    pub fn process(&self) -> io::Result<Process> {
        Process::by_pid(self.child.id())
    }
}

impl Drop for GateProcess {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        let _ = self.child.kill();
        if let Some(log) = self.log.take() {
            let _ = log.join();
        }
        // Its pid is free for another process once it is reaped.
        self.shared.tables.set_gate(0);
        let _ = self.child.wait();
        self.shared.http.forget_connections();
    }
}

/// A closed standard error must not stop the gate, so the rest is then thrown away.
fn copy_log(log: ChildStderr) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = rustix::io::retry_on_intr(|| rustix::io::read(&log, &mut buffer)) {
        let _ = io::stderr().write_all(&buffer[..count]);
    }
}
