//! Builds the views.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::Timestamp;
use mcpfence_core::policy::{Owner, Policy, Selection};
use mcpfence_core::text;

use super::approvals::approver::may_accept;
use super::approvals::webhook::Webhook;
use super::confine;
use super::limits::fleet::Fleet;
use super::policy::in_force::InForce;
use super::profile::grade_of;
use super::shared::Engine;
use super::store::damage;
use super::tools::inventory::Inventory;
use super::view::{
    Coverage, KnownFrom, LimitView, ServerView, SessionView, Status, ToolView, Viewer,
};

const MAX_DESCRIPTION_BYTES: usize = 200;

/// What `servers` and `tools` would show, from a state directory with no daemon.
pub fn saved_inventory(
    state_dir: &Path,
    policy: &Policy,
) -> anyhow::Result<(Vec<ServerView>, Vec<ToolView>)> {
    let inventory = Inventory::saved_in(state_dir)?;
    let policy = InForce::of(policy.clone());
    let root = Viewer::root();
    Ok((
        servers(&inventory, &policy, &root),
        tools(&inventory, &policy, &root),
    ))
}

impl Engine {
    pub fn status(&self) -> Status {
        let shared = &self.0;
        let totals = shared.totals.lock().clone();
        let sessions = shared.sessions.lock().len() as u64;
        let approvals_pending = shared.approvals.lock().pending() as u64;
        let inventory = shared.inventory.copy();
        let users = inventory.users.values();
        let tools_changed = users.map(|user| user.changed as u64).sum();
        Status {
            policy: shared.policy.status(),
            sessions,
            approvals_pending,
            tools_changed,
            hosted_uninspected: inventory.uninspected_hosts() as u64,
            state_errors: shared.counters.errors()
                + shared.history.errors()
                + shared.inventory.errors()
                + shared.approvals.errors()
                + shared.overlays.errors(),
            damaged_state: damage::copies_in(&shared.directory),
            webhook_failures: shared.webhook.as_ref().map_or(0, Webhook::failures),
            fleet: shared.fleet.as_ref().map(Fleet::status),
            bundle: self.bundle_status(),
            ..totals
        }
    }

    /// Oldest first.
    pub fn sessions(&self, viewer: &Viewer) -> Vec<SessionView> {
        let policy = self.0.policy.current();
        let inventory = self.0.whole_inventory();
        let mut sessions: Vec<_> = self.0.sessions.lock().values().cloned().collect();
        sessions.retain(|open| viewer.sees(open.info.caller.uid));
        sessions.sort_by_key(|open| open.info.started);
        let mut grades = HashMap::new();
        let views = sessions.iter().map(|open| {
            let info = open.info.clone();
            let tally = open.tally.lock().clone();
            let (selection, _) = policy.select_for_session(open);
            let grade = grades.entry((info.caller.uid, info.server.clone()));
            let grade = grade.or_insert_with_key(|(uid, name)| {
                let server = inventory.server(*uid, name)?;
                grade_of(
                    name,
                    server,
                    &policy.select_for_seen(name, &server.sighting),
                )
            });
            SessionView {
                grade: *grade,
                confinement: confine::view::of(open, &selection),
                container: info.any_container(),
                id: info.id,
                uid: info.caller.uid,
                user: info.caller.user,
                server: info.server,
                transport: info.transport,
                coverage: coverage(&selection).0,
                files: selection.files().map(|file| file.name().into()).collect(),
                started: info.started,
                adopted: info.adopted,
                server_pid: info.server_process.map(|process| process.pid),
                client_pid: info.caller.process.map(|process| process.pid),
                command: info.caller.command,
                client_program: info.caller.program,
                instance: info.instance,
                cgroup: info.caller.cgroup,
                client_name: tally.said.client,
                server_name: tally.said.server,
                protocol: tally.said.protocol,
                calls: tally.calls,
                denied: tally.denied,
                last_call: tally.last_call,
            }
        });
        views.collect()
    }

    pub fn servers(&self, viewer: &Viewer) -> Vec<ServerView> {
        let mut views = servers(&self.0.whole_inventory(), &self.0.policy.current(), viewer);
        for open in self.0.sessions.lock().values() {
            if viewer.sees(open.info.caller.uid)
                && let Ok(at) = views.binary_search_by(|view| view.name.cmp(&open.info.server))
            {
                views[at].sessions += 1;
            }
        }
        views
    }

    /// The viewer's own tools, and the changes that they may accept.
    pub fn tools(&self, viewer: &Viewer) -> Vec<ToolView> {
        tools(&self.0.whole_inventory(), &self.0.policy.current(), viewer)
    }

    /// The fullest first.
    pub fn limits(&self, viewer: &Viewer) -> Vec<LimitView> {
        let policy = self.0.policy.current();
        let mut limits: HashMap<_, Vec<_>> = HashMap::new();
        for file in policy.policies().flat_map(Policy::files) {
            for (limit, counter) in file.limits() {
                let readers = limits.entry(counter.key.as_str()).or_default();
                readers.push((file.enforced(), limit, counter));
            }
        }
        let inventory = self.0.inventory.copy();
        let mut sessions = self.0.sessions.lock().clone();
        sessions.retain(|_, open| viewer.sees(open.info.caller.uid));
        let usage = self.0.counters.usage(|owner| match owner {
            Owner::Grant { uid, .. } => viewer.sees(*uid),
            Owner::Session(id) => sessions.contains_key(id),
            Owner::Host | Owner::Fleet => viewer.sees_all,
        });
        let mut views = Vec::new();
        for (owner, key, seconds, used) in usage {
            let (uid, server, session) = match &owner {
                Owner::Grant { uid, server, .. } => (*uid, server.clone(), None),
                Owner::Session(id) if let Some(open) = sessions.get(id) => (
                    open.info.caller.uid,
                    Some(open.info.server.clone()),
                    Some(id.clone()),
                ),
                _ => (None, None, None),
            };
            let known = server.as_ref().and_then(|it| inventory.server(uid, it));
            // A per-tool counter's key ends in a blank and the tool's name.
            let mut keys = std::iter::once(key.as_str())
                .chain(key.match_indices(' ').map(|(at, _)| &key[..at]));
            let readers = keys.find_map(|key| limits.get(key)).into_iter().flatten();
            let readers = readers.filter(|(_, limit, counter)| {
                limit.window == seconds && counter.scope == owner.scope()
            });
            let Some((enforced, limit, counter)) = readers.min_by_key(|(_, limit, _)| limit.max)
            else {
                continue;
            };
            let tool = key.get(counter.key.len() + 1..);
            views.push(LimitView {
                rule: limit.id.as_str().into(),
                counter: text::printable(tool.unwrap_or(&counter.name)).into_owned(),
                scope: counter.scope.as_str().into(),
                uid,
                user: known.and_then(|known| known.sighting.caller.user.clone()),
                server,
                session,
                enforced: *enforced,
                window_seconds: seconds,
                used: used.to_string(),
                max: limit.max.to_string(),
                share: used.billionths() as f64 / limit.max.billionths().max(1) as f64,
            });
        }
        views.sort_by(|one, other| {
            let by_share = other.share.total_cmp(&one.share);
            by_share.then(one.rule.cmp(&other.rule))
        });
        views
    }
}

pub(super) fn coverage(selection: &Selection) -> (Coverage, Option<String>) {
    let reason = match selection.files().next() {
        _ if selection.enforces() => return (Coverage::Enforced, None),
        Some(_) => "the files that apply only observe",
        None => "no policy file applies",
    };
    (Coverage::Observed, Some(reason.into()))
}

/// In the order of their names.
fn servers(inventory: &Inventory, policy: &InForce, viewer: &Viewer) -> Vec<ServerView> {
    let mut views = BTreeMap::new();
    for (name, server) in inventory.servers() {
        let sighting = &server.sighting;
        if !viewer.sees(sighting.caller.uid) {
            continue;
        }
        let view = views
            .entry(name)
            .or_insert_with(|| ServerView::new(name.clone(), sighting.first_seen));
        let selection = policy.select_for_seen(name, sighting);
        view.grade = view.grade.max(grade_of(name, server, &selection));
        let (coverage, reason) = match (&sighting.uncovered, &sighting.uninspected) {
            (Some(reason), _) => (Coverage::NotCovered, Some(reason.clone())),
            (None, Some(contact)) => contact.coverage(),
            (None, None) => coverage(&selection),
        };
        // One user's miss outweighs another's connection.
        let is_first_miss = sighting.uncovered.is_some() && !view.is_missed();
        if is_first_miss || (coverage, reason.is_some()) > (view.coverage, view.reason.is_some()) {
            view.coverage = coverage;
            view.reason = reason;
            view.known_from = match (&sighting.uncovered, &sighting.uninspected) {
                (None, Some(_)) => Some(KnownFrom::Connection),
                _ => None,
            };
        }
        if let Some(contact) = &sighting.uninspected {
            merge(&mut view.clients, contact.clients.clone());
        }
        if view.self_reported.is_none() {
            view.self_reported.clone_from(&sighting.self_reported);
        }
        merge(&mut view.former_names, sighting.former_names.clone());
        view.former_names.retain(|it| !it.may_hold_secret());
        merge(&mut view.users, sighting.caller.user.clone());
        merge(&mut view.transports, sighting.transports.iter().copied());
        merge(
            &mut view.files,
            selection.files().map(|it| it.name().into()),
        );
        view.misses += sighting.misses;
        view.tools = view.tools.max(server.tools.size() as u64);
        view.first_seen = view.first_seen.min(sighting.first_seen);
        view.last_seen = view.last_seen.max(sighting.last_seen);
    }
    views.into_values().collect()
}

pub(super) fn merge<T: Ord>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    list.extend(more);
    list.sort();
    list.dedup();
}

fn tools(inventory: &Inventory, policy: &InForce, viewer: &Viewer) -> Vec<ToolView> {
    let now = Timestamp::now();
    let mut views = Vec::new();
    for (server_name, server) in inventory.servers() {
        let caller = &server.sighting.caller;
        let selection = policy.select_for_seen(server_name, &server.sighting);
        for ((name, _), tool) in &server.tools {
            let class = tool.assessment.class;
            let changed = tool.changed.is_some();
            let findings = tool.open_suspicions().to_vec();
            let is_poisoned = !findings.is_empty();
            let is_theirs_to_review =
                (changed || is_poisoned) && may_accept(viewer, &selection, caller.uid, is_poisoned);
            if !viewer.sees(caller.uid) && !is_theirs_to_review {
                continue;
            }
            let standing = tool.facts(name).standing(&selection, now);
            let description = tool.latest().and_then(|latest| latest.description());
            views.push(ToolView {
                name: name.clone(),
                server: server_name.clone(),
                code: tool.code.clone(),
                uid: caller.uid,
                user: caller.user.clone(),
                class,
                risk: class.risk().into(),
                confidence: tool.assessment.confidence,
                runs_any_code: tool.assessment.runs_any_code,
                evidence: tool.assessment.evidence.clone(),
                description: description
                    .map(|text| text::clipped(&text, MAX_DESCRIPTION_BYTES).into()),
                arguments: tool.latest().and_then(|latest| latest.argument_names()),
                verdict: standing.verdict,
                rule: standing.rule,
                would: standing.would,
                hash: tool.latest().map(|latest| latest.hash.clone()),
                diff: tool.diff().cloned(),
                findings,
            });
        }
    }
    views.sort_by(|one, other| {
        (&one.server, &one.name, one.uid).cmp(&(&other.server, &other.name, other.uid))
    });
    views
}
