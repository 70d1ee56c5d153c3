//! The cgroups that keep each test's daemon away from every other process.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::wait::poll;

#[derive(Clone, Debug)]
pub struct Cgroup {
    pub path: PathBuf,
}

impl Cgroup {
    /// The root of the v2 hierarchy, wherever it is mounted.
    pub fn root() -> Self {
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let path = mounts.lines().find_map(|mount| {
            let fields: Vec<_> = mount.split(' ').collect();
            (fields[2] == "cgroup2").then(|| fields[1].into())
        });
        Self {
            path: path.expect("the tests need cgroup v2"),
        }
    }

    /// Creates a cgroup below this one, unless it exists.
    pub fn child(&self, name: &str) -> Self {
        let path = self.path.join(name);
        fs::create_dir_all(&path).unwrap();
        Self { path }
    }

    /// The name that /proc/PID/cgroup and policies use.
    pub fn name(&self) -> String {
        let relative = self.path.strip_prefix(Self::root().path).unwrap();
        format!("/{}", relative.display())
    }

    pub fn children(&self) -> Vec<Self> {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        paths
            .filter(|path| Path::is_dir(path))
            .map(|path| Self { path })
            .collect()
    }

    /// The live processes here and below.
    pub fn pids(&self) -> Vec<u32> {
        let own = fs::read_to_string(self.path.join("cgroup.procs")).unwrap_or_default();
        let own = own.lines().map(|pid| pid.parse().unwrap());
        own.chain(self.children().iter().flat_map(Self::pids))
            .collect()
    }

    pub fn freeze(&self, frozen: bool) {
        let value = u8::from(frozen).to_string();
        fs::write(self.path.join("cgroup.freeze"), value).unwrap();
    }

    /// Kills everything inside and removes the whole tree.
    pub fn destroy(&self) -> io::Result<()> {
        match fs::write(self.path.join("cgroup.kill"), "1") {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => other?,
        }
        poll(|| self.remove().ok()).map_or_else(|| self.remove(), Ok)
    }

    fn remove(&self) -> io::Result<()> {
        self.children().iter().try_for_each(Self::remove)?;
        fs::remove_dir(&self.path)
    }
}
