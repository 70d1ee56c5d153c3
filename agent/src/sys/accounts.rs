//! Who runs a process, in the names that policies use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mcpfence_core::identity::Caller;
use mcpfence_core::text::printable;
use nix::unistd::{Gid, Group, Uid, User};
use parking_lot::Mutex;

use super::procfs::{self, Stat, Status};

/// A directory service can be slow, and a server is held while we ask.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

type Cache<T> = Mutex<BTreeMap<u32, (Instant, T)>>;

/// A process as a client. What can no longer be read is left unknown.
pub fn caller(process: &Stat) -> Caller {
    let pid = process.id.pid;
    let status = Status::of(pid).ok();
    let user = status.as_ref().map(|status| user(status.uid));
    Caller {
        groups: status.map(|status| group_names(&status.gids)),
        cgroup: procfs::cgroup(pid).ok(),
        process: Some(process.id),
        command: Some(printable(&process.name).into_owned()),
        ..user.unwrap_or_default()
    }
}

/// A client of which only the uid is known.
pub fn user(uid: u32) -> Caller {
    static USERS: Cache<Option<User>> = Mutex::new(BTreeMap::new());
    let account = remembered(&USERS, uid, || User::from_uid(Uid::from_raw(uid)).ok()?);
    Caller {
        uid: Some(uid),
        home: account.as_ref().map(|user| user.dir.display().to_string()),
        user: Some(account.map_or_else(|| uid.to_string(), |user| user.name)),
        ..Caller::default()
    }
}

pub fn group_names(gids: &[u32]) -> Vec<String> {
    static GROUPS: Cache<Option<String>> = Mutex::new(BTreeMap::new());
    let mut names = Vec::new();
    for &gid in gids {
        let look_up = || Some(Group::from_gid(Gid::from_raw(gid)).ok()??.name);
        let name = remembered(&GROUPS, gid, look_up).unwrap_or_else(|| gid.to_string());
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn remembered<T: Clone>(cache: &Cache<T>, id: u32, look_up: impl FnOnce() -> T) -> T {
    let is_fresh = |since: &Instant| since.elapsed() < REMEMBERED_FOR;
    if let Some((_, found)) = cache.lock().get(&id).filter(|(since, _)| is_fresh(since)) {
        return found.clone();
    }
    let found = look_up();
    let mut cache = cache.lock();
    cache.retain(|_, (since, _)| is_fresh(since));
    cache.insert(id, (Instant::now(), found.clone()));
    found
}
