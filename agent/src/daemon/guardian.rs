//! A second process that waits for the daemon to die or hang, and then undoes its stops.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

use super::place::Place;
use crate::capture::sweep;
use crate::probe::{Holds, Lease, Tables};
use crate::sys::cgroup::Scope;
use crate::sys::channel::wait_for;
use crate::sys::{launch, letters};

/// A hook that saw the lease just before it ended may still be about to stop a process.
const LAST_HOLDS: Duration = Duration::from_millis(20);
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
struct Charge {
    runtime_dir: PathBuf,
    cgroup: Option<PathBuf>,
    /// Kill all that is in the cgroup, rather than let it run on ungoverned.
    fails_closed: bool,
}

/// Dropping this is, to the guardian, the daemon's death.
pub struct Guardian {
    child: Child,
    socket: UnixStream,
}

impl Guardian {
    pub fn start(place: &Place, scope: &Scope, tables: &Tables, fails_closed: bool) -> Result<Self> {
        let mut command = Command::new(launch::own_program());
        std::os::unix::process::CommandExt::arg0(&mut command, "mcpfence").arg("guard");
        let (child, socket) = launch::companion(command)?;
        let guardian = Self { child, socket };
        let charge = Charge {
            runtime_dir: place.runtime_dir.clone(),
            cgroup: scope.cgroup().map(|cgroup| cgroup.dir.clone()),
            fails_closed,
        };
        let (holds, lease) = (tables.holds.to_fd()?, tables.lease.to_fd()?);
        let fds = [place.runtime_lock.as_fd(), holds.as_fd(), lease.as_fd()];
        letters::send(&guardian.socket, &charge, &fds)?;
        letters::receive::<()>(&guardian.socket).context("it did not answer")?;
        Ok(guardian)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Leaves its work until we have exited, for a splice of ours that is stuck until then.
    pub fn leave_behind(self) {
        std::mem::forget(self);
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// The guardian itself.
pub fn serve() -> Result<()> {
    let daemon = launch::become_companion(c"mcpfence-guard")?;
    let (charge, fds): (Charge, _) = letters::receive(&daemon)?;
    let [_lock, holds, lease] = <[_; 3]>::try_from(fds).map_err(|_| anyhow!("no descriptors"))?;
    let (holds, lease) = (Holds::from_fd(holds)?, Lease::from_fd(lease)?);
    let scope = Scope::new(charge.cgroup.as_deref())?;
    letters::send(&daemon, &(), &[])?;

    let until_lapse = || lease.remaining().clamp(RECHECK / 10, 5 * RECHECK);
    while wait_for(daemon.as_fd(), PollFlags::IN, until_lapse()).is_empty() {
        if lease.has_lapsed() {
            sweep::after_lapse(&charge.runtime_dir, &holds, &scope);
        }
    }
    if let Some(cgroup) = scope.cgroup().filter(|_| charge.fails_closed) {
        let _ = cgroup.destroy();
    }
    if !lease.remaining().is_zero() {
        lease.end();
        std::thread::sleep(LAST_HOLDS);
    }
    sweep::after_death(&charge.runtime_dir, Some(&holds), &scope);
    Ok(())
}
