//! Builds each server's profile from the inventory.

use std::cmp::Reverse;
use std::path::Path;

use jiff::Timestamp;
use mcpfence_core::code::CodeIdentity;
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::{Policy, Selection};
use mcpfence_core::profile::{Auth, Grade, Profile, ServerFacts, ToolFacts};
use serde::{Deserialize, Serialize};

use super::confine;
use super::policy::in_force::InForce;
use super::shared::Engine;
use super::tools::inventory::{Inventory, Server};
use super::view::Viewer;

/// The parameters of `/v1/records`. An absent one selects all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProfileQuery {
    /// A whole name.
    pub server: Option<String>,
    pub user: Option<String>,
}

impl Engine {
    /// One for each server and user, the worst of a server first. Their usage is left empty.
    pub fn profiles(&self, query: &ProfileQuery, viewer: &Viewer) -> Vec<Profile> {
        self.0.examinations.settle();
        let inventory = self.0.whole_inventory();
        let policy = self.0.policy.current();
        let mut profiles = profiles(&inventory, &policy, query, viewer);
        let sessions: Vec<_> = self.0.sessions.lock().values().cloned().collect();
        for open in sessions {
            let info = &open.info;
            let mut own = profiles.iter_mut();
            if let Some(profile) =
                own.find(|it| it.name.as_ref() == Some(&info.server) && it.user == info.caller.user)
            {
                let view = confine::view::of(&open, &policy.select_for_session(&open).0);
                if !profile.confinement.contains(&view) {
                    profile.confinement.push(view);
                }
            }
        }
        profiles
    }
}

/// The same, from a state directory with no daemon.
pub fn saved_profiles(
    state_dir: &Path,
    policy: &Policy,
    query: &ProfileQuery,
) -> anyhow::Result<Vec<Profile>> {
    let inventory = Inventory::saved_in(state_dir)?;
    let policy = InForce::of(policy.clone());
    Ok(profiles(&inventory, &policy, query, &Viewer::root()))
}

fn profiles(
    inventory: &Inventory,
    policy: &InForce,
    query: &ProfileQuery,
    viewer: &Viewer,
) -> Vec<Profile> {
    let now = Timestamp::now();
    let mut profiles = Vec::new();
    for (name, server) in inventory.servers() {
        let caller = &server.sighting.caller;
        if viewer.sees(caller.uid)
            && query.server.iter().all(|it| it == name.as_str())
            && (query.user.is_none() || query.user == caller.user)
        {
            let selection = policy.select_for_seen(name, &server.sighting);
            profiles.push(facts(name, server, &selection).profile(&selection, now));
        }
    }
    profiles.sort_by_key(|it| (it.name.clone(), Reverse(it.grade)));
    profiles
}

pub(super) fn grade_of(name: &ServerName, server: &Server, selection: &Selection) -> Option<Grade> {
    facts(name, server, selection).grade()
}

fn facts<'a>(name: &ServerName, server: &'a Server, selection: &Selection) -> ServerFacts<'a> {
    let sighting = &server.sighting;
    let traits = &sighting.traits;
    let identity = traits.identity.clone();
    let identity =
        identity.unwrap_or_else(|| CodeIdentity::claimed(name, "it has not been examined"));
    let first_digest = traits.other_first_digest(&identity);
    let tools = server.tools.iter();
    let mut facts = ServerFacts {
        name: Some(name.clone()),
        user: sighting.caller.user.clone(),
        self_reported: sighting.self_reported.clone(),
        changed_code: first_digest.and_then(|first| identity.change_from(first)),
        identity: Some(identity),
        auth: Auth {
            transports: sighting.transports.iter().copied().collect(),
            credentials: traits.credentials.clone(),
            http: traits.http.map(|http| http.auth),
            beyond_loopback: traits.http.and_then(|http| http.beyond_loopback),
        },
        offers: traits.offers,
        asks: traits.asks.clone(),
        tools: Vec::from_iter(tools.map(|((name, _), tool)| ToolFacts {
            overreach: traits.overreach(name),
            ..tool.facts(name)
        })),
        is_ungoverned: sighting.uncovered.is_some() || sighting.uninspected.is_some(),
    };
    if selection.approves_code() {
        facts.approve();
    }
    facts
}
