//! The directories of one daemon, and the locks that keep a second one out.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::capture::sweep;
use crate::probe::Holds;
use crate::state_dir::{self, StateDir, lock_within};
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::procfs;

const PID_FILE: &str = "daemon.pid";
/// The name carries the version of the table's layout.
const PINNED_HOLDS: &str = "/sys/fs/bpf/mcpfence_holds_v1";
const GUARDIAN_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("another mcpfence uses {0}: stop it, or pass another --state-dir")]
pub struct DirsInUse(PathBuf);

pub struct Dirs {
    pub state: StateDir,
    /// The state directory as the user knows it, for messages.
    pub named: PathBuf,
    /// For what means nothing after a reboot. What is in it decides what root does to other
    /// people's processes, so it is root's alone.
    pub runtime_dir: PathBuf,
    /// Shared with the guardian, so that no daemon starts until it has cleaned up after us.
    pub(crate) runtime_lock: File,
    /// Where the service keeps its holds, since systemd kills the guardian along with it.
    pub(crate) pin: Option<&'static Path>,
    _pid_file: File,
}

impl Dirs {
    /// Also continues whatever an earlier daemon left stopped. `service_dir` is the runtime
    /// directory that systemd gave us.
    pub fn claim(state_dir: &Path, service_dir: Option<PathBuf>, scope: &Scope) -> Result<Self> {
        let named = std::path::absolute(state_dir)?;
        let state = StateDir::open(state_dir)?;
        let pid_file = open_pid_file(&state.root_entry(PID_FILE, false)?, true);
        let pid_file =
            pid_file.with_context(|| format!("cannot open {PID_FILE} in {}", named.display()))?;
        // `running_monitor` takes the lock for an instant.
        if !lock_within(&pid_file, Duration::from_millis(20)) {
            bail!(DirsInUse(named));
        }
        let turn = state.wait_for_turn()?;
        state.take_back();
        drop(turn);
        // Of a fixed width, so that it fits in the old file on a full disk.
        let _ = pid_file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);

        let pin = service_dir.as_ref().map(|_| Path::new(PINNED_HOLDS));
        let (runtime_lock, safe_path) = match service_dir {
            Some(dir) => state_dir::open_private(&dir, |_| false)?,
            // The gate will be able to rename it, so it has no safe path.
            None => (
                state_dir::open_private(&state.root_entry("run", true)?, |_| false)?.0,
                None,
            ),
        };
        let runtime_dir = safe_path.unwrap_or_else(|| procfs::path_through(&runtime_lock));
        ensure!(
            lock_within(&runtime_lock, GUARDIAN_PATIENCE),
            "the last daemon's guardian still works in {}",
            named.display()
        );
        let holds = pin.and_then(|pin| Holds::from_pin(pin).ok());
        sweep::after_death(&runtime_dir, holds.as_ref(), scope);
        let dirs = Self {
            state,
            named,
            runtime_dir,
            runtime_lock,
            pin,
            _pid_file: pid_file,
        };
        dirs.unpin_holds();
        Ok(dirs)
    }

    pub(crate) fn unpin_holds(&self) {
        if let Some(pin) = self.pin {
            // There is none after a clean stop.
            let _ = fs::remove_file(pin);
        }
    }
}

/// The monitor that uses this state directory now.
pub fn running_monitor(state_dir: &Path) -> Option<Process> {
    let file = open_pid_file(&state_dir.join(PID_FILE), false).ok()?;
    let mut text = String::new();
    (&file).take(64).read_to_string(&mut text).ok()?;
    let process = Process::by_pid(text.trim().parse().ok()?).ok()?;
    match file.try_lock_shared() {
        Ok(()) => None,
        Err(_) => Some(process),
    }
}

fn open_pid_file(path: &Path, is_ours: bool) -> Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(is_ours)
        .create(is_ours)
        .mode(0o600);
    let file = options
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)?;
    ensure!(
        state_dir::is_root_s(&file.metadata()?, false),
        "it is not root's"
    );
    Ok(file)
}
