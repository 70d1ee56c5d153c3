//! Says what is in force for a session's server, and what is not.

use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::confine::{ConfinementState, ConfinementView, FileLimit};
use mcpfence_core::identity::SessionInfo;
use mcpfence_core::policy::{Confine, Selection};
use mcpfence_link::confine::Layer;

use super::plan::includes;
use super::state::Confinement;
use crate::engine::open_session::OpenSession;

/// Why no confinement could reach the server. A hosted one needs none.
pub(super) fn obstacle(info: &SessionInfo) -> Option<&'static str> {
    if info.server_process.is_none() && !info.is_hosted() {
        Some("its process cannot be looked at")
    } else if info.server.as_str().starts_with("oci:") && info.container.is_none() {
        Some("it runs in a container, and only its engine's client is governed")
    } else {
        None
    }
}

/// `None` if nothing is asked for, and nothing is in force.
pub(crate) fn of(open: &OpenSession, selection: &Selection) -> Option<ConfinementView> {
    let followed = open.followed.as_ref();
    let state = followed
        .map(|it| it.confinement.lock().clone())
        .unwrap_or_default();
    let in_force = state.in_force.clone().unwrap_or_default();
    let is_limited = !in_force.layers.is_empty() || in_force.network.is_some();
    let mut wanted = selection.confines(Timestamp::now);
    if wanted.is_empty() && !is_limited {
        return None;
    }
    wanted.retain(|rule| rule.enforced);
    let failure = obstacle(&open.info)
        .map(Into::into)
        .or(state.failure.clone());
    let (outcome, reason) = if open.info.is_hosted() {
        (
            ConfinementState::NotApplicable,
            Some("it runs on another host".to_owned()),
        )
    } else if wanted.is_empty() && !is_limited {
        (ConfinementState::Observed, None)
    } else if !wanted.is_empty() && failure.is_some() {
        (ConfinementState::Failed, failure)
    } else if state.has_all(&wanted) {
        (ConfinementState::Confined, None)
    } else {
        (ConfinementState::Pending, None)
    };
    let mut gaps = Vec::new();
    if !in_force.layers.is_empty() && in_force.landlock < 3 {
        gaps.push("before Linux 6.2, it can still truncate any file that its user can".to_owned());
    }
    if !in_force.layers.is_empty() && in_force.landlock < 2 {
        gaps.push("before Linux 5.19, it cannot move a file to another folder".to_owned());
    }
    Some(ConfinementView {
        state: outcome,
        reason,
        files: in_force.layers.iter().map(file_limit).collect(),
        network: in_force
            .network
            .as_ref()
            .map(|it| it.iter().map(ToString::to_string).collect()),
        needs_restart: needs_restart(&state, &wanted),
        gaps,
    })
}

fn file_limit(layer: &Layer) -> FileLimit {
    let granted = |paths: &[String]| {
        let mut paths = paths.to_vec();
        paths.retain(|path| {
            let mut causes = layer.left_out.iter().flat_map(|it| it.strip_prefix(path));
            !causes.any(|it| it.starts_with(": "))
        });
        paths
    };
    FileLimit {
        file: layer.file.clone(),
        read: granted(&layer.read),
        write: granted(&layer.write),
        list: granted(&layer.list),
        left_out: layer.left_out.clone(),
    }
}

/// Whether some layer refuses what every file allows by now.
fn needs_restart(state: &Confinement, wanted: &[Arc<Confine>]) -> bool {
    let mut layers = state.in_force.iter().flat_map(|it| &it.layers);
    let Some(surroundings) = &state.surroundings else {
        return layers.next().is_some() && wanted.iter().all(|rule| rule.files.is_none());
    };
    let wanted = Vec::from_iter(wanted.iter().filter_map(|rule| surroundings.layer(rule)));
    layers.any(|old| !wanted.iter().any(|new| includes(old, new)))
}
