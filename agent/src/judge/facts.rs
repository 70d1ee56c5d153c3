//! Answers a call's conditions about the host, and remembers what was asked for its record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{ProcessId, ServerName, SessionInfo};
use mcpfence_core::policy::{Facts, Origins};

use super::session::Session;
use super::{origins, resolve};

/// Where a session's server works, as found at its first observed call.
pub(super) struct Surroundings {
    project: Option<String>,
    origins: Option<Origins>,
}

pub(super) struct HostFacts<'s> {
    session: &'s Session,
    /// One for all of the call's paths.
    deadline: Option<Instant>,
    is_late: bool,
    /// Where the tops of trees lead.
    tops: BTreeMap<String, Option<String>>,
    pub home: Option<String>,
    pub project: Option<String>,
    /// The outer `None` until they are asked for.
    pub origins: Option<Option<Origins>>,
    pub resolved: BTreeMap<String, Option<String>>,
}

impl<'s> HostFacts<'s> {
    pub fn new(session: &'s Session) -> Self {
        Self {
            session,
            deadline: None,
            is_late: false,
            tops: BTreeMap::new(),
            home: None,
            project: None,
            origins: None,
            resolved: BTreeMap::new(),
        }
    }

    /// Notes what a later replay needs, though no rule asked. It looks once for each session, and
    /// at no path that the model wrote: observing must not wake a mount.
    pub fn note_surroundings(&mut self) {
        let session = self.session;
        let found = session.surroundings.get_or_init(|| Surroundings {
            origins: self.look_at_session(origins::origins).flatten(),
            project: self.look_at_session(origins::project).flatten(),
        });
        self.home();
        self.project = self.project.take().or_else(|| found.project.clone());
        self.origins.get_or_insert_with(|| found.origins.clone());
    }

    fn look_at_session<T: Send + 'static>(
        &mut self,
        look: fn(&SessionInfo, &[String]) -> Option<T>,
    ) -> Option<Option<T>> {
        let live = Arc::clone(&self.session.live);
        let roots = self.session.roots.clone();
        self.look(move |_| look(&live.info, &roots))
    }

    /// The outer `None` means that time ran out.
    fn look<T: Send + 'static>(
        &mut self,
        look: impl FnOnce(ProcessId) -> Option<T> + Send + 'static,
    ) -> Option<Option<T>> {
        let (shared, info) = (&self.session.shared, &self.session.live.info);
        let Some(server) = info.server_process else {
            return Some(None);
        };
        if self.is_late {
            return None;
        }
        let patience = Duration::from_millis(shared.settings.resolve_timeout_ms);
        let deadline = *self
            .deadline
            .get_or_insert_with(|| Instant::now() + patience);
        let seen = shared
            .resolvers
            .run(info.caller.uid, deadline, move || look(server));
        if seen.is_none() {
            self.is_late = true;
            shared.totals.lock().resolve_timeouts += 1;
        }
        seen
    }
}

impl Facts for HostFacts<'_> {
    fn resolve(&mut self, path: &str) -> Option<String> {
        if let Some(known) = self.resolved.get(path) {
            return known.clone();
        }
        let owned = path.to_owned();
        let real = self.look(move |server| resolve::resolve(server, &owned))?;
        self.resolved.insert(path.into(), real.clone());
        real
    }

    fn resolve_tree(&mut self, top: &str) -> Option<String> {
        if let Some(known) = self.tops.get(top) {
            return known.clone();
        }
        let owned = top.to_owned();
        let real = self.look(move |server| resolve::resolve(server, &owned))?;
        if real.as_ref().is_some_and(|real| real != top) {
            self.resolved.insert(top.into(), real.clone());
        }
        self.tops.insert(top.into(), real.clone());
        real
    }

    fn former_names(&mut self, server: &str) -> Vec<String> {
        let uid = self.session.live.info.caller.uid;
        let inventory = self.session.shared.inventory.lock();
        let known = inventory.server(uid, &ServerName::new(server));
        let names = known.iter().flat_map(|known| &known.sighting.former_names);
        names.map(ToString::to_string).collect()
    }

    fn home(&mut self) -> Option<String> {
        self.home.clone_from(&self.session.live.info.caller.home);
        self.home.clone()
    }

    fn project(&mut self) -> Option<String> {
        let session = self.session;
        if session.project.get().is_none() {
            let found = self.look_at_session(origins::project)?;
            session.project.get_or_init(|| found);
        }
        self.project = session.project.get()?.clone();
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
