//! Answers a call's conditions about the host, and remembers what was asked for its record.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mcpfence_core::identity::{ServerName, SessionInfo};
use mcpfence_core::lexical::below;
use mcpfence_core::policy::{Facts, Mount, Origins, Tops};
use parking_lot::Mutex;

use super::origins;
use super::server_files::{Files, ServerFiles};
use super::tops::FollowedTops;
use crate::engine::open_session::OpenSession;
use crate::engine::shared::Shared;
use crate::monitor::key_of;

/// Far fewer already make every relative path unknown.
const MAX_ROOTS: usize = 512;

/// What a session remembers of where its server works.
pub(crate) struct Places {
    /// `${project}`, once it was looked for. The agent cannot move it afterwards.
    project: OnceLock<Option<String>>,
    surroundings: OnceLock<ServerPlace>,
    /// Of the server's container, whose engine makes them before it starts.
    mounts: OnceLock<Vec<Mount>>,
    tops: Mutex<Vec<Arc<FollowedTops>>>,
    /// Every folder that the client has given the server as a root.
    pub roots: Vec<String>,
}

impl Places {
    pub(crate) fn new(roots: Vec<String>) -> Self {
        Self {
            project: OnceLock::new(),
            surroundings: OnceLock::new(),
            mounts: OnceLock::new(),
            tops: Mutex::default(),
            roots,
        }
    }

    pub(crate) fn has_surroundings(&self) -> bool {
        self.surroundings.get().is_some()
    }

    /// The old roots stay: a server takes in new ones late, and may reject them.
    pub(crate) fn add_roots(&mut self, uris: &[String]) {
        for root in uris.iter().filter_map(|uri| path_of(uri)) {
            if self.roots.len() < MAX_ROOTS && !self.roots.contains(&root) {
                self.roots.push(root);
            }
        }
        self.surroundings.take();
    }
}

fn path_of(uri: &str) -> Option<String> {
    let rest = uri.strip_prefix("file://").unwrap_or(uri);
    let path = rest.strip_prefix("localhost").unwrap_or(rest);
    let path = percent_encoding::percent_decode_str(path)
        .decode_utf8()
        .ok()?;
    Some(path.into_owned()).filter(|path| path.starts_with('/'))
}

/// Where a session's server works, as found at its first observed call.
struct ServerPlace {
    project: Option<String>,
    origins: Option<Origins>,
}

pub(crate) struct HostFacts<'s> {
    shared: &'s Shared,
    session: &'s Arc<OpenSession>,
    places: &'s Places,
    /// One for all of the call's paths.
    deadline: Option<Instant>,
    is_late: bool,
    /// Where the tops of trees lead.
    tops: BTreeMap<String, Option<String>>,
    /// The same for whole rules, as it holds for this call.
    followed: Vec<Arc<FollowedTops>>,
    pub home: Option<String>,
    pub project: Option<String>,
    /// The outer `None` until they are asked for.
    pub origins: Option<Option<Origins>>,
    pub resolved: BTreeMap<String, Option<String>>,
    /// Those in which a path lay.
    pub mounts: Vec<Mount>,
    pub tops_on_host: BTreeMap<String, Option<String>>,
}

impl<'s> HostFacts<'s> {
    pub(crate) fn new(
        shared: &'s Shared,
        session: &'s Arc<OpenSession>,
        places: &'s Places,
    ) -> Self {
        Self {
            shared,
            session,
            places,
            deadline: None,
            is_late: false,
            tops: BTreeMap::new(),
            followed: Vec::new(),
            home: None,
            project: None,
            origins: None,
            resolved: BTreeMap::new(),
            mounts: Vec::new(),
            tops_on_host: BTreeMap::new(),
        }
    }

    /// Notes what a later replay needs, though no rule asked. It looks once for each session, and
    /// at no path that the model wrote: observing must not wake a mount.
    pub(crate) fn note_surroundings(&mut self) {
        let found = self.places.surroundings.get_or_init(|| ServerPlace {
            origins: self.look_at_session(origins::origins).flatten(),
            project: self.look_at_session(origins::project).flatten(),
        });
        self.home();
        self.project = self.project.take().or_else(|| found.project.clone());
        self.origins.get_or_insert_with(|| found.origins.clone());
    }

    /// A real path has no link in it, so such a folder is none.
    fn has_passed_through(&self, folder: &str) -> bool {
        let mut real = self.resolved.values().flatten();
        real.any(|path| below(folder, path).is_some())
    }

    /// The outer `None` means that time ran out.
    fn follow(&mut self, tops: &Tops<'_>) -> Option<Option<Arc<FollowedTops>>> {
        let client = self.session.info.engine_client();
        let places = self.places;
        let followed = self.look(|files| {
            let mut kept = places.tops.lock();
            kept.retain(|it| it.has_rule_in_force());
            let earlier = kept.extract_if(.., |it| it.is_of(tops)).next();
            let check = |files: &ServerFiles<'_>| match earlier {
                Some(earlier) if earlier.still_holds(files) => earlier,
                _ => Arc::new(FollowedTops::follow(tops, files)),
            };
            let followed = if tops.is_on_host {
                files.with(client?, check)
            } else {
                check(files)
            };
            kept.push(Arc::clone(&followed));
            Some(followed)
        })?;
        for (position, real) in followed.iter().flat_map(|it| &it.linked) {
            let noted = if tops.is_on_host {
                &mut self.tops_on_host
            } else {
                &mut self.resolved
            };
            noted.insert(
                [tops.base, &tops.names[*position]].concat(),
                Some(real.clone()),
            );
        }
        self.followed.extend(followed.clone());
        Some(followed)
    }

    fn look_at_session<T>(
        &mut self,
        look: fn(&ServerFiles<'_>, &SessionInfo, &[String]) -> Option<T>,
    ) -> Option<Option<T>> {
        let session = self.session;
        let places = self.places;
        self.look(|files| look(files, &session.info, &places.roots))
    }

    /// The outer `None` means that time ran out.
    fn look<T>(&mut self, look: impl FnOnce(&ServerFiles<'_>) -> Option<T>) -> Option<Option<T>> {
        let info = &self.session.info;
        let Some(server) = info.server_process else {
            return Some(None);
        };
        if self.is_late {
            return None;
        }
        let patience = Duration::from_millis(self.shared.settings.resolve_timeout_ms);
        let files = ServerFiles {
            monitor: &self.shared.monitor,
            server: key_of(server),
            user: info.caller.uid,
            deadline: *self
                .deadline
                .get_or_insert_with(|| Instant::now() + patience),
            is_late: false.into(),
        };
        let seen = look(&files);
        if files.is_late.get() {
            self.is_late = true;
            self.shared.totals.lock().resolve_timeouts += 1;
            return None;
        }
        Some(seen)
    }
}

impl Facts for HostFacts<'_> {
    fn resolve(&mut self, path: &str) -> Option<String> {
        if let Some(known) = self.resolved.get(path) {
            return known.clone();
        }
        let real = self.look(|files| files.resolve(path))?;
        self.resolved.insert(path.into(), real.clone());
        real
    }

    fn resolve_tree(&mut self, top: &str) -> Option<String> {
        if let Some(known) = self.tops.get(top) {
            return known.clone();
        }
        let real = self.look(|files| files.resolve(top))?;
        if real.as_ref().is_some_and(|real| real != top) {
            self.resolved.insert(top.into(), real.clone());
        }
        self.tops.insert(top.into(), real.clone());
        real
    }

    fn resolve_tree_on_host(&mut self, top: &str) -> Option<String> {
        if let Some(known) = self.tops_on_host.get(top) {
            return known.clone();
        }
        let client = self.session.info.engine_client()?;
        let real = self.look(|files| files.with(client, |files| files.resolve(top)))?;
        let real = real.filter(|real| real != top);
        self.tops_on_host.insert(top.into(), real.clone());
        real
    }

    fn linked_tops(&mut self, tops: &Tops<'_>) -> Option<Vec<(usize, String)>> {
        if !tops.is_on_host && tops.paths().all(|(_, top)| self.has_passed_through(&top)) {
            return Some(Vec::new());
        }
        let followed = match self.followed.iter().find(|it| it.is_of(tops)) {
            Some(followed) => Some(Arc::clone(followed)),
            None => self.follow(tops)?,
        };
        Some(followed.map(|it| it.linked.clone()).unwrap_or_default())
    }

    fn mount_of(&mut self, path: &str) -> Option<Option<Mount>> {
        if self.session.info.container.is_none() {
            return Some(None);
        }
        let places = self.places;
        if places.mounts.get().is_none() {
            let found = self.look(|files| files.mounts())??;
            places.mounts.get_or_init(|| found);
        }
        let mount = Mount::holding(places.mounts.get()?, path).cloned();
        if let Some(mount) = mount.as_ref().filter(|it| !self.mounts.contains(it)) {
            self.mounts.push(mount.clone());
        }
        Some(mount)
    }

    fn former_names(&mut self, server: &str) -> Vec<String> {
        let uid = self.session.info.caller.uid;
        let inventory = self.shared.inventory.lock();
        let known = inventory.server(uid, &ServerName::new(server));
        let names = known.iter().flat_map(|known| &known.sighting.former_names);
        names.map(ToString::to_string).collect()
    }

    fn home(&mut self) -> Option<String> {
        self.home.clone_from(&self.session.info.caller.home);
        self.home.clone()
    }

    fn project(&mut self) -> Option<String> {
        if self.places.project.get().is_none() {
            let found = self.look_at_session(origins::project)?;
            self.places.project.get_or_init(|| found);
        }
        self.project = self.places.project.get()?.clone();
        self.project.clone()
    }

    /// Looked up for each call, since a server can change its directory, and a client its roots.
    fn origins(&mut self) -> Option<Origins> {
        if self.origins.is_none() {
            // A replay takes a record with origins and no project to have had none.
            self.project();
            self.origins = Some(self.look_at_session(origins::origins).flatten());
        }
        self.origins.clone()?
    }
}
