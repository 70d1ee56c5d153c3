//! A command's own policy, added to the host's for the cgroup that the command runs in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use mcpfence_core::policy;
use mcpfence_core::record::{Event, Recorder};
use mcpfence_link::message::Ask;
use serde::{Deserialize, Serialize};

use super::files::{OnDisk, SavedFiles};
use super::in_force::{self, CgroupPolicy, CurrentPolicy};
use crate::engine::store::state_log::{State, StateLog};

/// Keeps an overlay's counters apart from those of a host file with the same name.
const REALM: &str = "run/";

/// Keeps an overlay in force until it is dropped.
pub struct Overlay {
    current: Arc<CurrentPolicy>,
    added: Arc<CgroupPolicy>,
}

/// Each overlay's files, by cgroup, for as long as that exists. Without them, the next daemon
/// would judge the command's first calls before the command had asked again.
#[derive(Clone, Default)]
pub(crate) struct SavedOverlays(BTreeMap<String, SavedFiles>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum OverlayEntry {
    Put { cgroup: String, files: SavedFiles },
    Gone(String),
}

impl State for SavedOverlays {
    const FILE: &str = "overlays.log";
    const IF_DAMAGED: &str =
        "a running command's own policy may not apply until the command has reconnected";
    type Entry = OverlayEntry;

    fn apply(&mut self, entry: OverlayEntry) {
        match entry {
            OverlayEntry::Put { cgroup, files } => self.0.insert(cgroup, files),
            OverlayEntry::Gone(cgroup) => self.0.remove(&cgroup),
        };
    }

    fn snapshot(&self) -> impl Iterator<Item = OverlayEntry> {
        self.0
            .clone()
            .into_iter()
            .map(|(cgroup, files)| OverlayEntry::Put { cgroup, files })
    }
}

impl Drop for Overlay {
    fn drop(&mut self) {
        self.current.remove(|other| Arc::ptr_eq(other, &self.added));
    }
}

impl StateLog<SavedOverlays> {
    pub(crate) fn add(
        &self,
        current: &Arc<CurrentPolicy>,
        recorder: &dyn Recorder,
        cgroup: &str,
        path: &Path,
    ) -> anyhow::Result<Overlay> {
        let files: Option<_> = current.monitor.try_ask(&Ask::Overlay(path.to_owned()))?;
        let on_disk =
            OnDisk::of_command(files.context("the monitor did not see root ask for this policy")?);
        let (policy, _) = current
            .load(&on_disk, REALM)
            .map_err(|error| anyhow!(error))?;
        let record = in_force::record_of(&policy, Some(&format!("run in {cgroup}")));
        // The recorder counts and reports its own losses.
        let _ = recorder.record(Event::Policy(record));
        let added = Arc::new(CgroupPolicy {
            cgroup: cgroup.into(),
            policy,
            monitor: current.monitor.clone(),
        });
        let mut saved = self.lock();
        saved.commit([OverlayEntry::Put {
            cgroup: cgroup.into(),
            files: SavedFiles::of(&on_disk.sources),
        }]);
        current.add(Arc::clone(&added));
        Ok(Overlay {
            current: Arc::clone(current),
            added,
        })
    }

    /// Puts the last daemon's overlays back in force.
    pub(crate) fn restore(&self, current: &CurrentPolicy) {
        self.sweep(current);
        for (cgroup, files) in &self.lock().0 {
            if let Some(policy) = policy::load_in(REALM, &files.sources()).policy {
                current.add(Arc::new(CgroupPolicy {
                    cgroup: cgroup.clone(),
                    policy,
                    monitor: current.monitor.clone(),
                }));
            }
        }
    }

    /// Removes the overlays of cgroups that no longer exist.
    pub(crate) fn sweep(&self, current: &CurrentPolicy) {
        let mut saved = self.lock();
        if saved.0.is_empty() {
            return;
        }
        let Some::<PathBuf>(mount) = current.monitor.ask(&Ask::CgroupMount) else {
            return;
        };
        for cgroup in Vec::from_iter(saved.0.keys().cloned()) {
            if let Ok(false) = mount.join(cgroup.trim_start_matches('/')).try_exists() {
                current.remove(|added| added.cgroup == cgroup);
                saved.commit([OverlayEntry::Gone(cgroup)]);
            }
        }
    }
}
