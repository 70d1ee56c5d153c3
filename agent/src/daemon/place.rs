//! The directories of one daemon, and the locks that keep a second one out.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::capture::sweep;
use crate::probe::Holds;
use crate::sys::cgroup::Scope;
use crate::sys::process::Process;
use crate::sys::procfs;

const PID_FILE: &str = "daemon.pid";
/// The name carries the version of the table's layout.
const PINNED_HOLDS: &str = "/sys/fs/bpf/mcpfence_holds_v1";
const GUARDIAN_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("another mcpfence uses {0}: stop it, or pass another --state-dir")]
pub struct Taken(PathBuf);

pub struct Place {
    pub state_dir: PathBuf,
    /// For what means nothing after a reboot.
    pub runtime_dir: PathBuf,
    /// Shared with the guardian, so that no daemon starts until it has cleaned up after us.
    pub runtime_lock: File,
    /// Where the service keeps its holds, since systemd kills the guardian along with it.
    pub pin: Option<&'static Path>,
    /// The state directory as the user knows it, for messages.
    pub named: PathBuf,
    _handles: [File; 2],
}

impl Place {
    /// Also continues whatever an earlier daemon left stopped. `service_dir` is the runtime
    /// directory that systemd gave us.
    pub fn claim(state_dir: &Path, service_dir: Option<PathBuf>, scope: &Scope) -> Result<Self> {
        let named = std::path::absolute(state_dir)?;
        let (state_handle, state_dir) = private_dir(state_dir)?;
        let mut options = File::options();
        let path = state_dir.join(PID_FILE);
        let pid_file = options.write(true).create(true).open(&path);
        let pid_file = pid_file.with_context(|| format!("cannot open {}", path.display()))?;
        // `running` takes the lock for an instant.
        if !lock_within(&pid_file, Duration::from_millis(20)) {
            bail!(Taken(named));
        }
        // Of a fixed width, so that it fits in the old file on a full disk.
        let _ = pid_file.write_all_at(format!("{:<10}\n", std::process::id()).as_bytes(), 0);

        let pin = service_dir.is_some().then_some(Path::new(PINNED_HOLDS));
        let runtime_dir = service_dir.unwrap_or(state_dir.join("run"));
        let (runtime_lock, runtime_dir) = private_dir(&runtime_dir)?;
        ensure!(
            lock_within(&runtime_lock, GUARDIAN_PATIENCE),
            "the last daemon's guardian still works in {}",
            runtime_dir.display()
        );
        let holds = pin.and_then(|pin| Holds::from_pin(pin).ok());
        sweep::after_death(&runtime_dir, holds.as_ref(), scope);
        let _ = pin.map(fs::remove_file);
        Ok(Self {
            state_dir,
            runtime_dir,
            runtime_lock,
            pin,
            named,
            _handles: [pid_file, state_handle],
        })
    }
}

/// The daemon that uses this state directory now.
pub fn running(state_dir: &Path) -> Option<Process> {
    let mut file = File::open(state_dir.join(PID_FILE)).ok()?;
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let process = Process::by_pid(text.trim().parse().ok()?).ok()?;
    file.try_lock_shared().is_err().then_some(process)
}

/// What is in these directories decides what root does to other people's processes. Returns the
/// directory, and a path to it that no other user can redirect.
fn private_dir(dir: &Path) -> Result<(File, PathBuf)> {
    let shown = dir.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot create {shown}"))?;
    let real = fs::canonicalize(dir)?;
    let handle = File::open(&real)?;
    let is_ours = |found: &fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
    let found = handle.metadata()?;
    ensure!(
        is_ours(&found) && found.mode() & 0o022 == 0,
        "users other than root can write to {shown}: name a directory that does not exist yet"
    );
    // In a sticky directory, only an entry's owner can replace it.
    let is_safe =
        |it: fs::Metadata| is_ours(&it) && (it.mode() & 0o022 == 0 || it.mode() & 0o1000 != 0);
    if real
        .ancestors()
        .all(|above| fs::symlink_metadata(above).is_ok_and(is_safe))
    {
        return Ok((handle, real));
    }
    let path = procfs::path_through(&handle);
    Ok((handle, path))
}

fn lock_within(file: &File, patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    while file.try_lock().is_err() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
