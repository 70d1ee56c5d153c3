//! Keeps a thread in one process's rights from one look at its paths to the next.
//!
//! Reading those rights and taking them on costs several times what the look does.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use mcpfence_link::process::ProcessKey;
use rustix::fs::{Mode, OFlags};

use super::paths::Root;
use crate::sys::credentials::{Assumed, Credentials};
use crate::sys::procfs::Stat;

/// A new user or group shows at once. Only a privileged process can change its rights otherwise.
const LIFE: Duration = Duration::from_secs(1);

/// The thread has its own rights again once this drops.
pub(crate) struct Visit {
    process: ProcessKey,
    /// Its folder in /proc, which never comes to be another process's.
    folder: File,
    owner: (u32, u32),
    began: Instant,
    _rights: Assumed,
}

impl Visit {
    /// As [`super::paths::as_process`]. `last` is this thread's own.
    pub(crate) fn look<T>(
        last: &mut Option<Self>,
        process: ProcessKey,
        look: impl FnOnce(&Root) -> Option<T>,
    ) -> Option<T> {
        last.take_if(|visit| !visit.holds_for(process));
        let visit = match last {
            Some(visit) => visit,
            None => last.insert(Self::begin(process)?),
        };
        // Each time, since the process may have moved to another root or mount namespace.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::openat(&visit.folder, "root", flags, Mode::empty()).ok()?;
        look(&Root(root))
    }

    fn begin(process: ProcessKey) -> Option<Self> {
        let folder = File::open(format!("/proc/{}", process.pid)).ok()?;
        let owner = owner_of(&folder)?;
        let credentials = Credentials::of(process.pid).ok()?;
        Stat::again(process).ok()?;
        Some(Self {
            process,
            folder,
            owner,
            began: Instant::now(),
            _rights: credentials.assume()?,
        })
    }

    fn holds_for(&self, process: ProcessKey) -> bool {
        self.process == process
            && self.began.elapsed() < LIFE
            && owner_of(&self.folder) == Some(self.owner)
    }
}

/// The process's effective user and group.
fn owner_of(folder: &File) -> Option<(u32, u32)> {
    let metadata = folder.metadata().ok()?;
    Some((metadata.uid(), metadata.gid()))
}
