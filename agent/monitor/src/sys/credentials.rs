//! Another user's rights to files, for one thread and for a while.

use std::io;

use mcpfence_link::process::Account;
use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setfsgid, setfsuid};

use super::procfs::Status;

#[derive(PartialEq, Eq)]
pub(crate) struct Credentials {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Credentials {
    pub fn of(pid: u32) -> io::Result<Self> {
        let status = Status::of(pid)?;
        let groups = status.gids.into_iter().skip(1);
        Ok(Self {
            groups: groups.map(Gid::from_raw).collect(),
            ..Self::of_account(status.for_files)
        })
    }

    pub fn of_account(account: Account) -> Self {
        Self {
            uid: Uid::from_raw(account.uid),
            gid: Gid::from_raw(account.gid),
            groups: Vec::new(),
        }
    }

    /// `None` if the kernel does not let us take them on.
    pub fn apply_to<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let _rights = self.assume()?;
        Some(work())
    }

    /// The thread must have its own rights. `None` if the kernel does not let us take these on.
    pub fn assume(&self) -> Option<Assumed> {
        let ours = Self {
            uid: geteuid(),
            gid: getegid(),
            groups: getgroups().ok()?,
        };
        if *self == ours {
            return Some(Assumed(None));
        }
        let assumed = Assumed(Some(ours));
        if self.set() { Some(assumed) } else { None }
    }

    /// For files only, so the user gains no right to signal this thread. The two calls report no
    /// error: the second of each pair tells whether the first worked.
    fn set(&self) -> bool {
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

/// Gives the thread its own rights back when it drops.
pub(crate) struct Assumed(Option<Credentials>);

impl Drop for Assumed {
    fn drop(&mut self) {
        if let Some(ours) = &self.0 {
            ours.set();
        }
    }
}
