//! Where a path leads for a process, also if the file is yet to be made.

use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use icu_normalizer::ComposingNormalizerBorrowed;
use mcpfence_link::paths::{FolderStamp, Resolutions};
use rustix::fs::{Dir, Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags};
use rustix::io::Errno;

use super::paths::{MAX_ENTRIES, MAX_LINKS, Root, steps};

/// The file systems that are known to stamp a folder with the time of each change in it:
/// ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const STAMPING: [u32; 7] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0x0102_1994,
    0x794c_7630,
];
/// Their clocks can be as coarse as a second, so a change just after another may get the same stamp.
const SETTLING: Duration = Duration::from_secs(2);

impl Root {
    /// Also for a file that is yet to be made, and for a link to one.
    pub fn resolve(&self, path: &str) -> Option<String> {
        if self.exists_as_written(path) {
            return Some(path.to_owned());
        }
        Walk::new(self, None).resolve(path)
    }

    pub(crate) fn resolve_all(&self, paths: &[String]) -> Resolutions {
        let mut walk = Walk::new(self, Some(HashMap::new()));
        let real = paths.iter().map(|path| walk.resolve(path)).collect();
        let folders = walk.stamps.and_then(|stamps| {
            let named = stamps
                .into_iter()
                .map(|(folder, stamp)| Some((folder.to_str()?.to_owned(), stamp)));
            named.collect()
        });
        Resolutions { real, folders }
    }

    pub(crate) fn stamp(&self, folder: &Path) -> Result<FolderStamp, Errno> {
        // The gate names it, and must not get out of the root by `..` or by a link.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let open = |path: &Path| rustix::fs::openat2(self, path, flags, Mode::empty(), how);
        let inside = open(&folder.join("."));
        let is_searchable = inside.is_ok();
        let stat = rustix::fs::fstat(inside.or_else(|_| open(folder))?)?;
        Ok(FolderStamp {
            device: stat.st_dev,
            inode: stat.st_ino,
            changed_seconds: stat.st_ctime,
            changed_nanos: stat.st_ctime_nsec as u32,
            is_searchable,
        })
    }

    /// Most paths are tidy and meet no link, which one system call can tell.
    fn exists_as_written(&self, path: &str) -> bool {
        let is_tidy = path.strip_prefix('/').is_some_and(|names| {
            names
                .split('/')
                .all(|name| !matches!(name, "" | "." | ".."))
        });
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        is_tidy && rustix::fs::openat2(self, path, flags, Mode::empty(), how).is_ok()
    }
}

fn is_settled(stamp: &FolderStamp) -> bool {
    let changed = Duration::new(stamp.changed_seconds.try_into().unwrap_or(0), 0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(changed) > SETTLING
}

/// Follows paths name by name, and looks at no name twice.
struct Walk<'a> {
    root: &'a Root,
    links: HashMap<PathBuf, Result<CString, Errno>>,
    file_systems: HashMap<PathBuf, Option<u32>>,
    /// Of each folder that was looked in. `None` if they are not wanted, or one cannot be trusted.
    stamps: Option<HashMap<PathBuf, FolderStamp>>,
}

impl<'a> Walk<'a> {
    fn new(root: &'a Root, stamps: Option<HashMap<PathBuf, FolderStamp>>) -> Self {
        Self {
            root,
            links: HashMap::new(),
            file_systems: HashMap::new(),
            stamps,
        }
    }

    /// A missing name is taken for its Unicode equivalent, as the reference filesystem server takes it.
    fn resolve(&mut self, path: &str) -> Option<String> {
        let mut ahead = steps(path);
        let mut real = PathBuf::from(".");
        let mut links = 0;
        let mut is_respelt_after_link = false;
        while let Some(step) = ahead.pop() {
            match step.as_str() {
                "" | "." => continue,
                ".." => {
                    if real != Path::new(".") {
                        real.pop();
                    }
                    continue;
                }
                _ => real.push(step),
            }
            match self.read_link(&real) {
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
                Err(Errno::ACCESS) => return None,
                // No stamp shows when such a fault has passed.
                Err(_) => {
                    self.stamps = None;
                    return None;
                }
            }
        }
        Some(format!("/{}", real.strip_prefix(".").ok()?.to_str()?))
    }

    fn read_link(&mut self, path: &Path) -> Result<CString, Errno> {
        if let Some(known) = self.links.get(path) {
            return known.clone();
        }
        // First, so that no change can fall between the look and the stamp.
        if let Some(folder) = path.parent() {
            self.stamp(folder);
        }
        let target = rustix::fs::readlinkat(self.root, path, Vec::new());
        self.links.insert(path.to_owned(), target.clone());
        target
    }

    fn stamp(&mut self, folder: &Path) {
        if self
            .stamps
            .as_ref()
            .is_none_or(|it| it.contains_key(folder))
        {
            return;
        }
        let stamp = match self.root.stamp(folder) {
            // The stamp of the folder above vouches for that.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return,
            stamp => stamp.ok().filter(is_settled),
        };
        let is_stamped = self
            .file_system(folder)
            .is_some_and(|it| STAMPING.contains(&it));
        match (stamp, &mut self.stamps) {
            (Some(stamp), Some(stamps)) if is_stamped => {
                _ = stamps.insert(folder.to_owned(), stamp)
            }
            _ => self.stamps = None,
        }
    }

    fn is_in_proc(&mut self, folder: &Path) -> Option<bool> {
        Some(self.file_system(folder)? == PROC_SUPER_MAGIC as u32)
    }

    fn file_system(&mut self, folder: &Path) -> Option<u32> {
        *self
            .file_systems
            .entry(folder.to_owned())
            .or_insert_with(|| {
                let flags = OFlags::PATH | OFlags::CLOEXEC;
                let folder = rustix::fs::openat(self.root, folder, flags, Mode::empty()).ok()?;
                Some(rustix::fs::fstatfs(folder).ok()?.f_type as u32)
            })
    }

    /// The entries of a folder that are other Unicode spellings of a name that it lacks.
    fn equivalents(&self, missing: &Path) -> Option<Vec<OsString>> {
        let name = missing.file_name()?.to_str()?;
        // These three are the only ASCII characters that others are equivalent to.
        if name.is_ascii() && !name.contains(['K', ';', '`']) {
            return Some(Vec::new());
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = match rustix::fs::openat(self.root, missing.parent()?, flags, Mode::empty()) {
            Ok(folder) => folder,
            // The server could not list it either.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => return Some(Vec::new()),
            Err(_) => return None,
        };
        let nfc = ComposingNormalizerBorrowed::new_nfc();
        let wanted = nfc.normalize(name);
        let mut found = Vec::new();
        for (count, entry) in Dir::new(folder).ok()?.enumerate() {
            if count >= MAX_ENTRIES {
                return None;
            }
            if let Ok(other) = entry.ok()?.file_name().to_str()
                && nfc.normalize(other) == wanted
            {
                found.push(other.into());
            }
        }
        Some(found)
    }
}
