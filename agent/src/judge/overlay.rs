//! A command's own policy, added to the host's for the cgroup that the command runs in.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::anyhow;
use mcpfence_core::identity::{Caller, ProcessId};
use mcpfence_core::policy::{self, Policy};
use mcpfence_core::record::Event;
use serde::{Deserialize, Serialize};

use super::files::{OnDisk, SavedFiles};
use super::journal::State;
use super::{Engine, Shared, in_force};
use crate::sys::{cgroup, procfs};

/// Keeps an overlay's counters apart from those of a host file with the same name.
const REALM: &str = "run/";

/// Keeps an overlay in force until it is dropped.
pub struct Overlay {
    shared: Arc<Shared>,
    added: Arc<Added>,
}

pub(super) struct Added {
    pub cgroup: String,
    pub policy: Policy,
}

impl Added {
    /// The command may be the client or the server.
    pub fn covers(&self, caller: &Caller, server: Option<ProcessId>) -> bool {
        let is_inside = |cgroup: &String| Path::new(cgroup).starts_with(&self.cgroup);
        let of_server = || procfs::cgroup(server?.pid).ok();
        caller.cgroup.as_ref().is_some_and(is_inside) || of_server().as_ref().is_some_and(is_inside)
    }
}

/// Each overlay's files, by cgroup, for as long as that exists. Without them, the next daemon
/// would judge the command's first calls before the command had asked again.
#[derive(Default)]
pub(super) struct SavedOverlays(BTreeMap<String, SavedFiles>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    Put { cgroup: String, files: SavedFiles },
    Gone(String),
}

impl State for SavedOverlays {
    const FILE: &str = "overlays.log";
    const IF_DAMAGED: &str =
        "a running command's own policy may not apply until the command has reconnected";
    type Entry = Entry;

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Put { cgroup, files } => self.0.insert(cgroup, files),
            Entry::Gone(cgroup) => self.0.remove(&cgroup),
        };
    }

    fn snapshot(&self) -> impl Iterator<Item = Entry> {
        self.0
            .clone()
            .into_iter()
            .map(|(cgroup, files)| Entry::Put { cgroup, files })
    }
}

impl Engine {
    /// Adds a policy for a cgroup and those below it, in place of any earlier one there.
    /// It can loosen nothing.
    pub fn overlay(&self, cgroup: &str, policy: &Path) -> anyhow::Result<Overlay> {
        let shared = Arc::clone(&self.0);
        let on_disk = OnDisk::read_for_command(policy);
        let (policy, _) = shared
            .policy
            .load(&on_disk, REALM)
            .map_err(|error| anyhow!(error))?;
        shared.record(Event::Policy(in_force::record_of(
            &policy,
            Some(&format!("run in {cgroup}")),
        )));
        let added = Arc::new(Added {
            cgroup: cgroup.into(),
            policy,
        });
        let mut saved = shared.overlays.lock();
        saved.commit([Entry::Put {
            cgroup: cgroup.into(),
            files: SavedFiles::of(&on_disk.sources),
        }]);
        shared.policy.add(Arc::clone(&added));
        drop(saved);
        Ok(Overlay { shared, added })
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        self.shared
            .policy
            .remove(|other| Arc::ptr_eq(other, &self.added));
    }
}

impl Shared {
    pub fn restore_overlays(&self) {
        self.sweep_overlays();
        for (cgroup, files) in &self.overlays.lock().0 {
            if let Some(policy) = policy::load_in(REALM, &files.sources()).policy {
                self.policy.add(Arc::new(Added {
                    cgroup: cgroup.clone(),
                    policy,
                }));
            }
        }
    }

    pub fn sweep_overlays(&self) {
        let mut saved = self.overlays.lock();
        let Some(Ok(mount)) = (!saved.0.is_empty()).then(cgroup::mount) else {
            return;
        };
        let is_gone = |cgroup: &&String| {
            matches!(
                mount.join(cgroup.trim_start_matches('/')).try_exists(),
                Ok(false)
            )
        };
        let gone: Vec<_> = saved.0.keys().filter(is_gone).cloned().collect();
        for cgroup in gone {
            self.policy.remove(|added| added.cgroup == cgroup);
            saved.commit([Entry::Gone(cgroup)]);
        }
    }
}
