//! What the service says to systemd and asks of it. Without systemd, each of these does nothing.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use sd_notify::NotifyState;

use super::{launch, procfs};

/// Whether we are a service's main process. A command run by some other service inherits its
/// socket, and must not write to it.
pub fn is_service() -> bool {
    own_variable("NOTIFY_SOCKET").is_some()
}

pub fn runtime_directory() -> Option<PathBuf> {
    own_variable("RUNTIME_DIRECTORY").map(PathBuf::from)
}

/// A variable that systemd set for this very process.
fn own_variable(name: &str) -> Option<OsString> {
    let started = std::env::var("SYSTEMD_EXEC_PID");
    std::env::var_os(name).filter(|_| started == Ok(std::process::id().to_string()))
}

pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn feed_watchdog() {
    notify(&[NotifyState::Watchdog]);
}

/// Has systemd keep a copy of a descriptor for the next daemon.
pub fn store(name: &str, fd: BorrowedFd<'_>) -> io::Result<()> {
    // Otherwise systemd drops a pipe whose writer has closed, with its unread bytes.
    let no_polling = NotifyState::Custom("FDPOLL=0");
    let states = [NotifyState::FdStore, NotifyState::FdName(name), no_polling];
    sd_notify::notify_with_fds(&states, &[fd])
}

pub fn unstore(name: &str) {
    notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
}

/// What earlier daemons stored, by name. Only the first call gets any.
pub fn take_stored() -> io::Result<HashMap<String, OwnedFd>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(HashMap::new());
    }
    // SAFETY: systemd opened these for this process, and nothing else has claimed them.
    let own = |(fd, name)| (name, unsafe { OwnedFd::from_raw_fd(fd) });
    Ok(sd_notify::listen_fds_with_names()?.map(own).collect())
}

/// Whether systemd is stopping us only to start us again, and so keeps the store.
pub fn is_restarting() -> bool {
    let cgroup = procfs::cgroup(std::process::id()).unwrap_or_default();
    let unit = cgroup.rsplit('/').next().unwrap_or_default();
    let jobs = ["list-jobs", "--no-legend", "--full", "--", unit];
    is_service()
        && output(&jobs)
            .split_whitespace()
            .any(|word| word == "restart")
}

/// What `systemctl` prints; nothing if it fails.
pub fn output(args: &[&str]) -> String {
    let output = tool("systemctl").args(args).stderr(Stdio::null()).output();
    output.map_or_else(
        |_| String::new(),
        |output| String::from_utf8_lossy(&output.stdout).trim().to_owned(),
    )
}

/// Starts this program again in a way that outlives the service, since systemd kills whatever a
/// stopped unit leaves in its cgroup.
pub(crate) fn outliving_command(name: &str, description: &str) -> Command {
    let mut command = Command::new(launch::own_program());
    if is_service() {
        command = tool("systemd-run");
        command.args(["--quiet", "--scope", "--collect"]);
        command.arg(format!("--description={description}"));
        command.arg(format!("--unit=mcpfence-{name}-{}", std::process::id()));
        command.arg(launch::own_program());
    }
    // Whoever reads our log waits for its end, which must not be put off.
    command.stderr(Stdio::null());
    command
}

/// A program that would otherwise report to systemd's socket as if it were us.
pub fn tool(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_remove("NOTIFY_SOCKET");
    command
}

fn notify(states: &[NotifyState<'_>]) {
    if is_service()
        && let Err(error) = sd_notify::notify(states)
    {
        tracing::warn!("cannot reach systemd: {error}");
    }
}
