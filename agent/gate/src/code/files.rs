//! The digest of a package's code, and who can change it.
//!
//! The digest covers `package.json`, scripts, native code and files with no ending. For Python it
//! leaves out bytecode caches and files that `RECORD` does not list. It is the SHA-256 of what
//! `sha256sum` prints for those files, sorted by name. A script outside any package has that one
//! file's digest, and a container has its image's id.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::package::{self, Package};

const MAX_BYTES: u64 = 1 << 30;
/// A launcher such as `pipx run` installs the package, and then becomes the server.
const TIME_TO_INSTALL: Duration = Duration::from_secs(60);
const STICKY: u32 = 0o1000;
const FUSE_SUPER_MAGIC: u64 = 0x6573_5546;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hashed {
    /// Of the files' names, inodes, sizes and times, and the hashes that were expected.
    pub fingerprint: String,
    pub digest: String,
    /// The first file that is not as recorded.
    pub mismatch: Option<String>,
}

pub(super) struct CodeFiles<'a> {
    package: &'a Package,
    /// In the order of the digest: by the bytes of their names.
    files: Vec<CodeFile<'a>>,
}

struct CodeFile<'a> {
    name: &'a Path,
    expected: Option<&'a [u8]>,
    metadata: Metadata,
}

impl CodeFile<'_> {
    fn is_launcher(&self) -> bool {
        self.name.starts_with("..")
    }
}

impl<'a> CodeFiles<'a> {
    pub fn of(package: &'a Package) -> Result<Self> {
        let mut files = Vec::new();
        let mut bytes: u64 = 0;
        for (name, expected) in &package.files {
            let metadata = fs::metadata(package.folder.join(name))
                .with_context(|| format!("cannot read its file {}", name.display()))?;
            bytes = bytes.saturating_add(metadata.len());
            ensure!(bytes <= MAX_BYTES, "it has over 1 GiB of code");
            files.push(CodeFile {
                name,
                expected: expected.as_deref(),
                metadata,
            });
        }
        files.sort_by_key(|file| file.name.as_os_str());
        ensure!(
            !files.iter().all(CodeFile::is_launcher),
            "its package has no code of its own"
        );
        Ok(Self { package, files })
    }

    pub fn count(&self) -> u64 {
        self.files.iter().filter(|it| !it.is_launcher()).count() as u64
    }

    /// A time in the future is a wrong clock, and no change.
    pub fn changed_while_running(&self, started: SystemTime) -> bool {
        let running = started + TIME_TO_INSTALL..SystemTime::now();
        let mut times = self.files.iter().flat_map(|file| file.metadata.modified());
        times.any(|time| running.contains(&time))
    }

    /// A lone file's digest is its SHA-256. A package's is that of what `sha256sum` prints for its
    /// files.
    pub fn hash(&self, earlier: Option<&Hashed>) -> Result<Hashed> {
        let fingerprint = self.fingerprint();
        if let Some(earlier) = earlier.filter(|it| it.fingerprint == fingerprint) {
            return Ok(earlier.clone());
        }
        let mut listing = Sha256::new();
        let mut of_lone_file = None;
        let mut mismatch = None;
        for file in &self.files {
            let path = self.package.folder.join(file.name);
            let hash = sha256(&path)?;
            if file.expected.is_some_and(|expected| expected != hash) {
                mismatch.get_or_insert_with(|| super::shown::shown(&file.name.to_string_lossy()));
            }
            if !file.is_launcher() {
                listing.update(hex::encode(hash) + "  ");
                listing.update(file.name.as_os_str().as_bytes());
                listing.update("\n");
            }
            if path == self.package.place {
                of_lone_file = Some(hash);
            }
        }
        let digest = of_lone_file.unwrap_or(listing.finalize().into());
        Ok(Hashed {
            fingerprint,
            digest: format!("sha256:{}", hex::encode(digest)),
            mismatch,
        })
    }

    /// Any write moves a file's change time, which no user can set back.
    fn fingerprint(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for CodeFile {
            name,
            expected,
            metadata: it,
        } in &self.files
        {
            let inode = (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec());
            hasher.update(format!("{name:?} {expected:?} {inode:?}").as_bytes());
        }
        hasher.finalize().to_string()
    }

    pub fn only_root_can_change(&self) -> bool {
        let mut folders = BTreeSet::new();
        for file in &self.files {
            let Ok(path) = fs::canonicalize(self.package.folder.join(file.name)) else {
                return false;
            };
            // Whoever can write the folder can put code beside the file, sticky bit or not.
            if !is_closed(&path) || !path.parent().is_some_and(is_closed) {
                return false;
            }
            folders.extend(path.ancestors().skip(2).map(Path::to_owned));
        }
        // In a sticky folder such as /tmp, only root can replace what root owns.
        folders.iter().all(|it| is_closed(it) || is_sticky(it))
    }
}

/// A user's own FUSE mount can give any owner.
fn is_root_s(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.uid() == 0)
        && rustix::fs::statfs(path).is_ok_and(|it| it.f_type as u64 != FUSE_SUPER_MAGIC)
}

fn is_closed(path: &Path) -> bool {
    is_root_s(path) && rustix::fs::access(path, Access::WRITE_OK).is_err()
}

fn is_sticky(path: &Path) -> bool {
    is_root_s(path) && fs::metadata(path).is_ok_and(|it| it.mode() & STICKY != 0)
}

fn sha256(path: &Path) -> Result<[u8; 32]> {
    let mut file = package::open(path)?.take(MAX_BYTES);
    let mut hasher = Sha256::new();
    let mut buffer = [0; 32 << 10];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize().into()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
