//! Gives up root, starts the parts, and runs until the monitor says to stop.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_link::ipc;
use mcpfence_link::message::{GateReport, GateStart};
use mcpfence_link::thread::spawn_vital;
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;

use super::notices;
use super::parts::{Gate, Provided};
use crate::audit::Trail;
use crate::monitor::MonitorClient;
use crate::sandbox;

const BEAT: Duration = Duration::from_secs(1);
const BEATS_PER_TRIM: u64 = 5;

/// Call this as root, with one thread. Why it cannot start is told to the monitor.
pub fn serve(socket: UnixStream) -> Result<()> {
    let (start, fds): (GateStart, _) = ipc::receive(&socket)?;
    let (runtime, gate) = match start_up(&socket, start, fds) {
        Ok(started) => started,
        Err(error) => {
            return Ok(ipc::send(
                &socket,
                &GateReport::Failed(format!("{error:#}")),
                &[],
            )?);
        }
    };
    let gate = Arc::new(gate);
    let monitor = gate.capture.monitor.clone();
    monitor.report(&GateReport::Ready {
        first_seq: gate.first_seq,
    });
    let trail = gate.trail.clone();
    spawn_vital("heartbeat", move || beat(&trail, &monitor))?;

    let (stop, stopped) = tokio::sync::oneshot::channel();
    let told = gate.clone();
    spawn_vital("notices", move || stop.send(notices::take(&told, &socket)))?;
    runtime.block_on(async {
        gate.stop(stopped.await??).await;
        anyhow::Ok(())
    })?;
    runtime.shutdown_background();
    Ok(())
}

fn start_up(socket: &UnixStream, start: GateStart, fds: Vec<OwnedFd>) -> Result<(Runtime, Gate)> {
    let mut fds = fds.into_iter();
    let opener = fds.next().context("no socket for asks")?;
    let state_dir = File::from(fds.next().context("no state directory")?);
    let cells = fds.next().context("no cells")?;

    rustix::process::fchdir(&state_dir)?;
    sandbox::become_user(start.account, &[])?;
    // A change of user clears this. If the monitor has died already, our socket shows it.
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    sandbox::confine(Some(state_dir.as_fd()))?;

    // One thread for the control socket and HTTP, and more only while a job blocks.
    mcpfence_link::memory::limit_arenas();
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().thread_name("worker");
    let runtime = builder.thread_keep_alive(Duration::from_secs(2)).build()?;
    let provided = Provided {
        monitor: Arc::new(MonitorClient::new(socket.try_clone()?, opener.into())),
        // The real path makes better messages, but a folder above may be closed to our user.
        state_dir: start
            .state_dir
            .clone()
            .filter(|path| path.is_dir())
            .unwrap_or(PathBuf::from(".")),
        cells,
        metrics: fds.next(),
    };
    let gate = {
        let _context = runtime.enter();
        Gate::start(&start, provided, socket)?
    };
    Ok((runtime, gate))
}

fn beat(trail: &Trail, monitor: &MonitorClient) {
    for beats in 0_u64.. {
        std::thread::sleep(BEAT);
        // If the disk hangs then so do we, and the lease lapses before servers pile up held.
        trail.flush();
        monitor.report(&GateReport::Beat);
        if beats.is_multiple_of(BEATS_PER_TRIM) {
            mcpfence_link::memory::trim();
        }
    }
}
