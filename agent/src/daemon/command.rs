//! A fresh cgroup in which nothing runs ungoverned: what `run` and `doctor` put their child in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use mcpfence_gate::tally::Tally;
use mcpfence_link::ipc;
use mcpfence_link::message::StopReason;
use mcpfence_monitor::sys::cgroup::{Cgroup, Scope};
use mcpfence_monitor::{Dirs, DirsInUse, Guardian, Monitor, Store};

use super::overlay;
use super::setup::DaemonSetup;
use crate::control::Source;

/// Beside the service's state, so that neither ever keeps the other from starting.
const STATE_DIRS: &str = "/var/lib/mcpfence-run";
/// How long servers get to end by themselves once the command has.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) struct CommandOptions<'a> {
    /// How the fresh cgroup's name starts.
    pub name: &'a str,
    /// The fresh cgroup goes below this one, or else below our own.
    pub parent: Option<&'a Path>,
    pub state_dir: Option<&'a Path>,
    pub socket: Option<&'a Path>,
    /// What is added to a running daemon's policy, if there is such a daemon.
    pub overlay: Option<&'a Path>,
}

pub(crate) struct GovernedCgroup {
    pub cgroup: Cgroup,
    governor: Governor,
}

enum Governor {
    Own(Box<Monitor>, Dirs),
    /// A daemon that was running already.
    Shared {
        socket: PathBuf,
        /// Its trail's last record before the command started.
        last_seq: u64,
        _guardian: Guardian,
        _empty_policy: tempfile::TempDir,
    },
}

impl GovernedCgroup {
    /// `setup` is called only if no daemon governs the cgroup yet.
    pub fn create(
        options: &CommandOptions<'_>,
        setup: impl FnOnce() -> Result<DaemonSetup>,
    ) -> Result<Self> {
        let parent = options.parent.map_or_else(Cgroup::own, Cgroup::open)?;
        let started = jiff::Timestamp::now().as_second();
        let name = format!("{}-{}-{started}", options.name, std::process::id());
        let cgroup = parent.create_child(&name)?;
        let governor = match overlay::governor(&cgroup) {
            Some((socket, last_seq)) => join_daemon(&cgroup, options, socket, last_seq),
            None => start_daemon(&cgroup, options, setup),
        };
        let governor = governor.inspect_err(|_| _ = cgroup.destroy())?;
        Ok(Self { cgroup, governor })
    }

    /// The state directory, unless a running daemon does the work.
    pub fn state_dir(&self) -> Option<&Path> {
        match &self.governor {
            Governor::Own(_, dirs) => Some(&dirs.named),
            Governor::Shared { .. } => None,
        }
    }

    /// Kills what is left in the cgroup, once it has had time to end, and delivers its last
    /// replies. `child` is the process that was started in it.
    pub fn finish(self, child: u32) -> Result<Tally> {
        self.cgroup.empties_within(GRACE);
        let _ = self.cgroup.destroy();
        match self.governor {
            Governor::Own(monitor, dirs) => {
                monitor.empties_within(GRACE);
                Ok(ipc::decode(&monitor.stop(&dirs, StopReason::Exit)?)?)
            }
            Governor::Shared {
                ref socket,
                last_seq,
                ..
            } => Tally::from_shared_trail(
                &Source::new(socket, None),
                last_seq,
                &self.cgroup.path,
                child,
            ),
        }
    }
}

fn join_daemon(
    cgroup: &Cgroup,
    options: &CommandOptions<'_>,
    socket: PathBuf,
    last_seq: u64,
) -> Result<Governor> {
    let guardian = Guardian::of_command(&Scope::Cgroup(cgroup.clone()))?;
    // Even with no policy to add, the command must not outlive the daemon.
    let empty = tempfile::tempdir()?;
    overlay::add(&socket, cgroup, options.overlay.unwrap_or(empty.path()))?;
    Ok(Governor::Shared {
        socket,
        last_seq,
        _guardian: guardian,
        _empty_policy: empty,
    })
}

fn start_daemon(
    cgroup: &Cgroup,
    options: &CommandOptions<'_>,
    setup: impl FnOnce() -> Result<DaemonSetup>,
) -> Result<Governor> {
    let scope = Scope::Cgroup(cgroup.clone());
    let dirs = claim(options.state_dir, &scope)?;
    let socket = options
        .socket
        .map_or_else(|| dirs.runtime_dir.join("control.sock"), Path::to_owned);
    let settings = setup()?.into_settings(socket, scope, true)?;
    let cgroup = cgroup.clone();
    let monitor = Monitor::start(settings, &dirs, Store::transient()?, move || {
        _ = cgroup.destroy()
    })?;
    Ok(Governor::Own(Box::new(monitor), dirs))
}

/// With none named, the first numbered directory that no other command is using.
fn claim(named: Option<&Path>, scope: &Scope) -> Result<Dirs> {
    if let Some(dir) = named {
        return Dirs::claim(dir, None, scope);
    }
    let mut number = 0;
    loop {
        match Dirs::claim(&Path::new(STATE_DIRS).join(number.to_string()), None, scope) {
            Err(error) if error.is::<DirsInUse>() => number += 1,
            result => return result,
        }
    }
}
