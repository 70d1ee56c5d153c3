//! Who runs a process, in the names that policies use.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mcpfence_core::identity::Caller;
use mcpfence_core::text::printable;
use mcpfence_link::process::ProcessFacts;
use nix::unistd::{Gid, Group, Uid, User};
use parking_lot::Mutex;

use crate::monitor::id_of;

/// A directory service can be slow, and a server is held while we ask.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

type Cache<T> = Mutex<BTreeMap<u32, (Instant, T)>>;

/// A process as a client.
pub(crate) fn caller(process: &ProcessFacts) -> Caller {
    Caller {
        groups: process.uid.and_then(|_| known_groups(&process.gids)),
        cgroup: process.cgroup.clone(),
        process: Some(id_of(process.key)),
        command: Some(printable(&process.name).into_owned()),
        ..process.uid.map(user).unwrap_or_default()
    }
}

/// A client of which only the uid is known. If the lookup fails, its name is unknown too: digits
/// in its place would rule out the policy files that name the account.
pub fn user(uid: u32) -> Caller {
    static USERS: Cache<Option<User>> = Mutex::new(BTreeMap::new());
    let account = remembered(&USERS, uid, || User::from_uid(Uid::from_raw(uid)));
    Caller {
        uid: Some(uid),
        home: account
            .iter()
            .flatten()
            .next()
            .map(|user| user.dir.display().to_string()),
        user: account.map(|account| account.map_or_else(|| uid.to_string(), |user| user.name)),
        ..Caller::default()
    }
}

/// The groups that could be looked up.
pub fn group_names(gids: &[u32]) -> Vec<String> {
    let mut names = Vec::new();
    for name in gids.iter().copied().filter_map(group_name) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn known_groups(gids: &[u32]) -> Option<Vec<String>> {
    if gids.iter().any(|&gid| group_name(gid).is_none()) {
        return None;
    }
    Some(group_names(gids))
}

fn group_name(gid: u32) -> Option<String> {
    static GROUPS: Cache<String> = Mutex::new(BTreeMap::new());
    remembered(&GROUPS, gid, || {
        let group = Group::from_gid(Gid::from_raw(gid))?;
        Ok(group.map_or_else(|| gid.to_string(), |group| group.name))
    })
}

/// A failure is not remembered.
fn remembered<T: Clone>(
    cache: &Cache<T>,
    id: u32,
    look_up: impl FnOnce() -> nix::Result<T>,
) -> Option<T> {
    if let Some((_, found)) = cache
        .lock()
        .get(&id)
        .filter(|(since, _)| since.elapsed() < REMEMBERED_FOR)
    {
        return Some(found.clone());
    }
    let found = look_up().ok()?;
    let mut cache = cache.lock();
    cache.retain(|_, (since, _)| since.elapsed() < REMEMBERED_FOR);
    cache.insert(id, (Instant::now(), found.clone()));
    Some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_is_unknown_and_is_tried_again() {
        let cache = Cache::default();
        assert_eq!(remembered(&cache, 7, || Err(nix::Error::EIO)), None);
        assert_eq!(remembered(&cache, 7, || Ok("ci")), Some("ci"));
    }
}
