//! Adds a command's policy to that of a daemon which governs its cgroup already.
//!
//! Two daemons would fight for the same processes, and the second could loosen nothing anyway.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::cli::output::DEFAULT_SOCKET;
use crate::control::{Client, OverlayGuard};
use crate::sys::cgroup::{Cgroup, Scope};
use crate::sys::launch;

/// Long enough for a restart or an upgrade.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(100);

/// The socket of the live daemon that governs this cgroup, and its trail's last record.
pub fn governor(cgroup: &Cgroup) -> Option<(PathBuf, u64)> {
    let mut sockets = cgroup.advertised().chain([DEFAULT_SOCKET.into()]);
    sockets.find_map(|socket| {
        let status = Client::new(&socket).status().ok()?;
        let scope = status.capture.scope;
        let governs = scope == Scope::Host.to_string() || cgroup.dir.starts_with(&scope);
        governs.then_some((socket, status.audit.head.seq))
    })
}

/// In force until we exit.
pub fn add(socket: &Path, cgroup: &Cgroup, policy: &Path) -> Result<()> {
    // The service has a /tmp of its own.
    let own_root = PathBuf::from(format!("/proc/{}/root", std::process::id()));
    let path = own_root.join(std::path::absolute(policy)?.strip_prefix("/")?);
    let (client, cgroup) = (Client::new(socket), Arc::new(cgroup.clone()));
    let name = cgroup.path.clone();
    let ask = move || client.overlay(&name, &path);
    let guard = ask().context("the running daemon did not take the policy")?;
    launch::vital_thread("overlay", move || keep(guard, &cgroup, || ask().ok()))?;
    Ok(())
}

/// While the daemon is away the command is frozen, and if it stays away the command is killed.
fn keep(mut guard: OverlayGuard, cgroup: &Cgroup, ask: impl Fn() -> Option<OverlayGuard>) {
    loop {
        guard.wait();
        if cgroup.set_frozen(true).is_err() {
            return;
        }
        let deadline = Instant::now() + PATIENCE;
        guard = loop {
            match ask() {
                Some(guard) => break guard,
                None if Instant::now() < deadline => std::thread::sleep(RETRY),
                None => {
                    tracing::error!("the daemon has gone, so the command is killed");
                    return drop(cgroup.destroy());
                }
            }
        };
        let _ = cgroup.set_frozen(false);
    }
}
