//! A fresh cgroup in which nothing runs ungoverned: what `run` and `doctor` put their child in.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::guardian::Guardian;
use super::place::{Place, Taken};
use super::tally::Tally;
use super::{Daemon, Setup, overlay};
use crate::control::Source;
use crate::relay::stdio::{Recovered, RelayedSession, SessionStore};
use crate::sys::cgroup::{Cgroup, Scope};

/// Beside the service's state, so that neither ever keeps the other from starting.
const STATE_DIRS: &str = "/var/lib/mcpfence-run";
/// How long servers get to end by themselves once the command has.
const GRACE: Duration = Duration::from_secs(2);

pub struct Options<'a> {
    /// The fresh cgroup goes below this one, or else below our own.
    pub parent: Option<&'a Path>,
    pub state_dir: Option<&'a Path>,
    pub socket: Option<&'a Path>,
    /// What is added to a running daemon's policy, if there is such a daemon.
    pub overlay: Option<&'a Path>,
}

pub struct Fence {
    pub cgroup: Cgroup,
    /// Where the calls are recorded.
    pub source: Source,
    last_seq: u64,
    keeper: Keeper,
}

enum Keeper {
    Own(Box<Daemon>, Place),
    /// A running daemon governs the cgroup.
    Other(Guardian, tempfile::TempDir),
}

impl Fence {
    /// Call this inside a runtime. `setup` gets the socket and the scope.
    pub fn raise(
        options: &Options<'_>,
        setup: impl FnOnce(PathBuf, Scope) -> Result<Setup>,
    ) -> Result<Self> {
        let parent = options.parent.map_or_else(Cgroup::own, Cgroup::open)?;
        let started = jiff::Timestamp::now().as_second();
        let name = format!("mcpfence-run-{}-{started}", std::process::id());
        let cgroup = parent.create_child(&name)?;
        Self::around(cgroup.clone(), options, setup).inspect_err(|_| _ = cgroup.destroy())
    }

    fn around(
        cgroup: Cgroup,
        options: &Options<'_>,
        setup: impl FnOnce(PathBuf, Scope) -> Result<Setup>,
    ) -> Result<Self> {
        let scope = Scope::Cgroup(cgroup.clone());
        let (source, last_seq, keeper) = match overlay::governor(&cgroup) {
            Some((socket, last_seq)) => {
                let guardian = Guardian::start(&scope, true, None)?;
                // Even with no policy to add, the command must not outlive the daemon.
                let empty = tempfile::tempdir()?;
                overlay::add(&socket, &cgroup, options.overlay.unwrap_or(empty.path()))?;
                (
                    Source::new(&socket, None),
                    last_seq,
                    Keeper::Other(guardian, empty),
                )
            }
            None => {
                let place = claim(options.state_dir, &scope)?;
                let default = || place.runtime_dir.join("control.sock");
                let setup = setup(options.socket.map_or_else(default, Path::to_owned), scope)?;
                let nothing = &mut Recovered::default();
                let daemon = Daemon::start(setup, &place, SessionStore::transient(), nothing)?;
                let head = daemon.trail.health().head;
                let source = Source::Dir(place.state_dir.clone());
                (source, head.seq, Keeper::Own(Box::new(daemon), place))
            }
        };
        Ok(Self {
            cgroup,
            source,
            last_seq,
            keeper,
        })
    }

    /// The state directory, unless a running daemon does the work.
    pub fn state_dir(&self) -> Option<&Path> {
        match &self.keeper {
            Keeper::Own(_, place) => Some(&place.named),
            Keeper::Other(..) => None,
        }
    }

    /// Kills what is left in the cgroup, once it has had time to end, and delivers its last
    /// replies. `child` is the process that was started in it.
    pub async fn lower(self, child: u32) -> Result<Tally> {
        // HTTP sessions need the runtime's own thread meanwhile.
        tokio::task::spawn_blocking(move || self.lower_blocking(child)).await?
    }

    fn lower_blocking(self, child: u32) -> Result<Tally> {
        self.cgroup.empties_within(GRACE);
        let _ = self.cgroup.destroy();
        match self.keeper {
            Keeper::Own(daemon, _place) => {
                daemon.store.empties_within(GRACE);
                tokio::runtime::Handle::current().block_on(daemon.http.stop());
                let unrecorded = daemon.trail.health().lost_calls;
                let tally = daemon.tally.clone();
                daemon.stop("exit", |sessions| {
                    sessions.into_iter().for_each(RelayedSession::end)
                });
                let tally = std::mem::take(&mut *tally.lock());
                Ok(Tally {
                    unrecorded,
                    ..tally
                })
            }
            Keeper::Other(_guardian, _empty) => {
                Tally::from_shared_trail(&self.source, self.last_seq, &self.cgroup.path, child)
            }
        }
    }
}

/// With none named, the first numbered directory that no other command is using.
fn claim(named: Option<&Path>, scope: &Scope) -> Result<Place> {
    if let Some(dir) = named {
        return Place::claim(dir, None, scope);
    }
    let mut number = 0;
    loop {
        match Place::claim(&Path::new(STATE_DIRS).join(number.to_string()), None, scope) {
            Err(error) if error.is::<Taken>() => number += 1,
            result => return result,
        }
    }
}
