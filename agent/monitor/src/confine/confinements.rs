//! The one account of what is in force. It changes only once the kernel has done as it says.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mcpfence_link::confine::{InForce, NetworkRule};
use mcpfence_link::process::ProcessKey;
use parking_lot::Mutex;

use super::layers::OpenLayers;
use super::saved::{self, SavedConfinement};
use super::walk::Walk;
use crate::host::relations;
use crate::probe::Trees;
use crate::sys::cgroup::Scope;
use crate::sys::procfs::Stat;

/// Of those that a server has when it is first followed. The kernel programs add the later ones.
const MAX_DESCENDANTS: usize = 4096;
/// For the gate to use the layers that it had opened.
const OPEN_FOR: Duration = Duration::from_secs(30);

pub(crate) struct Confinements {
    trees: Trees,
    scope: Scope,
    runtime_dir: PathBuf,
    in_force: Mutex<HashMap<ProcessKey, InForce>>,
    opened: Mutex<HashMap<ProcessKey, (Instant, OpenLayers)>>,
    /// A retry goes on from these, so that no process spends two layers on one file.
    unfinished: Mutex<HashMap<ProcessKey, Walk>>,
}

impl Confinements {
    /// Limits again the networks that the last daemon had limited.
    pub fn restore(trees: Trees, scope: Scope, runtime_dir: PathBuf) -> Self {
        let mut saved = saved::read_all(&runtime_dir);
        let restored = Self {
            trees,
            scope,
            runtime_dir,
            in_force: Mutex::default(),
            opened: Mutex::default(),
            unfinished: Mutex::default(),
        };
        // The outer of two nested servers is the older.
        saved.sort_by_key(|it| it.server.start);
        saved.retain(|it| restored.scope.contains(it.server.pid));
        for SavedConfinement {
            server,
            mut in_force,
            mut members,
            ..
        } in saved
        {
            let network = in_force.network.take();
            restored.in_force.lock().insert(server, in_force);
            members.retain(|it| Stat::again(*it).is_ok() && restored.scope.contains(it.pid));
            members.push(server);
            let followed = restored.follow_from(members, server, false);
            if let Err(error) = followed.and_then(|()| restored.limit_network(server, network)) {
                tracing::warn!(
                    "cannot limit the network of process {}: {error:#}",
                    server.pid
                );
            }
        }
        restored
    }

    pub fn follow(&self, server: ProcessKey, is_watched: bool) -> Result<InForce> {
        ensure!(self.scope.contains(server.pid), "it is outside the scope");
        // After a restart, its orphans are in the table, and not watched.
        let is_restored = self.in_force.lock().contains_key(&server);
        let mut known = if is_restored {
            self.members(server)
        } else {
            Vec::new()
        };
        known.push(server);
        self.follow_from(known, server, is_watched)?;
        let in_force = self.in_force.lock().get(&server).cloned();
        Ok(in_force.unwrap_or_default())
    }

    /// A process comes before its children, so that none is born unseen in between.
    fn follow_from(
        &self,
        mut ahead: Vec<ProcessKey>,
        server: ProcessKey,
        is_watched: bool,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        while let Some(process) = ahead.pop() {
            ensure!(seen.len() < MAX_DESCENDANTS, "it has too many descendants");
            if seen.insert(process) && self.trees.add(process, server, is_watched)? {
                ahead.extend(relations::children(&self.scope, process));
            }
        }
        Ok(())
    }

    pub fn members(&self, server: ProcessKey) -> Vec<ProcessKey> {
        self.trees.members(server)
    }

    pub fn limit_network(
        &self,
        server: ProcessKey,
        rules: Option<Vec<NetworkRule>>,
    ) -> Result<InForce> {
        self.trees.limit(server, rules.as_deref())?;
        Ok(self.change(server, |in_force| in_force.network = rules))
    }

    pub fn keep_open(&self, server: ProcessKey, layers: OpenLayers) {
        self.opened.lock().insert(server, (Instant::now(), layers));
    }

    /// `restrict` must put the layers on each process of the walk.
    pub fn restrict(
        &self,
        server: ProcessKey,
        restrict: impl FnOnce(&OpenLayers, &mut Walk) -> io::Result<()>,
    ) -> io::Result<InForce> {
        let opened = self.opened.lock().remove(&server);
        let (_, layers) = opened.ok_or_else(|| io::Error::other("its paths were not opened"))?;
        let unfinished = self.unfinished.lock().remove(&server);
        let unfinished = unfinished.filter(|it| it.layers == layers.layers());
        let mut walk = unfinished.unwrap_or_else(|| Walk::new(server, layers.layers()));
        if let Err(error) = restrict(&layers, &mut walk) {
            self.unfinished.lock().insert(server, walk);
            return Err(error);
        }
        Ok(self.change(server, |in_force| {
            in_force.landlock = layers.landlock.0;
            in_force.layers.extend(walk.layers);
        }))
    }

    pub fn sweep(&self) {
        self.trees.sweep();
        self.opened
            .lock()
            .retain(|_, (since, _)| since.elapsed() < OPEN_FOR);
        self.unfinished.lock().retain(|it, _| !Stat::has_ended(*it));
        let mut all = self.in_force.lock();
        for (server, _) in all.extract_if(|it, _| Stat::has_ended(*it)) {
            saved::remove(&self.runtime_dir, server);
        }
        for (server, in_force) in all.iter().filter(|(_, it)| it.network.is_some()) {
            let members = self.members(*server);
            if members.len() > 1 {
                self.save(*server, in_force, members);
            }
        }
    }

    fn change(&self, server: ProcessKey, change: impl FnOnce(&mut InForce)) -> InForce {
        let mut all = self.in_force.lock();
        let in_force = all.entry(server).or_default();
        change(in_force);
        self.save(server, in_force, self.members(server));
        in_force.clone()
    }

    fn save(&self, server: ProcessKey, in_force: &InForce, members: Vec<ProcessKey>) {
        if let Err(error) = saved::write(&self.runtime_dir, server, in_force, members) {
            let pid = server.pid;
            tracing::warn!("cannot note how process {pid} is confined: {error}");
        }
    }
}
