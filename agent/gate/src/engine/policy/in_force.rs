//! The policy in force: loading it, replacing it, and adding to it for one cgroup.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::anyhow;
use jiff::Timestamp;
use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::{Caller, ProcessId, ServerName, SessionInfo};
use mcpfence_core::policy::{Diagnostic, Policy, Selection};
use mcpfence_core::record::PolicyRecord;
use mcpfence_link::message::Ask;
use parking_lot::Mutex;

use super::files::OnDisk;
use super::last_good;
use crate::engine::bundle::format::Bundle;
use crate::engine::open_session::OpenSession;
use crate::engine::tools::inventory::Sighting;
use crate::engine::view::{FileStatus, PolicyStatus};
use crate::monitor::{MonitorClient, key_of};

/// How the name of the cgroup starts in which `doctor` runs its trial.
pub const DOCTOR_CGROUP: &str = "mcpfence-doctor";

#[derive(Clone, Default)]
pub(crate) struct InForce {
    /// The bundle's files, and then the local ones. The first file to object gives the reason.
    pub policy: Policy,
    local: Policy,
    bundled: Policy,
    pub bundle: Option<Arc<Bundle>>,
    overlays: Vec<Arc<CgroupPolicy>>,
    loaded: Timestamp,
    error: Option<String>,
    warnings: Vec<Diagnostic>,
}

impl InForce {
    pub(crate) fn of(policy: Policy) -> Self {
        Self {
            policy,
            ..Self::default()
        }
    }

    fn bundle_serial(&self) -> Option<u64> {
        self.bundle.as_ref().map(|bundle| bundle.serial)
    }

    fn set_local(&mut self, local: Policy) {
        self.policy = self.bundled.joined(&local);
        self.local = local;
        self.loaded = Timestamp::now();
    }

    /// The files that apply, and the hash by which records name the policy.
    pub(crate) fn select(
        &self,
        names: &[ServerName],
        code: Option<&CodeIdentity>,
        caller: &Caller,
        process: Option<ProcessId>,
    ) -> (Selection, Option<String>) {
        let code = code.map(|code| &code.facts);
        let mut selection = self.policy.select_for_code(names, code, caller);
        let mut hashes = Vec::from_iter(self.policy.hash());
        for overlay in &self.overlays {
            if overlay.covers(caller, process) {
                selection.extend(overlay.policy.select_for_code(names, code, caller));
                hashes.extend(overlay.policy.hash());
            }
        }
        let hash = Some(hashes.join("+")).filter(|hash| !hash.is_empty());
        (selection, hash)
    }

    pub(crate) fn select_for_session(&self, open: &OpenSession) -> (Selection, Option<String>) {
        let info = &open.info;
        let process = info.launched_process();
        self.select(&info.names(), open.code.get(), &info.caller, process)
    }

    /// The files that would apply to a session like the server's latest.
    pub(crate) fn select_for_seen(&self, name: &ServerName, sighting: &Sighting) -> Selection {
        let names = sighting.names(name);
        let code = sighting.traits.identity.as_ref();
        self.select(&names, code, &sighting.caller, None).0
    }

    /// One command's policy says nothing about the programs outside it.
    pub(crate) fn names_server(&self, names: &[ServerName], process: Option<ProcessId>) -> bool {
        self.policy.names_server(names)
            || self.overlays.iter().any(|overlay| {
                overlay.policy.names_server(names) && overlay.covers(&Caller::default(), process)
            })
    }

    /// Whether the session is `doctor`'s trial. Only root can add an overlay, so its name is proof.
    pub(crate) fn is_doctor_s(&self, info: &SessionInfo) -> bool {
        self.overlays.iter().any(|overlay| {
            let name = overlay.cgroup.rsplit('/').next().unwrap_or_default();
            name.starts_with(DOCTOR_CGROUP) && overlay.covers(&info.caller, info.server_process)
        })
    }

    pub(crate) fn policies(&self) -> impl Iterator<Item = &Policy> {
        std::iter::once(&self.policy).chain(self.overlays.iter().map(|overlay| &overlay.policy))
    }
}

/// An overlay: a command's own policy, for the cgroup that it runs in.
pub(crate) struct CgroupPolicy {
    pub cgroup: String,
    pub policy: Policy,
    pub monitor: Arc<MonitorClient>,
}

impl CgroupPolicy {
    /// The command may be the client or the server.
    fn covers(&self, caller: &Caller, server: Option<ProcessId>) -> bool {
        if caller.cgroup.as_ref().is_some_and(|it| self.contains(it)) {
            return true;
        }
        let of_server: Option<String> =
            server.and_then(|server| self.monitor.ask(&Ask::Cgroup(key_of(server))));
        of_server.is_some_and(|it| self.contains(&it))
    }

    fn contains(&self, cgroup: &str) -> bool {
        Path::new(cgroup).starts_with(&self.cgroup)
    }
}

/// The part of the policy in force that applies to one session.
pub(crate) struct Selected {
    selection: Selection,
    pub hash: Option<String>,
    pub bundle_serial: Option<u64>,
    pub generation: u64,
}

impl Selected {
    pub(crate) fn awaits_code(&self) -> bool {
        self.code().is_none() && self.reads_code()
    }
}

impl Deref for Selected {
    type Target = Selection;

    fn deref(&self) -> &Selection {
        &self.selection
    }
}

/// Holds the policy in force, and replaces it.
pub(crate) struct CurrentPolicy {
    pub monitor: Arc<MonitorClient>,
    path: Option<PathBuf>,
    last_good: PathBuf,
    has_fleet: bool,
    current: Mutex<Arc<InForce>>,
    /// Grows with each change, so that a session need take no lock to see that there was none.
    generation: AtomicU64,
    /// Between calls a session has only a weak reference to its selection, so that an idle one
    /// does not keep a replaced policy in memory.
    selections: Mutex<Vec<Arc<Selected>>>,
    reloading: Mutex<()>,
}

impl CurrentPolicy {
    /// Sessions that an earlier run left behind have no path but through us. So a bad policy
    /// stops only a first start; after that the last good one stands in, as in a reload.
    pub(crate) fn open(
        path: Option<&Path>,
        directory: &Path,
        has_fleet: bool,
        monitor: Arc<MonitorClient>,
    ) -> anyhow::Result<Self> {
        let opened = Self {
            monitor,
            path: path.map(Into::into),
            last_good: directory.join(last_good::FILE),
            has_fleet,
            current: Mutex::default(),
            generation: AtomicU64::new(0),
            selections: Mutex::default(),
            reloading: Mutex::new(()),
        };
        if let Some(mut error) = opened.reload(None).error {
            let (policy, is_damaged) = last_good::read(&opened.last_good);
            if is_damaged {
                let path = opened.last_good.display();
                error += &format!("\n{path}, the copy of the last good policy, is damaged too");
            }
            // A copy with a changed byte is still closer to the policy than no governing at all.
            let policy = policy.ok_or_else(|| anyhow!("{error}"))?;
            tracing::error!("the last good policy stays in force:\n{error}");
            opened.change(|now| {
                now.set_local(policy);
                now.error = Some(error);
            });
        }
        Ok(opened)
    }

    pub(crate) fn current(&self) -> Arc<InForce> {
        Arc::clone(&self.current.lock())
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(crate) fn select(&self, open: &OpenSession) -> Arc<Selected> {
        let generation = self.generation();
        let current = self.current();
        let (selection, hash) = current.select_for_session(open);
        let selected = Arc::new(Selected {
            selection,
            hash,
            bundle_serial: current.bundle_serial(),
            generation,
        });
        self.selections.lock().push(Arc::clone(&selected));
        selected
    }

    /// Frees the selections of replaced policies and of sessions that have ended.
    pub(crate) fn sweep(&self) {
        let mut selections = self.selections.lock();
        let generation = self.generation();
        let unused: Vec<_> = selections
            .extract_if(.., |it| {
                it.generation != generation || Arc::weak_count(it) == 0
            })
            .collect();
        selections.shrink_to_fit();
        // A large policy takes a while to free, and no session should wait for that.
        drop(selections);
        drop(unused);
    }

    /// Takes all files or none. The record says which.
    pub(crate) fn reload(&self, by: Option<&str>) -> PolicyRecord {
        let _one_at_a_time = self.reloading.lock();
        let previous = self.current().policy.hash().map(Into::into);
        let is_reload = by.is_some();
        let on_disk = match self.monitor.try_ask(&Ask::Policy { is_reload }) {
            Ok(files) => OnDisk::trusted(files),
            Err(error) => {
                self.change(|now| now.error = Some(format!("cannot read the policy: {error}")));
                return self.record(previous, by);
            }
        };
        match self.load(&on_disk, "") {
            Ok((policy, warnings)) => {
                for warning in &warnings {
                    tracing::warn!("{warning}");
                }
                if let Err(error) = last_good::write(&self.last_good, &on_disk.sources) {
                    tracing::warn!("cannot write {}: {error}", self.last_good.display());
                }
                self.change(|now| {
                    now.set_local(policy);
                    now.warnings = warnings;
                    now.error = None;
                });
            }
            Err(error) => self.change(|now| now.error = Some(error)),
        }
        self.record(previous, by)
    }

    pub(crate) fn set_bundle(&self, bundle: Bundle, policy: Policy) {
        self.change(|now| {
            now.bundle = Some(Arc::new(bundle));
            now.bundled = policy;
            now.set_local(now.local.clone());
        });
    }

    pub(crate) fn add(&self, added: Arc<CgroupPolicy>) {
        self.change(|now| {
            now.overlays.retain(|other| other.cgroup != added.cgroup);
            now.overlays.push(added);
        });
    }

    pub(crate) fn remove(&self, is_meant: impl Fn(&Arc<CgroupPolicy>) -> bool) {
        self.change(|now| now.overlays.retain(|added| !is_meant(added)));
    }

    pub(crate) fn status(&self) -> PolicyStatus {
        let current = self.current();
        let files = current.policy.files().iter().map(|file| FileStatus {
            name: file.name().into(),
            enforced: file.enforced(),
        });
        PolicyStatus {
            path: self.path.as_ref().map(|path| path.display().to_string()),
            hash: current.policy.hash().map(Into::into),
            loaded: current.loaded,
            files: files.collect(),
            error: current.error.clone(),
            warnings: current.warnings.clone(),
        }
    }

    /// The policy with its warnings, or else its errors, one a line.
    pub(crate) fn load(
        &self,
        on_disk: &OnDisk,
        realm: &str,
    ) -> Result<(Policy, Vec<Diagnostic>), String> {
        let loaded = on_disk.load(realm);
        let (mut errors, warnings): (Vec<_>, _) = loaded
            .diagnostics
            .into_iter()
            .partition(Diagnostic::is_error);
        if let Some(policy) = loaded.policy {
            if !self.has_fleet {
                errors.extend(policy.needs_fleet_store());
            }
            if errors.is_empty() {
                return Ok((policy, warnings));
            }
        }
        Err(Vec::from_iter(errors.iter().map(ToString::to_string)).join("\n"))
    }

    fn change(&self, change: impl FnOnce(&mut InForce)) {
        change(Arc::make_mut(&mut self.current.lock()));
        self.generation.fetch_add(1, Ordering::Release);
        self.sweep();
    }

    pub(crate) fn record(&self, previous: Option<String>, by: Option<&str>) -> PolicyRecord {
        let current = self.current();
        PolicyRecord {
            previous,
            error: current.error.clone(),
            bundle: current.bundle_serial(),
            ..record_of(&current.policy, by)
        }
    }
}

pub(crate) fn record_of(policy: &Policy, by: Option<&str>) -> PolicyRecord {
    PolicyRecord {
        policy: policy.hash().map(Into::into),
        files: policy
            .files()
            .iter()
            .map(|file| file.path().into())
            .collect(),
        by: by.map(Into::into),
        ..PolicyRecord::default()
    }
}
