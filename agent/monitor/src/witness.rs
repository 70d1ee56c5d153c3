//! Remembers which connections to listed hosts were opened while no daemon ran.
//!
//! Nothing but its hello shows where a TLS connection leads. So a witness process keeps the kernel
//! programs that read hellos attached after the monitor has gone. With no lease they hold nothing,
//! and only take note. The next monitor resets those connections.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use mcpfence_ebpf::hosted::HostContact;
use mcpfence_link::ipc;
use mcpfence_link::message::LEASE;
use serde::{Deserialize, Serialize};

use crate::probe::HostedProbe;
use crate::shared::MonitorShared;
use crate::sys::local_socket::{self, receive_json, send_json};
use crate::sys::{launch, procfs, systemd};

const SOCKET: &str = "witness.sock";
/// For the next monitor to come.
const PATIENCE: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_secs(1);
/// For systemd to start it, on a busy host.
const START_PATIENCE: Duration = Duration::from_secs(20);

/// Comes with [`HostedProbe::to_fds`]. It is JSON, since a monitor of another version reads it.
#[derive(PartialEq, Serialize, Deserialize)]
struct WitnessOffer {
    layout: [usize; 2],
    cgroup: Option<PathBuf>,
}

impl WitnessOffer {
    fn ours(shared: &MonitorShared) -> Self {
        Self {
            layout: HostedProbe::LAYOUT,
            cgroup: shared.settings.scope.cgroup().map(|it| it.dir.clone()),
        }
    }
}

/// The witness starts to wait for a successor when this is dropped, or the monitor dies.
pub(crate) struct Witness(UnixStream);

impl Witness {
    /// `None` if no host is listed, or nothing in the scope outlives the monitor.
    pub fn start(shared: &MonitorShared) -> Option<Self> {
        if shared.settings.held_hosts.is_empty() || shared.settings.fails_closed {
            return None;
        }
        Self::spawn_or_warn(shared)
    }

    /// For a restart with no host listed: the next daemon may list one that is in use now.
    pub fn start_for_open_connections(shared: &MonitorShared) -> Option<Self> {
        if !shared.hosted_probe()?.has_seen_connection() {
            return None;
        }
        Self::spawn_or_warn(shared)
    }

    fn spawn_or_warn(shared: &MonitorShared) -> Option<Self> {
        let started = Self::spawn(shared, shared.hosted_probe()?);
        if let Err(error) = &started {
            tracing::warn!(
                "connections that open during a restart will stay ungoverned: {error:#}"
            );
        }
        started.ok()
    }

    fn spawn(shared: &MonitorShared, hosted: &HostedProbe) -> Result<Self> {
        let description = "Notes connections to hosted MCP servers while mcpfence is down";
        let mut command = systemd::outliving_command("witness", description);
        command.arg("witness");
        launch::close_other_descriptors(&mut command);
        let (_, witness) = launch::companion(command)?;
        witness.set_read_timeout(Some(START_PATIENCE))?;
        // Opened afresh, so that it does not share our lock.
        let runtime_dir = File::open(&shared.runtime_dir)?;
        ipc::send(&witness, &(), &[runtime_dir.as_fd()])?;
        send_json(&witness, &WitnessOffer::ours(shared), &hosted.to_fds()?)?;
        ipc::receive::<()>(&witness).context("the witness did not answer")?;
        Ok(Self(witness))
    }

    /// Has it exit now.
    pub fn dismiss(self) {
        let _ = ipc::send(&self.0, &(), &[]);
    }
}

/// The witness itself.
pub fn serve() -> Result<()> {
    let monitor = launch::become_companion(c"mcpfence-witness")?;
    let ((), mut dir) = ipc::receive(&monitor)?;
    let dir = dir.pop().context("no runtime directory")?;
    let socket = procfs::path_through(&dir).join(SOCKET);
    let (offer, fds): (WitnessOffer, _) = receive_json(&monitor)?;
    let listener = local_socket::listen(&socket)?;
    ipc::send(&monitor, &(), &[])?;

    let is_dismissed = ipc::receive::<()>(&monitor).is_ok();
    if !is_dismissed && let Some(successor) = next_monitor(&listener, &socket, &offer) {
        send_json(&successor, &offer, &fds)?;
    }
    Ok(())
}

/// Gives up early if mcpfence is uninstalled, or the scope is removed.
fn next_monitor(
    listener: &UnixListener,
    socket: &Path,
    offer: &WitnessOffer,
) -> Option<UnixStream> {
    let began = Instant::now();
    while !ipc::is_readable_within(listener, TICK) {
        let has_scope = offer.cgroup.as_ref().is_none_or(|dir| dir.exists());
        if began.elapsed() > PATIENCE || !socket.exists() || !has_scope {
            return None;
        }
    }
    Some(listener.accept().ok()?.0).filter(ipc::is_root)
}

/// Ends the last monitor's witness, and returns the connections to listed hosts that it knows of.
pub(crate) fn take_over(shared: &MonitorShared) -> Vec<HostContact> {
    let Ok(witness) = local_socket::connect(&shared.runtime_dir.join(SOCKET)) else {
        return Vec::new();
    };
    take_from(&witness, shared).unwrap_or_else(|error| {
        tracing::error!("connections to hosted servers that are open stay ungoverned: {error:#}");
        Vec::new()
    })
}

fn take_from(witness: &UnixStream, shared: &MonitorShared) -> Result<Vec<HostContact>> {
    witness.set_read_timeout(Some(LEASE))?;
    let (offer, fds): (WitnessOffer, Vec<OwnedFd>) = receive_json(witness)?;
    // Once it has gone, ours are the last copies, and the old programs detach as we return.
    ipc::is_readable_within(witness, LEASE);
    let Some(hosted) = shared.hosted_probe() else {
        return Ok(Vec::new());
    };
    ensure!(
        offer == WitnessOffer::ours(shared),
        "the last daemon was of another version, or had another scope"
    );
    hosted.take_over(fds.first().context("no table")?.try_clone()?)
}
