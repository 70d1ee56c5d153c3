//! Builds the views.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::identity::ServerName;
use mcpfence_core::policy::{Owner, Policy, Selection};
use mcpfence_core::text;

use super::approvals::approver::may_accept;
use super::approvals::webhook::Webhook;
use super::limits::fleet::Fleet;
use super::policy::in_force::InForce;
use super::shared::Engine;
use super::store::damage;
use super::store::state_log::{DIRECTORY, StateLog};
use super::tools::inventory::{Inventory, Sighting, Tool};
use super::view::{Coverage, LimitView, ServerView, SessionView, Status, ToolView, Viewer};

const MAX_DESCRIPTION_BYTES: usize = 200;

/// What `servers` and `tools` would show, from a state directory with no daemon.
pub fn saved_inventory(
    state_dir: &Path,
    policy: &Policy,
) -> anyhow::Result<(Vec<ServerView>, Vec<ToolView>)> {
    anyhow::ensure!(
        state_dir.is_dir(),
        "{} is not a directory",
        state_dir.display()
    );
    let inventory = StateLog::<Inventory>::read_only(&state_dir.join(DIRECTORY))?;
    let (policy, root) = (InForce::of(policy.clone()), Viewer::root());
    let seen = copy(&inventory, &root, true);
    Ok((servers(&seen, &policy, &root), tools(&seen, &policy, &root)))
}

impl Engine {
    pub fn status(&self) -> Status {
        let shared = &self.0;
        let totals = shared.totals.lock().clone();
        let sessions = shared.sessions.lock().len() as u64;
        let approvals_pending = shared.approvals.lock().pending() as u64;
        let inventory = shared.inventory.lock();
        let tools_changed = inventory
            .users
            .values()
            .map(|holdings| holdings.changed as u64)
            .sum();
        drop(inventory);
        Status {
            policy: shared.policy.status(),
            sessions,
            approvals_pending,
            tools_changed,
            state_errors: shared.counters.errors()
                + shared.history.errors()
                + shared.inventory.errors()
                + shared.approvals.errors()
                + shared.overlays.errors(),
            damaged_state: damage::copies_in(&shared.directory),
            webhook_failures: shared.webhook.as_ref().map_or(0, Webhook::failures),
            fleet: shared.fleet.as_ref().map(Fleet::status),
            ..totals
        }
    }

    /// Oldest first.
    pub fn sessions(&self, viewer: &Viewer) -> Vec<SessionView> {
        let policy = self.0.policy.current();
        let mut sessions: Vec<_> = self.0.sessions.lock().values().cloned().collect();
        sessions.retain(|open| viewer.sees(open.info.caller.uid));
        sessions.sort_by_key(|open| open.info.started);
        let views = sessions.iter().map(|open| {
            let (info, tally) = (open.info.clone(), open.tally.lock().clone());
            let (selection, _) = policy.select(&info.names(), &info.caller, info.server_process);
            SessionView {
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
        let seen = copy(&self.0.inventory.lock(), viewer, false);
        let mut views = servers(&seen, &self.0.policy.current(), viewer);
        let sessions = self.0.sessions.lock();
        for open in sessions
            .values()
            .filter(|open| viewer.sees(open.info.caller.uid))
        {
            if let Ok(at) = views.binary_search_by(|view| view.name.cmp(&open.info.server)) {
                views[at].sessions += 1;
            }
        }
        views
    }

    /// The viewer's own tools, and the changes that they may accept.
    pub fn tools(&self, viewer: &Viewer) -> Vec<ToolView> {
        let seen = copy(&self.0.inventory.lock(), viewer, true);
        tools(&seen, &self.0.policy.current(), viewer)
    }

    /// The fullest first.
    pub fn limits(&self, viewer: &Viewer) -> Vec<LimitView> {
        let policy = self.0.policy.current();
        let mut limits: HashMap<_, Vec<_>> = HashMap::new();
        for file in policy.policies().flat_map(Policy::files) {
            for (limit, counter) in file.limits() {
                limits.entry(counter.key.as_str()).or_default().push((
                    file.enforced(),
                    limit,
                    counter,
                ));
            }
        }
        let mut views = Vec::new();
        let own_sessions: HashSet<_> = self
            .sessions(viewer)
            .into_iter()
            .map(|session| session.id)
            .collect();
        let is_shown = |owner: &Owner| match owner {
            Owner::Grant { uid, .. } => viewer.sees(*uid),
            Owner::Session(id) => own_sessions.contains(id),
            Owner::Host | Owner::Fleet => viewer.sees_all,
        };
        for (owner, key, seconds, used) in self.0.counters.usage(is_shown) {
            let (uid, server, session) = self.identify(&owner);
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
                user: server.as_ref().and_then(|server| {
                    self.0
                        .inventory
                        .lock()
                        .server(uid, server)?
                        .sighting
                        .caller
                        .user
                        .clone()
                }),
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
            other
                .share
                .total_cmp(&one.share)
                .then(one.rule.cmp(&other.rule))
        });
        views
    }

    fn identify(&self, owner: &Owner) -> (Option<u32>, Option<ServerName>, Option<String>) {
        match owner {
            Owner::Grant { uid, server, .. } => (*uid, server.clone(), None),
            Owner::Session(id) => {
                let open = self.0.sessions.lock().get(id).cloned();
                let uid = open.as_ref().and_then(|open| open.info.caller.uid);
                (
                    uid,
                    open.map(|open| open.info.server.clone()),
                    Some(id.clone()),
                )
            }
            Owner::Host | Owner::Fleet => (None, None, None),
        }
    }
}

/// One user's server, copied so that no call waits while a view is built.
struct Seen {
    name: ServerName,
    sighting: Sighting,
    tool_count: usize,
    tools: Vec<(String, Arc<Tool>)>,
}

/// Of other users, only the changed tools, which the viewer may have the right to accept.
fn copy(inventory: &Inventory, viewer: &Viewer, with_tools: bool) -> Vec<Seen> {
    let users = inventory.users.iter();
    let users =
        users.filter(|(uid, holdings)| viewer.sees(**uid) || (with_tools && holdings.changed > 0));
    let seen = users
        .flat_map(|(_, holdings)| &holdings.servers)
        .map(|(name, server)| {
            let is_own = viewer.sees(server.sighting.caller.uid);
            let tools = server.tools.iter().take_while(|_| with_tools);
            let tools = tools.filter(|(_, tool)| is_own || tool.changed.is_some());
            Seen {
                name: name.clone(),
                sighting: server.sighting.clone(),
                tool_count: server.tools.len(),
                tools: tools
                    .map(|((name, _), tool)| (name.clone(), Arc::clone(tool)))
                    .collect(),
            }
        });
    seen.collect()
}

fn coverage(selection: &Selection) -> (Coverage, Option<String>) {
    let reason = match selection.files().next() {
        _ if selection.enforces() => return (Coverage::Enforced, None),
        Some(_) => "the files that apply only observe",
        None => "no policy file applies",
    };
    (Coverage::Observed, Some(reason.into()))
}

/// In the order of their names.
fn servers(seen: &[Seen], policy: &InForce, viewer: &Viewer) -> Vec<ServerView> {
    let mut views = BTreeMap::new();
    for Seen {
        name,
        sighting,
        tool_count,
        ..
    } in seen
        .iter()
        .filter(|seen| viewer.sees(seen.sighting.caller.uid))
    {
        let view = views.entry(name).or_insert_with(|| ServerView {
            name: name.clone(),
            former_names: Vec::new(),
            self_reported: None,
            users: Vec::new(),
            transports: Vec::new(),
            files: Vec::new(),
            coverage: Coverage::Enforced,
            reason: None,
            misses: 0,
            sessions: 0,
            tools: 0,
            first_seen: sighting.first_seen,
            last_seen: sighting.last_seen,
        });
        let (selection, _) = policy.select(&sighting.names(name), &sighting.caller, None);
        let (coverage, reason) = match &sighting.uncovered {
            Some(reason) => (Coverage::NotCovered, Some(reason.clone())),
            None => coverage(&selection),
        };
        if coverage > view.coverage {
            (view.coverage, view.reason) = (coverage, reason);
        }
        view.self_reported = view
            .self_reported
            .take()
            .or_else(|| sighting.self_reported.clone());
        let former_names = sighting.former_names.iter().cloned();
        merge(
            &mut view.former_names,
            former_names.filter(|it| !it.may_hold_secret()),
        );
        merge(&mut view.users, sighting.caller.user.clone());
        merge(&mut view.transports, sighting.transports.iter().copied());
        merge(
            &mut view.files,
            selection.files().map(|file| file.name().into()),
        );
        view.misses += sighting.misses;
        view.tools = view.tools.max(*tool_count as u64);
        view.first_seen = view.first_seen.min(sighting.first_seen);
        view.last_seen = view.last_seen.max(sighting.last_seen);
    }
    views.into_values().collect()
}

fn merge<T: Ord>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    list.extend(more);
    list.sort();
    list.dedup();
}

fn tools(seen: &[Seen], policy: &InForce, viewer: &Viewer) -> Vec<ToolView> {
    let now = Timestamp::now();
    let mut views = Vec::new();
    for server in seen {
        let caller = &server.sighting.caller;
        let (selection, _) = policy.select(&server.sighting.names(&server.name), caller, None);
        let may_accept = may_accept(viewer, &selection, caller.uid);
        for (name, tool) in &server.tools {
            let (class, changed) = (tool.assessment.class, tool.changed.is_some());
            if !(viewer.sees(caller.uid) || (changed && may_accept)) {
                continue;
            }
            let standing = selection.standing(name, class, changed, now);
            let description = tool.latest().and_then(|latest| latest.description());
            views.push(ToolView {
                name: name.clone(),
                server: server.name.clone(),
                code: tool.code.clone(),
                uid: caller.uid,
                user: caller.user.clone(),
                class,
                risk: class.risk().into(),
                evidence: tool.assessment.evidence.clone(),
                description: description
                    .map(|text| text::clipped(&text, MAX_DESCRIPTION_BYTES).into()),
                arguments: tool.latest().and_then(|latest| latest.argument_names()),
                verdict: standing.verdict,
                rule: standing.rule,
                would: standing.would,
                hash: tool.latest().map(|latest| latest.hash.clone()),
                diff: tool.diff().cloned(),
            });
        }
    }
    views.sort_by(|one, other| {
        (&one.server, &one.name, one.uid).cmp(&(&other.server, &other.name, other.uid))
    });
    views
}
