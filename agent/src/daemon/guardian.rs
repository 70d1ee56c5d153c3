//! A second process that waits for the daemon to die or hang, and then undoes its stops.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::PollFlags;
use serde::{Deserialize, Serialize};

use super::place::Place;
use super::pulse::LEASE;
use crate::capture::sweep;
use crate::probe::{Holds, Lease, Tables};
use crate::sys::cgroup::Scope;
use crate::sys::channel::wait_for;
use crate::sys::{launch, letters, procfs};

/// A hook that saw the lease just before it ended may still be about to stop a process.
const LAST_HOLDS: Duration = Duration::from_millis(20);
const RECHECK: Duration = Duration::from_millis(100);

/// Comes with the locked runtime directory, the holds and the lease, unless we hold nothing.
#[derive(Serialize, Deserialize)]
struct Charge {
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
    pub fn start(scope: &Scope, fails_closed: bool, of: Option<(&Place, &Tables)>) -> Result<Self> {
        let mut command = Command::new(launch::own_program());
        command.arg0("mcpfence").arg("guard");
        let (child, socket) = launch::companion(command)?;
        let guardian = Self { child, socket };
        let charge = Charge {
            cgroup: scope.cgroup().map(|cgroup| cgroup.dir.clone()),
            fails_closed,
        };
        let mut fds = Vec::new();
        if let Some((place, tables)) = of {
            let lock = place.runtime_lock.try_clone()?.into();
            fds.extend([lock, tables.holds.to_fd()?, tables.lease.to_fd()?]);
        }
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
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
    let scope = Scope::new(charge.cgroup.as_deref())?;
    let ward = match <[_; 3]>::try_from(fds).ok() {
        Some([lock, holds, lease]) => Some(Ward {
            runtime_dir: procfs::path_through(&lock),
            holds: Holds::from_fd(holds)?,
            lease: Lease::from_fd(lease)?,
            _lock: lock,
        }),
        None => None,
    };
    letters::send(&daemon, &(), &[])?;

    let until_lapse = |ward: &Ward| ward.lease.remaining().clamp(RECHECK, LEASE);
    let patience = || ward.as_ref().map_or(LEASE, until_lapse);
    while wait_for(daemon.as_fd(), PollFlags::IN, patience()).is_empty() {
        if let Some(ward) = ward.as_ref().filter(|ward| ward.lease.has_lapsed()) {
            sweep::after_lapse(&ward.runtime_dir, &ward.holds, &scope);
        }
    }
    if let Some(cgroup) = scope.cgroup().filter(|_| charge.fails_closed) {
        let _ = cgroup.destroy();
    }
    if let Some(ward) = ward {
        if !ward.lease.remaining().is_zero() {
            ward.lease.end();
            std::thread::sleep(LAST_HOLDS);
        }
        sweep::after_death(&ward.runtime_dir, Some(&ward.holds), &scope);
    }
    Ok(())
}

struct Ward {
    runtime_dir: PathBuf,
    holds: Holds,
    lease: Lease,
    _lock: OwnedFd,
}
