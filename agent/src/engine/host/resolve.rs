//! Paths as a server sees them: in its mount namespace, and with its rights.
//!
//! Any of this can hang on a dead mount, so the daemon runs it on [`super::workers`].

use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use mcpfence_core::identity::ProcessId;
use mcpfence_core::policy::composed;
use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setfsgid, setfsuid};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, PROC_SUPER_MAGIC};
use rustix::io::Errno;

use super::process;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;
/// How much of a folder is searched for another spelling of a name.
const MAX_ENTRIES: usize = 100_000;

/// Where an absolute path leads for this process.
pub fn resolve_here(path: &str) -> Option<String> {
    Root::of("self")?.resolve(path)
}

pub(super) fn resolve(server: ProcessId, path: &str) -> Option<String> {
    as_server(server, |root| root.resolve(path))
}

/// With root's rights, a verdict would tell a user what lies behind doors that are closed to them.
pub(super) fn as_server<T>(server: ProcessId, look: impl FnOnce(&Root) -> Option<T>) -> Option<T> {
    let root = Root::of(&server.pid.to_string())?;
    let theirs = Credentials::of(server.pid)?;
    if process::has_ended(server) {
        return None;
    }
    let ours = Credentials {
        uid: geteuid(),
        gid: getegid(),
        groups: getgroups().ok()?,
    };
    if theirs == ours {
        return look(&root);
    }
    let seen = theirs.assume().then(|| look(&root));
    ours.assume();
    seen.flatten()
}

#[derive(PartialEq, Eq)]
struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Credentials {
    fn of(pid: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let ids = |key: &str| -> Option<Vec<u32>> {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().map(|id| id.parse().ok()).collect()
        };
        // The fourth id is the one for file access.
        Some(Self {
            uid: Uid::from_raw(*ids("Uid:")?.get(3)?),
            gid: Gid::from_raw(*ids("Gid:")?.get(3)?),
            groups: ids("Groups:")?.into_iter().map(Gid::from_raw).collect(),
        })
    }

    /// For this thread, and for files only, so the user gains no right to signal it. The two
    /// calls report no error: the second of each pair tells whether the first worked.
    fn assume(&self) -> bool {
        let groups = self
            .groups
            .iter()
            .map(|gid| rustix::fs::Gid::from_raw(gid.as_raw()));
        let has_groups = rustix::thread::set_thread_groups(&groups.collect::<Vec<_>>()).is_ok();
        setfsgid(self.gid);
        setfsuid(self.uid);
        has_groups && setfsgid(self.gid) == self.gid && setfsuid(self.uid) == self.uid
    }
}

/// A process's root directory.
pub(super) struct Root(OwnedFd);

impl Root {
    pub(crate) fn of(process: &str) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        rustix::fs::open(format!("/proc/{process}/root"), flags, Mode::empty())
            .ok()
            .map(Self)
    }

    /// Also for a file that is yet to be made, and for a link to one. A missing name is taken
    /// for its Unicode equivalent, as the reference filesystem server takes it.
    pub(crate) fn resolve(&self, path: &str) -> Option<String> {
        let steps = |path: &str| path.rsplit('/').map(str::to_owned).collect::<Vec<_>>();
        let mut ahead = steps(path);
        let mut real = PathBuf::from(".");
        let mut links = 0;
        let mut is_respelt_after_link = false;
        while let Some(step) = ahead.pop() {
            match step.as_str() {
                "" | "." => continue,
                ".." => {
                    let _ = real != Path::new(".") && real.pop();
                    continue;
                }
                _ => real.push(step),
            }
            match rustix::fs::readlinkat(&self.0, &real, Vec::new()) {
                Ok(target) => {
                    let target = target.to_str().ok()?;
                    links += 1;
                    real.pop();
                    // /proc/self would be us, and the other links there are not paths at all.
                    if links > MAX_LINKS || self.is_in_proc(&real)? {
                        return None;
                    }
                    // Servers that take no equivalent end up in a third place, which goes unjudged.
                    if is_respelt_after_link {
                        return None;
                    }
                    if target.starts_with('/') {
                        real = PathBuf::from(".");
                    }
                    ahead.extend(steps(target));
                }
                // In another PID namespace's /proc, `self` is missing for us and not for the server.
                Err(Errno::NOENT) if self.is_in_proc(real.parent()?) == Some(true) => return None,
                Err(Errno::NOENT) => match self.equivalents(&real)?.as_slice() {
                    [] => {}
                    // The name may have been made just now, and then is no other spelling.
                    [other] if Some(other.as_os_str()) == real.file_name() => return None,
                    [other] => {
                        real.pop();
                        ahead.push(other.to_str()?.into());
                        is_respelt_after_link = links > 0;
                    }
                    _ => return None,
                },
                Err(Errno::INVAL | Errno::NOTDIR) => {}
                Err(_) => return None,
            }
        }
        Some(format!("/{}", real.strip_prefix(".").ok()?.to_str()?))
    }

    fn is_in_proc(&self, directory: &Path) -> Option<bool> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let directory = rustix::fs::openat(&self.0, directory, flags, Mode::empty()).ok()?;
        Some(rustix::fs::fstatfs(directory).ok()?.f_type == PROC_SUPER_MAGIC)
    }

    /// The entries of a folder that are other Unicode spellings of a name that it lacks.
    fn equivalents(&self, missing: &Path) -> Option<Vec<OsString>> {
        let name = missing.file_name()?.to_str()?;
        // These three are the only ASCII characters that others are equivalent to.
        if name.is_ascii() && !name.contains(['K', ';', '`']) {
            return Some(Vec::new());
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = match rustix::fs::openat(&self.0, missing.parent()?, flags, Mode::empty()) {
            Ok(folder) => folder,
            // The server could not list it either.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Some(Vec::new()),
            Err(_) => return None,
        };
        let wanted = composed(name);
        let mut found = Vec::new();
        for (count, entry) in Dir::new(folder).ok()?.enumerate() {
            if count >= MAX_ENTRIES {
                return None;
            }
            if let Ok(other) = entry.ok()?.file_name().to_str()
                && composed(other) == wanted
            {
                found.push(other.into());
            }
        }
        Some(found)
    }

    /// Whether an absolute path exists. A link at its end is not followed.
    pub(crate) fn has(&self, path: &Path) -> bool {
        let mut relative = OsString::from(".");
        relative.push(path);
        rustix::fs::statat(&self.0, relative, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }
}
