//! The state directory, which is the gate's while a gate runs and root's otherwise.
//!
//! The gate can put anything in it. So root follows no link there, and trusts only the entries that
//! root owns. A gate's file is never given to root, or it could later pass for one of those.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use mcpfence_link::process::Account;
use nix::unistd::{Gid, Group, Uid, User};
use rustix::fs::AtFlags;

use crate::sys::credentials::Credentials;
use crate::sys::procfs;

/// The account that an installation makes.
pub const GATE_USER: &str = "mcpfence-gate";
/// Without it, the first of these that has no account. Neither Debian nor systemd gives them out.
const SPARE_IDS: RangeInclusive<u32> = 65520..=65533;
/// The gate's entries start with one of these. The user may keep other files beside them.
const GATE_ENTRIES: [&str; 4] = ["audit", "kept-", "http.", ENGINE_DIR];
const ENGINE_DIR: &str = "judge";
const TURN_PATIENCE: Duration = Duration::from_secs(10);

pub struct StateDir {
    handle: File,
    /// A path that no other user can redirect, if it has one.
    pub(crate) safe_path: Option<PathBuf>,
    pub(crate) account: Account,
}

impl StateDir {
    /// Makes it if need be.
    pub fn open(dir: &Path) -> Result<Self> {
        let account = gate_account()?;
        let (handle, safe_path) = open_private(dir, |uid| {
            uid == account.uid || SPARE_IDS.contains(&uid) && !is_in_use(uid)
        })?;
        Ok(Self {
            handle,
            safe_path,
            account,
        })
    }

    /// Leads to it for as long as this is open.
    pub(crate) fn path(&self) -> PathBuf {
        procfs::path_through(&self.handle)
    }

    /// The path of an entry that must be root's. Anything else of that name is moved aside.
    pub fn root_entry(&self, name: &str, is_dir: bool) -> io::Result<PathBuf> {
        let path = self.path().join(name);
        if fs::symlink_metadata(&path).is_ok_and(|found| !is_root_s(&found, is_dir)) {
            let time = SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default();
            let aside = format!("{name}.foreign-{}", time.as_nanos());
            tracing::warn!("{name} in the state directory was not root's, and is now {aside}");
            fs::rename(&path, self.path().join(aside))?;
        }
        Ok(path)
    }

    /// Gives the directory and the gate's files in it to the gate. Their groups stay.
    pub(crate) fn lend(&self) -> Result<()> {
        let uid = self.account.uid;
        for entry in fs::read_dir(self.path())? {
            let name = entry?.file_name();
            let text = name.to_string_lossy();
            if !GATE_ENTRIES.iter().any(|start| text.starts_with(start)) {
                continue;
            }
            let Some(dir) = give_entry(&self.handle, &name, uid, text == ENGINE_DIR)? else {
                continue;
            };
            for inner in fs::read_dir(procfs::path_through(&dir))? {
                give_entry(&dir, &inner?.file_name(), uid, false)?;
            }
        }
        give(self.handle.as_fd(), uid).context("cannot give the state directory to the gate")
    }

    pub(crate) fn take_back(&self) {
        take_back(&self.handle);
    }

    /// `mcpfence off` writes its record just as systemd runs `daemon --sweep`, which would take the
    /// directory back from under it. The turn lasts until the file is closed. A gate could take it
    /// too, so the wait has an end.
    pub(crate) fn wait_for_turn(&self) -> io::Result<File> {
        let turn = File::open(self.path())?;
        lock_within(&turn, TURN_PATIENCE);
        Ok(turn)
    }

    /// Runs `work` on the directory with the gate's rights to files, while no gate runs.
    pub fn as_gate<T>(&self, work: impl FnOnce(&Path) -> T) -> Result<T> {
        let _turn = self.wait_for_turn()?;
        self.lend()?;
        let result = Credentials::of_account(self.account).apply_to(|| work(&self.path()));
        self.take_back();
        result.context("cannot take on the gate's rights")
    }
}

impl AsFd for StateDir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

/// Version 0.1.0 opens only a state directory that nobody but root can write to.
pub(crate) fn take_back(dir: &File) {
    let taken = dir.metadata().and_then(|found| {
        if found.uid() != 0 {
            give(dir.as_fd(), 0)?;
        }
        if found.mode() & 0o022 != 0 {
            dir.set_permissions(Permissions::from_mode(found.mode() & !0o022))?;
        }
        Ok(())
    });
    if let Err(error) = taken {
        tracing::warn!("cannot give the state directory back to root: {error}");
    }
}

pub(crate) fn is_root_s(found: &Metadata, is_dir: bool) -> bool {
    let is_of_kind = if is_dir {
        found.is_dir()
    } else {
        is_plain_file(found)
    };
    is_of_kind && found.uid() == 0
}

/// Opens or makes a directory that only root can write to, or else whose owner `is_gate`. Also
/// returns a path to it that no other user can redirect, if it has one.
pub(crate) fn open_private(
    dir: &Path,
    is_gate: impl Fn(u32) -> bool,
) -> Result<(File, Option<PathBuf>)> {
    let shown = dir.display();
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot create {shown}"))?;
    let real = fs::canonicalize(dir)?;
    let handle = File::open(&real)?;
    let found = handle.metadata()?;
    ensure!(
        found.uid() == 0 && found.mode() & 0o022 == 0 || is_gate(found.uid()),
        "users other than root can write to {shown}: name a directory that does not exist yet"
    );
    if real.ancestors().skip(1).all(keeps_its_entries) {
        Ok((handle, Some(real)))
    } else {
        Ok((handle, None))
    }
}

/// In a sticky directory, only an entry's owner can replace it.
fn keeps_its_entries(dir: &Path) -> bool {
    fs::symlink_metadata(dir)
        .is_ok_and(|it| it.uid() == 0 && (it.mode() & 0o022 == 0 || it.mode() & 0o1000 != 0))
}

/// A file with a second name could be any file of root's.
fn is_plain_file(found: &Metadata) -> bool {
    found.is_file() && found.nlink() == 1
}

/// Returns the entry if it is a directory.
fn give_entry(parent: &File, name: &OsStr, uid: u32, may_be_dir: bool) -> Result<Option<File>> {
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_PATH | libc::O_NOFOLLOW);
    let entry = options.open(procfs::path_through(parent).join(name))?;
    let found = entry.metadata()?;
    let is_dir = may_be_dir && found.is_dir();
    if found.uid() != uid {
        if is_dir || is_plain_file(&found) {
            give(entry.as_fd(), uid)
                .with_context(|| format!("cannot give {name:?} to the gate"))?;
        } else if !found.is_dir() {
            tracing::warn!("{name:?} in the state directory is a link or a special file");
        }
    }
    Ok(Some(entry).filter(|_| is_dir))
}

fn give(file: BorrowedFd<'_>, uid: u32) -> io::Result<()> {
    let owner = Some(rustix::fs::Uid::from_raw(uid));
    Ok(rustix::fs::chownat(
        file,
        "",
        owner,
        None,
        AtFlags::EMPTY_PATH,
    )?)
}

fn gate_account() -> Result<Account> {
    if let Ok(Some(user)) = User::from_name(GATE_USER) {
        let account = Account {
            uid: user.uid.as_raw(),
            gid: user.gid.as_raw(),
        };
        ensure!(
            account.uid != 0 && account.gid != 0,
            "the account {GATE_USER} must not be root's"
        );
        return Ok(account);
    }
    let id = SPARE_IDS.into_iter().find(|&id| !is_in_use(id));
    let id = id.with_context(|| format!("no uid is free for the gate: make a user {GATE_USER}"))?;
    Ok(Account { uid: id, gid: id })
}

fn is_in_use(id: u32) -> bool {
    matches!(User::from_uid(Uid::from_raw(id)), Ok(Some(_)))
        || matches!(Group::from_gid(Gid::from_raw(id)), Ok(Some(_)))
}

pub(crate) fn lock_within(file: &File, patience: Duration) -> bool {
    let deadline = Instant::now() + patience;
    while file.try_lock().is_err() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}
