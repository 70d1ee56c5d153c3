//! Leaves no window in a restart. A standby process keeps the old kernel programs attached, so a
//! server that starts meanwhile is held. The next monitor takes those holds over. If none comes
//! before the lease ends, the standby lets them go.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mcpfence_ebpf::types::Event;
use mcpfence_link::ipc;
use mcpfence_link::message::LEASE;
use serde::{Deserialize, Serialize};

use crate::capture::sweep;
use crate::probe::{self, Holds, Lease, OldTables};
use crate::shared::MonitorShared;
use crate::sys::cgroup::Scope;
use crate::sys::local_socket::{self, receive_json, send_json};
use crate::sys::{launch, procfs, systemd};

const SOCKET: &str = "standby.sock";

/// Comes with the tables, the HTTP listeners, and the attachments of the programs, in that order.
/// It is JSON, since a monitor of another version reads it.
#[derive(Serialize, Deserialize)]
struct StandbyOffer {
    /// Tables are taken over only if this is known.
    layout: String,
    cgroup: Option<PathBuf>,
    http_listeners: usize,
}

/// Whether the program that systemd starts next would take a standby over. After a change of
/// version it may not, and the standby would then keep connections from it and reset them.
pub(crate) fn has_successor() -> bool {
    let next = std::env::args_os().next().filter(|_| systemd::is_service());
    let Some(Ok(next)) = next.map(OsString::into_string) else {
        return true;
    };
    let question = ["standby", "--accepts", &probe::layout()];
    let answer = systemd::tool(&next).args(question).output();
    let accepts = answer.is_ok_and(|answer| answer.status.success());
    if !accepts {
        tracing::warn!(
            "{next} cannot take over holds, so new servers start ungoverned until it runs"
        );
    }
    accepts
}

/// Whether this version can take over tables of that layout.
pub fn accepts(layout: &str) -> bool {
    probe::can_take_over(layout)
}

/// Call this once no event is being taken. `events` is the kernel's ring of them.
pub(crate) fn start(shared: &MonitorShared, events: OwnedFd) -> Result<()> {
    let mut fds = shared.tables.to_fds(events, shared.http.dialers_fd()?)?;
    let listeners = shared.http.pause()?;
    let standing = StandbyOffer {
        layout: probe::layout(),
        cgroup: shared
            .settings
            .scope
            .cgroup()
            .map(|cgroup| cgroup.dir.clone()),
        http_listeners: listeners.len(),
    };
    fds.extend(listeners);
    fds.extend(probe::attachments()?);

    let mut command =
        systemd::outliving_command("standby", "Holds new MCP servers while mcpfence restarts");
    command.arg("standby");
    let (_, standby) = launch::companion(command)?;
    standby.set_read_timeout(Some(LEASE))?;
    // Opened afresh, so that it does not share our lock.
    let runtime_dir = File::open(&shared.runtime_dir)?;
    ipc::send(&standby, &(), &[runtime_dir.as_fd()])?;
    send_json(&standby, &standing, &fds)?;
    ipc::receive::<()>(&standby).context("it did not answer")?;
    Ok(())
}

/// The standby itself.
pub fn serve() -> Result<()> {
    let monitor = launch::become_companion(c"mcpfence-standby")?;
    let ((), mut dir) = ipc::receive(&monitor)?;
    let dir = dir.pop().context("no runtime directory")?;
    let runtime_dir = procfs::path_through(&dir);
    let (standing, fds): (StandbyOffer, _) = receive_json(&monitor)?;
    let [holds, lease, ..] = &fds[..] else {
        anyhow::bail!("no tables");
    };
    let holds = Holds::from_fd(holds.try_clone()?)?;
    let lease = Lease::from_fd(lease.try_clone()?)?;
    let scope = Scope::new(standing.cgroup.as_deref())?;
    let socket = runtime_dir.join(SOCKET);
    let listener = local_socket::listen(&socket)?;
    ipc::send(&monitor, &(), &[])?;

    let mut is_taken_over = false;
    if ipc::is_readable_within(&listener, lease.remaining())
        && let Ok((successor, _)) = listener.accept()
        && ipc::is_root(&successor)
        && send_json(&successor, &standing, &fds).is_ok()
    {
        drop(fds);
        is_taken_over =
            ipc::is_readable_within(&successor, LEASE) && ipc::receive::<()>(&successor).is_ok();
    }
    let _ = fs::remove_file(socket);
    if !is_taken_over {
        lease.end();
        sweep::release_all(
            &runtime_dir,
            &holds,
            &scope,
            "a restart took too long for this process",
        );
    }
    Ok(())
}

/// Begins our lease. If a standby waits, ends its lease at the same time and returns its events.
pub(crate) fn take_over(shared: &MonitorShared) -> Vec<Event> {
    let events = match connect(&shared.runtime_dir) {
        Some(standby) => take_from(&standby, shared).unwrap_or_else(|error| {
            tracing::error!("servers that started during the restart run on unjudged: {error:#}");
            Vec::new()
        }),
        None => Vec::new(),
    };
    shared.heartbeat.begin_lease();
    events
}

fn connect(runtime_dir: &Path) -> Option<UnixStream> {
    let standby = local_socket::connect(&runtime_dir.join(SOCKET)).ok()?;
    standby.set_read_timeout(Some(LEASE)).ok()?;
    Some(standby)
}

fn take_from(standby: &UnixStream, shared: &MonitorShared) -> Result<Vec<Event>> {
    let (standing, fds): (StandbyOffer, _) = receive_json(standby)?;
    ensure!(
        accepts(&standing.layout),
        "the last daemon was of another version"
    );
    let cgroup = shared.settings.scope.cgroup().map(|cgroup| &cgroup.dir);
    ensure!(
        standing.cgroup.as_ref() == cgroup,
        "the last daemon had another scope"
    );
    let mut fds = fds.into_iter();
    let mut old = OldTables::from_fds(&mut fds)?;
    let listeners: Vec<_> = fds.by_ref().take(standing.http_listeners).collect();

    shared.tables.copy_processes(&old);
    shared.heartbeat.begin_lease();
    // What is left are the attachments. The old programs would steer our own connections.
    drop(fds);
    old.lease.end();
    let events = shared.tables.take_holds(&mut old);
    shared.http.take_over(&old, &listeners);
    // If the standby has given up on us, the splices see for themselves that their servers ran on.
    let _ = ipc::send(standby, &(), &[]);
    Ok(events)
}
