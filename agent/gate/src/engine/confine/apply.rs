//! Brings a server process up to what its policy asks, before a call goes to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mcpfence_core::confine::Host;
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::policy::Confine;
use mcpfence_link::confine::{InForce, Layer};
use mcpfence_link::message::Ask;
use serde::de::DeserializeOwned;

use super::names::FRESH_FOR;
use super::plan::{self, Limits, Surroundings};
use super::state::Confinement;
use super::surroundings;
use super::view::obstacle;
use crate::engine::followed::Followed;
use crate::engine::host::server_files::ServerFiles;
use crate::engine::policy::in_force::Selected;
use crate::engine::session::Session;
use crate::engine::shared::{Engine, Shared};
use crate::monitor::key_of;

/// Each try stops the server.
const RETRY_AFTER: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(20);

/// Has the layers that were opened put on a process that is held.
type RestrictHeld<'a> = &'a dyn Fn() -> Result<InForce, String>;

impl Engine {
    /// For a server that is held for its splice. A failure denies its calls later.
    pub(crate) fn confine_held(&self, info: &SessionInfo, restrict: RestrictHeld<'_>) {
        if self.0.policy.current().policies().any(|it| it.confines()) {
            let mut session = Session::new(&self.0, info.clone());
            let selected = session.refresh_waiting();
            session.confine(&selected, Some(restrict));
        }
    }
}

impl Session {
    pub(crate) fn is_confinement_settled(&self, selected: &Selected) -> bool {
        let mut followed = self.open.followed.iter();
        followed.all(|it| {
            let wanted = selected.confines(Timestamp::now);
            it.confinement
                .lock()
                .is_settled(&wanted, selected.generation)
        })
    }

    /// Gives the reason if the server is not confined as enforced files ask.
    pub(crate) fn confine(
        &self,
        selected: &Selected,
        held: Option<RestrictHeld<'_>>,
    ) -> Option<String> {
        let wanted = selected.confines(Timestamp::now);
        if let Some(why) = obstacle(&self.open.info) {
            return Some(why.to_owned()).filter(|_| !wanted.is_empty());
        }
        let followed = self.open.followed.as_ref()?;
        let state = followed.confinement.lock();
        if state.is_settled(&wanted, selected.generation) {
            return state.failure.clone();
        }
        drop(state);

        let _turn = followed.turn.lock();
        let mut state = followed.confinement.lock().clone();
        if state.is_settled(&wanted, selected.generation) {
            return state.failure;
        }
        if std::mem::replace(&mut state.generation, selected.generation) != selected.generation {
            state.rules.clear();
        }
        for rule in wanted {
            if !state.has_all(std::slice::from_ref(&rule)) {
                state.rules.push(rule);
            }
        }
        state.due = None;
        let mut work = Work {
            shared: &self.shared,
            followed,
            state: &mut state,
            user: self.open.info.caller.uid,
        };
        let failure = work
            .carry_out(&self.open.info, &self.places.roots, held)
            .err();
        if let Some(why) = &failure {
            tracing::warn!("cannot confine {}: {why}", self.open.info.server);
            state.due = Some(Instant::now() + RETRY_AFTER);
        }
        state.failure.clone_from(&failure);
        *followed.confinement.lock() = state;
        failure
    }
}

struct Work<'a> {
    shared: &'a Shared,
    followed: &'a Followed,
    state: &'a mut Confinement,
    user: Option<u32>,
}

impl Work<'_> {
    fn carry_out(
        &mut self,
        info: &SessionInfo,
        roots: &[String],
        held: Option<RestrictHeld<'_>>,
    ) -> Result<(), String> {
        if self.state.in_force.is_none() {
            self.state.in_force = Some(self.shared.ask_to_follow(self.followed.process)?);
        }
        let rules = self.state.rules.clone();
        let (enforced, observed): (Vec<_>, Vec<_>) = self
            .limits(info, roots)?
            .into_iter()
            .zip(&rules)
            .partition(|(_, rule)| rule.enforced);
        self.state.observed = Arc::new(observed.into_iter().map(|(limits, _)| limits).collect());
        let (layers, networks): (Vec<_>, Vec<_>) = enforced
            .into_iter()
            .map(|(it, _)| (it.layer, it.network))
            .unzip();

        let server = key_of(self.followed.process);
        let network = networks.into_iter().flatten().reduce(plan::common);
        if network != self.in_force().network {
            self.state.in_force = Some(
                self.ask::<InForce>(&Ask::LimitNetwork(server, network))?
                    .into(),
            );
        }
        self.restrict(layers.into_iter().flatten().collect(), held)
    }

    /// One for each rule.
    fn limits(&mut self, info: &SessionInfo, roots: &[String]) -> Result<Vec<Limits>, String> {
        if self.state.rules.is_empty() {
            return Ok(Vec::new());
        }
        let surroundings = self.surroundings(info, roots)?;
        let names = &self.shared.names;
        let hosts = names_in(&self.state.rules);
        if !hosts.is_empty() {
            names.refresh(&hosts);
            self.state.due = Some(Instant::now() + FRESH_FOR);
        }
        let limits = self.state.rules.iter().map(|rule| Limits {
            layer: surroundings.layer(rule),
            network: surroundings.network(rule, |name| names.addresses(name)),
        });
        Ok(limits.collect())
    }

    fn surroundings(
        &mut self,
        info: &SessionInfo,
        roots: &[String],
    ) -> Result<Arc<Surroundings>, String> {
        if let Some(known) = &self.state.surroundings {
            return Ok(Arc::clone(known));
        }
        let process = self.followed.process;
        let files = ServerFiles {
            monitor: &self.shared.monitor,
            server: key_of(process),
            user: self.user,
            deadline: Instant::now() + PATIENCE,
            is_late: false.into(),
        };
        let found = surroundings::of(&files, process, info, roots);
        let found = Arc::new(found.ok_or("its files could not be looked at")?);
        Ok(Arc::clone(self.state.surroundings.insert(found)))
    }

    /// A layer is for good and there are few, so one that would change nothing is left out.
    fn restrict(
        &mut self,
        mut layers: Vec<Layer>,
        held: Option<RestrictHeld<'_>>,
    ) -> Result<(), String> {
        let in_force = self.in_force();
        layers.retain(|new| !in_force.layers.iter().any(|old| plan::includes(new, old)));
        let Some(surroundings) = self
            .state
            .surroundings
            .as_ref()
            .filter(|_| !layers.is_empty())
        else {
            return Ok(());
        };
        let server = key_of(self.followed.process);
        self.ask::<()>(&Ask::OpenLayers {
            server,
            baseline: surroundings.baseline.clone(),
            layers,
        })?;
        let in_force = match held {
            Some(restrict) => restrict()?,
            None => self.ask(&Ask::Restrict(server))?,
        };
        self.state.in_force = Some(in_force.into());
        Ok(())
    }

    fn in_force(&self) -> Arc<InForce> {
        self.state.in_force.clone().unwrap_or_default()
    }

    fn ask<T: DeserializeOwned>(&self, ask: &Ask) -> Result<T, String> {
        self.shared
            .monitor
            .ask_about_server(ask, self.user, Instant::now() + PATIENCE)
    }
}

fn names_in(rules: &[Arc<Confine>]) -> Vec<&str> {
    let destinations = rules.iter().flat_map(|rule| rule.network.iter().flatten());
    let names = destinations.filter_map(|destination| match &destination.host {
        Host::Name(name) => Some(name.as_str()),
        _ => None,
    });
    names.collect()
}
