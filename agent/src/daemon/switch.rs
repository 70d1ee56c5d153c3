//! Off and on. Neither needs a daemon that works.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpfence_core::record::{Event, SwitchRecord};
use rustix::process::Signal;

use super::place;
use crate::audit;
use crate::host::{SERVICE, STATE_DIR};
use crate::sys::{accounts, systemd};

/// Only its presence counts, so it can be made on a full disk, or by hand.
pub const MARKER: &str = "off";
const STOP_PATIENCE: Duration = Duration::from_secs(20);

pub fn is_off(state_dir: &Path) -> bool {
    state_dir.join(MARKER).exists()
}

/// Returns false if it was off already.
pub fn off(state_dir: &Path, reason: Option<String>) -> Result<bool> {
    ensure_state(state_dir)?;
    let was_on = !is_off(state_dir);
    fs::write(state_dir.join(MARKER), "").context("cannot write the off marker")?;
    if let Some(daemon) = place::running(state_dir) {
        daemon.signal(Signal::TERM);
        daemon.signal(Signal::CONT);
        if !daemon.ends_within(STOP_PATIENCE) {
            daemon.signal(Signal::KILL);
            daemon.ends_within(STOP_PATIENCE);
        }
    }
    // After a crash, sessions wait in systemd's store. A daemon that finds the marker hands them
    // to the copier and exits.
    let stored = || systemd::output(&["show", "--value", "-p", "NFileDescriptorStore", SERVICE]);
    if is_service(state_dir) && stored() != "0" {
        systemctl("start")?;
    }
    if was_on {
        record(state_dir, Event::Off(switch(reason)));
    }
    Ok(was_on)
}

/// Returns whether a service was started.
pub fn on(state_dir: &Path) -> Result<bool> {
    ensure_state(state_dir)?;
    if is_off(state_dir) {
        // While the marker is there, no daemon takes the trail.
        record(state_dir, Event::On(switch(None)));
        fs::remove_file(state_dir.join(MARKER)).context("cannot remove the off marker")?;
    }
    if !is_service(state_dir) {
        return Ok(false);
    }
    systemctl("start").map(|()| true)
}

fn ensure_state(state_dir: &Path) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "this needs root: use sudo"
    );
    let shown = state_dir.display();
    ensure!(state_dir.is_dir(), "mcpfence has never run with {shown}");
    Ok(())
}

fn is_service(state_dir: &Path) -> bool {
    let load_state = || systemd::output(&["show", "--value", "-p", "LoadState", SERVICE]);
    state_dir == Path::new(STATE_DIR) && load_state() == "loaded"
}

fn systemctl(verb: &str) -> Result<()> {
    let status: io::Result<_> = systemd::tool("systemctl").args([verb, SERVICE]).status();
    let done = status.context("cannot run systemctl")?.success();
    ensure!(
        done,
        "`systemctl {verb} {SERVICE}` failed: see `journalctl -u mcpfence`"
    );
    Ok(())
}

fn switch(reason: Option<String>) -> SwitchRecord {
    let sudo_uid = std::env::var("SUDO_UID").ok();
    let uid = sudo_uid.and_then(|uid| uid.parse().ok()).unwrap_or(0);
    let by = accounts::user(uid).user.unwrap_or_default();
    SwitchRecord { by, reason }
}

/// A trail that cannot be written must not keep anyone from switching off.
fn record(state_dir: &Path, event: Event) {
    if let Err(error) = audit::append(state_dir, event) {
        eprintln!("mcpfence: this is not recorded in the audit trail: {error}");
    }
}
