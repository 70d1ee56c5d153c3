//! Off and on. Neither needs a daemon that works.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mcpfence_core::record::{Event, SwitchRecord};
use mcpfence_monitor::sys::systemd;
use mcpfence_monitor::{StateDir, running_monitor};
use nix::unistd::User;
use rustix::process::Signal;

use crate::audit;
use crate::paths::{SERVICE, STATE_DIR};

/// Only its presence and its owner count, so it can be made on a full disk, or by hand.
pub const MARKER: &str = "off";
/// The monitor can wait 10 s for a stuck hold and 18 s for a hung gate, and then starts the copier.
const STOP_PATIENCE: Duration = Duration::from_secs(35);

pub fn is_off(state_dir: &Path) -> bool {
    // The gate can make files there too.
    fs::symlink_metadata(state_dir.join(MARKER)).is_ok_and(|marker| marker.uid() == 0)
}

/// Returns false if it was off already.
pub fn off(state_dir: &Path, reason: Option<String>) -> Result<bool> {
    ensure_state(state_dir)?;
    let was_on = !is_off(state_dir);
    if was_on {
        let dir = StateDir::open(state_dir)?;
        File::create_new(dir.root_entry(MARKER, false)?).context("cannot write the off marker")?;
    }
    if let Some(daemon) = running_monitor(state_dir) {
        daemon.signal(Signal::TERM);
        daemon.signal(Signal::CONT);
        if !daemon.ends_within(STOP_PATIENCE) {
            daemon.signal(Signal::KILL);
            daemon.ends_within(STOP_PATIENCE);
        }
    }
    // After a crash, sessions wait in systemd's store. A daemon that finds the marker hands them
    // to the copier and exits.
    if is_service(state_dir) && property("NFileDescriptorStore") != "0" {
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
    state_dir == Path::new(STATE_DIR) && property("LoadState") == "loaded"
}

fn property(name: &str) -> String {
    systemd::output(&["show", "--value", "-p", name, SERVICE])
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
    let uid: u32 = sudo_uid.and_then(|uid| uid.parse().ok()).unwrap_or(0);
    let account = User::from_uid(uid.into()).ok().flatten();
    let by = account.map_or_else(|| uid.to_string(), |user| user.name);
    SwitchRecord { by, reason }
}

/// A trail that cannot be written must not keep anyone from switching off.
fn record(state_dir: &Path, event: Event) {
    // The trail's files are the gate's, so root must not be the one to open them.
    let appended = StateDir::open(state_dir)
        .and_then(|dir| Ok(dir.as_gate(|path| audit::append(path, event))??));
    if let Err(error) = appended {
        eprintln!("mcpfence: this is not recorded in the audit trail: {error:#}");
    }
}
