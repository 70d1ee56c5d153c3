//! Answers a call's conditions about the host, and remembers what was asked for its record.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use mcpfence_core::identity::{ProcessId, ServerName};
use mcpfence_core::policy::Facts;

use super::resolve;
use super::session::Session;

pub(super) struct HostFacts<'s> {
    session: &'s Session,
    /// One for all of the call's paths.
    deadline: Option<Instant>,
    is_late: bool,
    /// Where the tops of trees lead.
    tops: BTreeMap<String, Option<String>>,
    pub home: Option<String>,
    pub project: Option<String>,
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
            resolved: BTreeMap::new(),
        }
    }

    /// The outer `None` means that time ran out.
    fn look(
        &mut self,
        look: impl FnOnce(ProcessId) -> Option<String> + Send + 'static,
    ) -> Option<Option<String>> {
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
            let home = session.live.info.caller.home.clone();
            let found = self.look(move |server| resolve::project(server, home.as_deref()))?;
            session.project.get_or_init(|| found);
        }
        self.project = session.project.get()?.clone();
        self.project.clone()
    }
}
