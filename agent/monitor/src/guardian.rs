//! A process that waits for the monitor to die or hang, and then undoes its stops.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use mcpfence_link::ipc;
use mcpfence_link::message::LEASE;
use serde::{Deserialize, Serialize};

use crate::capture::sweep;
use crate::dirs::Dirs;
use crate::probe::{Holds, Lease, Tables};
use crate::state_dir;
use crate::sys::cgroup::Scope;
use crate::sys::{launch, procfs};

const RECHECK: Duration = Duration::from_millis(100);

/// Comes with the two directories, the holds and the lease, unless we hold nothing.
#[derive(Serialize, Deserialize)]
struct GuardianStart {
    cgroup: Option<PathBuf>,
    /// Kill all that is in the cgroup, rather than let it run on ungoverned.
    fails_closed: bool,
}

/// Dropping this is, to the guardian, the monitor's death.
pub struct Guardian {
    child: Child,
    socket: UnixStream,
}

impl Guardian {
    /// One that only kills a command, which some other daemon governs.
    pub fn of_command(scope: &Scope) -> Result<Self> {
        Self::start(scope, true, &[])
    }

    pub(crate) fn of_monitor(
        scope: &Scope,
        fails_closed: bool,
        dirs: &Dirs,
        tables: &Tables,
    ) -> Result<Self> {
        let fds = [
            dirs.runtime_lock.try_clone()?.into(),
            dirs.state.as_fd().try_clone_to_owned()?,
            tables.holds.to_fd()?,
            tables.lease.to_fd()?,
        ];
        Self::start(scope, fails_closed, &fds)
    }

    fn start(scope: &Scope, fails_closed: bool, fds: &[OwnedFd]) -> Result<Self> {
        let mut command = Command::new(launch::own_program());
        command.arg0("mcpfence").arg("guard");
        let (child, socket) = launch::companion(command)?;
        let guardian = Self { child, socket };
        let start = GuardianStart {
            cgroup: scope.cgroup().map(|cgroup| cgroup.dir.clone()),
            fails_closed,
        };
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        ipc::send(&guardian.socket, &start, &fds)?;
        ipc::receive::<()>(&guardian.socket).context("it did not answer")?;
        Ok(guardian)
    }

    pub(crate) fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Leaves its work until we have exited, for a splice of ours that is stuck until then.
    pub(crate) fn leave_behind(self) {
        std::mem::forget(self);
    }

    /// The holds that are left are the standby's.
    pub(crate) fn relieve(mut self) {
        let _ = self.child.kill();
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// What a guardian needs to clean up after a monitor.
struct Guarded {
    runtime_dir: PathBuf,
    state_dir: File,
    holds: Holds,
    lease: Lease,
    _lock: OwnedFd,
}

/// The guardian itself.
pub fn serve() -> Result<()> {
    let monitor = launch::become_companion(c"mcpfence-guard")?;
    let (start, fds): (GuardianStart, _) = ipc::receive(&monitor)?;
    let scope = Scope::new(start.cgroup.as_deref())?;
    let guarded = match <[_; 4]>::try_from(fds) {
        Ok([lock, state_dir, holds, lease]) => Some(Guarded {
            runtime_dir: procfs::path_through(&lock),
            state_dir: state_dir.into(),
            holds: Holds::from_fd(holds)?,
            lease: Lease::from_fd(lease)?,
            _lock: lock,
        }),
        Err(_) => None,
    };
    ipc::send(&monitor, &(), &[])?;

    let mut patience = LEASE;
    while !ipc::is_readable_within(&monitor, patience) {
        if let Some(guarded) = &guarded {
            if guarded.lease.has_lapsed() {
                sweep::after_lapse(&guarded.runtime_dir, &guarded.holds, &scope);
            }
            patience = guarded.lease.remaining().clamp(RECHECK, LEASE);
        }
    }
    if start.fails_closed
        && let Some(cgroup) = scope.cgroup()
    {
        // After a clean stop it is gone already.
        let _ = cgroup.destroy();
    }
    if let Some(guarded) = guarded {
        state_dir::take_back(&guarded.state_dir);
        guarded.lease.end();
        sweep::after_death(&guarded.runtime_dir, Some(&guarded.holds), &scope);
    }
    Ok(())
}
