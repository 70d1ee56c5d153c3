//! A `match` or an `unless`, and whether a session fits it.

use std::slice;

use super::condition::{Quantifier, Truth};
use super::glob::Globs;
use crate::code::{Version, VersionRange};
use crate::identity::{Caller, ServerName};
use crate::naming;

#[derive(Debug, Default)]
pub(super) struct Who {
    pub server: Option<Globs>,
    /// Those of `server` that name a server, as opposed to a kind or a folder such as `npm:*`.
    pub named_servers: Option<Globs>,
    pub version: Option<VersionRange>,
    pub client: Option<Globs>,
    pub user: Option<Globs>,
    pub group: Option<Globs>,
    pub cgroup: Option<Globs>,
}

impl Who {
    /// `server` holds the names of one server, and is empty if that is unknown.
    pub fn fits(&self, server: &[ServerName], version: Option<&Version>, caller: &Caller) -> Truth {
        let user = caller.user.as_ref().map(slice::from_ref);
        let mut by_user = fits(&self.user, user);
        if let Some(uid) = caller.uid {
            by_user = by_user.max(fits(&self.user, Some(&[uid.to_string()])));
        }
        let client = spelt_out(caller.program.as_slice());
        let by_version = match (&self.version, version) {
            (None, _) => Truth::True,
            (Some(_), None) => Truth::Unknown,
            (Some(range), Some(version)) => range.contains(version).into(),
        };
        Quantifier::All.over([
            by_version,
            fits(&self.server, spelt_out(server).as_deref()),
            fits(&self.client, client.as_deref()),
            by_user,
            fits(&self.group, caller.groups.as_deref()),
            fits(&self.cgroup, caller.cgroup.as_ref().map(slice::from_ref)),
        ])
    }
}

/// With no globs the key was left out, and anything fits. With no names the answer is unknown.
pub(super) fn fits(globs: &Option<Globs>, names: Option<&[String]>) -> Truth {
    match (globs, names) {
        (None, _) => Truth::True,
        (Some(_), None) => Truth::Unknown,
        (Some(globs), Some(names)) => names.iter().any(|name| globs.fits(name)).into(),
    }
}

/// Every spelling of these names. `None` if there is no name.
pub(super) fn spelt_out(names: &[ServerName]) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for name in names {
        all.push(name.to_string());
        all.extend(naming::spellings(name.as_str()));
    }
    if all.is_empty() { None } else { Some(all) }
}
