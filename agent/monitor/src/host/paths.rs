//! Paths as a process sees them: in its mount namespace, and with its rights.
//!
//! Any of this can hang on a dead mount.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use mcpfence_link::process::ProcessKey;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};

use crate::sys::credentials::Credentials;
use crate::sys::procfs::{self, Stat};

/// The kernel's own limit.
pub(super) const MAX_LINKS: usize = 40;
/// How much of a folder is searched for another spelling of a name.
pub(super) const MAX_ENTRIES: usize = 100_000;

/// With root's rights, a verdict would tell a user what lies behind doors that are closed to them.
pub(crate) fn as_process<T>(key: ProcessKey, look: impl FnOnce(&Root) -> Option<T>) -> Option<T> {
    let root = Root::of(key.pid)?;
    let credentials = Credentials::of(key.pid).ok()?;
    Stat::again(key).ok()?;
    credentials.apply_to(|| look(&root))?
}

/// From the process's own root.
pub(crate) fn working_directory(key: ProcessKey) -> Option<String> {
    let directory = fs::read_link(format!("/proc/{}/cwd", key.pid)).ok()?;
    let root = fs::read_link(format!("/proc/{}/root", key.pid)).ok()?;
    Stat::again(key).ok()?;
    let inside = Path::new("/").join(directory.strip_prefix(root).ok()?);
    inside.into_os_string().into_string().ok()
}

/// A process's root directory.
pub struct Root(pub(super) OwnedFd);

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Root {
    pub fn own() -> Option<Self> {
        Self::of(std::process::id())
    }

    pub(super) fn of(pid: u32) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(format!("/proc/{pid}/root"), flags, Mode::empty());
        root.ok().map(Self)
    }

    /// Follows links as the process would, and opens nothing.
    pub(crate) fn real_path(&self, path: &str) -> Option<String> {
        let real = procfs::follow(&procfs::path_through(&self.find(path)?)).ok()?;
        Some(real.to_string_lossy().into_owned())
    }

    /// The start of a regular file. Nothing else is opened, since a device may act on that.
    pub(crate) fn read(&self, path: &str, max_bytes: u64) -> Option<Vec<u8>> {
        let found = File::from(self.find(path)?);
        if !found.metadata().ok()?.is_file() {
            return None;
        }
        let file = File::open(procfs::path_through(&found)).ok()?;
        let mut bytes = Vec::new();
        file.take(max_bytes).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// The names in a folder.
    pub(crate) fn list(&self, path: &str) -> Option<Vec<String>> {
        let folder = self.find(path)?;
        let entries = fs::read_dir(procfs::path_through(&folder)).ok()?.flatten();
        let names = entries.flat_map(|entry| entry.file_name().into_string());
        Some(names.take(MAX_ENTRIES).collect())
    }

    /// Follows only root's links, since what is allowed must not grow by one that an agent makes.
    pub(crate) fn find_without_users_links(&self, path: &str) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut ahead = steps(path);
        let mut folders: Vec<OwnedFd> = Vec::new();
        let mut links = 0;
        while let Some(step) = ahead.pop() {
            if step == ".." {
                folders.pop();
            }
            if matches!(step.as_str(), "" | "." | "..") {
                continue;
            }
            let found = rustix::fs::openat(
                folders.last().unwrap_or(&self.0),
                step,
                flags,
                Mode::empty(),
            )?;
            let stat = rustix::fs::fstat(&found)?;
            if !FileType::from_raw_mode(stat.st_mode).is_symlink() {
                folders.push(found);
                continue;
            }
            links += 1;
            if stat.st_uid != 0 || links > MAX_LINKS {
                return Err(io::Error::other(
                    "it is behind a link; name where that leads",
                ));
            }
            let target = rustix::fs::readlinkat(&found, "", Vec::new())?;
            let target = target.to_string_lossy();
            if target.starts_with('/') {
                folders.clear();
            }
            ahead.extend(steps(&target));
        }
        folders.pop().map_or_else(|| self.0.try_clone(), Ok)
    }

    pub(crate) fn find(&self, path: &str) -> Option<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        rustix::fs::openat2(&self.0, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()
    }

    /// Whether an absolute path exists. A link at its end is not followed.
    pub fn has(&self, path: &str) -> bool {
        rustix::fs::statat(&self.0, format!("./{path}"), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }
}

/// The last name first, so that the next is popped.
pub(super) fn steps(path: &str) -> Vec<String> {
    path.rsplit('/').map(str::to_owned).collect()
}
