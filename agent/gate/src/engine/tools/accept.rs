//! Accepts a tool's definition that has changed, or that looks like an attack.

use std::sync::Arc;

use mcpfence_core::record::{Event, Party, ToolsAccepted};

use super::inventory::{InventoryEntry, Server, Tool};
use crate::engine::approvals::approver::may_accept;
use crate::engine::shared::Engine;
use crate::engine::view::{Acceptance, ActionError, ToolView, Viewer};

impl Engine {
    /// Makes the latest definitions the accepted ones, and gives those tools as they were.
    pub fn accept(&self, which: &Acceptance, by: &Viewer) -> Result<Vec<ToolView>, ActionError> {
        let mut chosen = self.tools(by);
        chosen.retain(|tool| {
            (tool.diff.is_some() || which.findings && !tool.findings.is_empty())
                && fits(&which.server, Some(tool.server.as_str()))
                && fits(&which.tool, Some(&tool.name))
                && fits(&which.user, tool.user.as_deref())
        });
        if chosen.is_empty() {
            let why = "no such tool has a changed or suspicious definition";
            return Err(ActionError::NotFound(why.into()));
        }
        chosen.retain(|tool| fits(&which.hash, tool.hash.as_deref()));
        if chosen.is_empty() {
            let why = "the definition has changed again; look at the new diff";
            return Err(ActionError::Conflict(why.into()));
        }
        let policy = self.0.policy.current();
        let inventory = self.0.inventory.copy();
        chosen.retain(|tool| {
            let server = inventory.server(tool.uid, &tool.server);
            server.is_some_and(|Server { sighting, .. }| {
                let selection = policy.select_for_seen(&tool.server, sighting);
                may_accept(
                    by,
                    &selection,
                    tool.uid,
                    which.findings && !tool.findings.is_empty(),
                )
            })
        });
        if chosen.is_empty() {
            let why =
                "only root, or another user in the pinning file's `approvers`, may accept a change";
            return Err(ActionError::Forbidden(why.into()));
        }
        chosen.retain(|tool| self.accept_one(tool, which.findings, by));
        self.0.list_reviews.send_replace(());
        Ok(chosen)
    }

    /// Returns false if the definition is no longer the one in the view.
    fn accept_one(&self, view: &ToolView, overrides_findings: bool, by: &Viewer) -> bool {
        let key = (view.name.clone(), view.code.clone());
        let mut inventory = self.0.inventory.lock();
        let server = inventory.server(view.uid, &view.server);
        let Some(tool) = server.and_then(|server| server.tools.get(&key)) else {
            return false;
        };
        if tool.latest().map(|new| &new.hash) != view.hash.as_ref() {
            return false;
        }
        let suspicions = tool.suspicions.clone();
        let mut tool = Tool::new(key.1, tool.assessment.clone(), tool.latest().cloned());
        tool.is_reviewed = overrides_findings && !suspicions.is_empty();
        tool.suspicions = suspicions;
        inventory.commit([InventoryEntry::Tool {
            uid: view.uid,
            server: view.server.clone(),
            name: view.name.clone(),
            tool: Arc::new(tool),
            replaces: None,
        }]);
        drop(inventory);
        self.0.record(Event::ToolsAccepted(ToolsAccepted {
            party: Party {
                uid: view.uid,
                user: view.user.clone(),
                server: Some(view.server.to_string()),
                session: None,
            },
            tool: view.name.clone(),
            new: view.hash.clone().unwrap_or_default(),
            by: by.user.clone(),
            by_uid: Some(by.uid),
        }));
        true
    }
}

fn fits(wanted: &Option<String>, value: Option<&str>) -> bool {
    wanted.iter().all(|it| it == value.unwrap_or_default())
}
