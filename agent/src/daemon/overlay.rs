//! Adds a command's policy to that of a daemon which governs its cgroup already.
//!
//! Two daemons would fight for the same processes, and the second could loosen nothing anyway.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mcpfence_link::thread::spawn_vital;
use mcpfence_monitor::sys::cgroup::{Cgroup, Scope};

use crate::control::{Client, OverlayGuard};
use crate::paths;

/// Long enough for a restart or an upgrade.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(100);

/// The socket of the live daemon that governs this cgroup, and its trail's last record.
pub fn governor(cgroup: &Cgroup) -> Option<(PathBuf, u64)> {
    let mut sockets = cgroup.advertised().chain([paths::SOCKET.into()]);
    sockets.find_map(|socket| {
        let status = Client::new(&socket).status().ok()?;
        let scope = status.capture.scope;
        let governs = scope == Scope::Host.to_string() || cgroup.dir.starts_with(&scope);
        if governs {
            Some((socket, status.audit.head.seq))
        } else {
            None
        }
    })
}

/// In force until we exit.
pub fn add(socket: &Path, cgroup: &Cgroup, policy: &Path) -> Result<()> {
    // The service has a /tmp of its own.
    let own_root = PathBuf::from(format!("/proc/{}/root", std::process::id()));
    let path = own_root.join(std::path::absolute(policy)?.strip_prefix("/")?);
    let client = Client::new(socket);
    let guard = client
        .overlay(&cgroup.path, &path)
        .context("the running daemon did not take the policy")?;
    let cgroup = cgroup.clone();
    spawn_vital("overlay", move || keep(guard, &client, &cgroup, &path))?;
    Ok(())
}

/// While the daemon is away the command is frozen, and if it stays away the command is killed.
fn keep(mut guard: OverlayGuard, client: &Client, cgroup: &Cgroup, policy: &Path) {
    loop {
        guard.wait();
        if cgroup.set_frozen(true).is_err() {
            return;
        }
        let deadline = Instant::now() + PATIENCE;
        guard = loop {
            match client.overlay(&cgroup.path, policy).ok() {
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
