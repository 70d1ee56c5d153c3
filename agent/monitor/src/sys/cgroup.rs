//! cgroup v2 directories, and the scope that one of them sets.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::XattrFlags;

use super::procfs;

const CGROUP2_MAGIC: u64 = 0x6367_7270;
/// Only root can set an attribute in this namespace.
const SOCKET_ATTRIBUTE: &str = "trusted.mcpfence.socket";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cgroup {
    pub dir: PathBuf,
    /// From the root of the hierarchy, as /proc/PID/cgroup gives it.
    pub path: String,
}

impl Cgroup {
    pub fn open(dir: &Path) -> Result<Self> {
        let shown = dir.display();
        let dir = fs::canonicalize(dir).with_context(|| format!("cannot open cgroup {shown}"))?;
        ensure!(
            dir.is_dir() && rustix::fs::statfs(&dir)?.f_type as u64 == CGROUP2_MAGIC,
            "{shown} is not a cgroup v2 directory; `findmnt -t cgroup2` shows where those are"
        );
        let device = dir.metadata()?.dev();
        let same_mount = |dir: &&Path| dir.metadata().is_ok_and(|found| found.dev() == device);
        let mount = dir.ancestors().take_while(same_mount).last();
        let inside = dir.strip_prefix(mount.unwrap_or(&dir))?;
        let path = format!("/{}", inside.display());
        Ok(Self { dir, path })
    }

    /// The cgroup that we run in.
    pub fn own() -> Result<Self> {
        let path = procfs::cgroup(std::process::id()).unwrap_or_default();
        Self::open(&mount()?.join(path.trim_start_matches('/')))
    }

    pub fn create_child(&self, name: &str) -> Result<Self> {
        let dir = self.dir.join(name);
        fs::create_dir(&dir).with_context(|| format!("cannot create cgroup {}", dir.display()))?;
        Self::open(&dir)
    }

    /// Notes on the cgroup itself where the daemon that governs it listens.
    pub fn advertise(&self, socket: Option<&Path>) -> rustix::io::Result<()> {
        let Some(socket) = socket.map(|path| path.as_os_str().as_bytes()) else {
            return rustix::fs::removexattr(&self.dir, SOCKET_ATTRIBUTE);
        };
        rustix::fs::setxattr(&self.dir, SOCKET_ATTRIBUTE, socket, XattrFlags::empty())
    }

    /// The sockets advertised on this cgroup and above it. Their daemons may be dead.
    pub fn advertised(&self) -> impl Iterator<Item = PathBuf> {
        let depth = Path::new(&self.path).components().count();
        self.dir.ancestors().take(depth).filter_map(|dir| {
            let mut path = [0; libc::PATH_MAX as usize];
            let length = rustix::fs::getxattr(dir, SOCKET_ATTRIBUTE, &mut path).ok()?;
            Some(OsStr::from_bytes(path.get(..length)?).into())
        })
    }

    /// Its processes and those of its descendants.
    pub fn processes(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for dir in tree(&self.dir) {
            let text = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
            pids.extend(text.lines().filter_map(|line| line.parse::<u32>().ok()));
        }
        pids
    }

    /// The ids by which sockets know it and its descendants.
    pub fn inodes(&self) -> Vec<u64> {
        let inode = |dir: &PathBuf| Some(dir.metadata().ok()?.ino());
        tree(&self.dir).iter().filter_map(inode).collect()
    }

    /// Whether it has no process left, or has none within `patience`.
    pub fn empties_within(&self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        loop {
            let events = fs::read_to_string(self.dir.join("cgroup.events")).unwrap_or_default();
            if !events.contains("populated 1") {
                return true;
            }
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub fn set_frozen(&self, frozen: bool) -> io::Result<()> {
        fs::write(
            self.dir.join("cgroup.freeze"),
            if frozen { "1" } else { "0" },
        )
    }

    /// Kills all that runs in it, and removes it.
    pub fn destroy(&self) -> io::Result<()> {
        fs::write(self.dir.join("cgroup.kill"), "1")?;
        self.empties_within(Duration::from_secs(5));
        tree(&self.dir).iter().rev().try_for_each(fs::remove_dir)
    }

    /// A process that writes `0` to this file moves in.
    pub fn entrance(&self) -> io::Result<File> {
        let path = self.dir.join("cgroup.procs");
        File::options().write(true).open(path)
    }
}

/// Where the cgroup v2 hierarchy is mounted.
pub fn mount() -> Result<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").context("cannot read /proc/self/mounts")?;
    for line in String::from_utf8_lossy(&mounts).lines() {
        if let [_, dir, "cgroup2", ..] = line.split(' ').collect::<Vec<_>>()[..] {
            return Ok(dir.into());
        }
    }
    bail!("cgroup v2 is not mounted: boot with systemd.unified_cgroup_hierarchy=1")
}

/// A directory and all below it, parents first.
fn tree(root: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![root.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        let children = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.extend(children.map(|entry| entry.path()));
        next += 1;
    }
    dirs
}

/// The processes that we may stop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Host,
    /// With its descendants.
    Cgroup(Cgroup),
}

impl Scope {
    /// The whole host, unless a cgroup's directory is given.
    pub fn new(dir: Option<&Path>) -> Result<Self> {
        dir.map_or(Ok(Self::Host), |dir| Cgroup::open(dir).map(Self::Cgroup))
    }

    pub fn cgroup(&self) -> Option<&Cgroup> {
        match self {
            Self::Host => None,
            Self::Cgroup(cgroup) => Some(cgroup),
        }
    }

    /// Its cgroup's directory, to attach a program to.
    pub(crate) fn open(&self) -> Result<File> {
        Ok(match self {
            Self::Host => File::open(mount()?)?,
            Self::Cgroup(cgroup) => File::open(&cgroup.dir)?,
        })
    }

    pub fn contains(&self, pid: u32) -> bool {
        *self == Self::Host || self.has_cgroup(procfs::cgroup(pid).ok().as_deref())
    }

    /// `path` is from the root of the hierarchy, if it is known.
    pub(crate) fn has_cgroup(&self, path: Option<&str>) -> bool {
        match self {
            Self::Host => true,
            Self::Cgroup(cgroup) => path.is_some_and(|it| Path::new(it).starts_with(&cgroup.path)),
        }
    }

    pub fn processes(&self) -> io::Result<Vec<u32>> {
        self.cgroup()
            .map_or_else(procfs::processes, |cgroup| Ok(cgroup.processes()))
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host => f.pad("host"),
            Self::Cgroup(cgroup) => cgroup.dir.display().fmt(f),
        }
    }
}
