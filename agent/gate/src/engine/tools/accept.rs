//! Accepts a tool's definition that has changed, or that looks like an attack.

use std::sync::Arc;

use mcpfence_core::identity::ServerName;
use mcpfence_core::record::{Event, Party, ToolsAccepted};

use super::inventory::{InventoryEntry, Server, Tool, ToolKey};
use crate::engine::approvals::approver::may_accept;
use crate::engine::shared::{Engine, Shared};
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
        chosen.retain(|tool| {
            let chosen = ChosenTool {
                uid: tool.uid,
                server: &tool.server,
                key: &(tool.name.clone(), tool.code.clone()),
                hash: tool.hash.as_deref().unwrap_or_default(),
            };
            self.0
                .accept(&chosen, which.findings, &by.user, Some(by.uid))
        });
        self.0.list_reviews.send_replace(());
        Ok(chosen)
    }
}

/// One user's tool, with the definition that is to be accepted.
pub(crate) struct ChosenTool<'a> {
    pub uid: Option<u32>,
    pub server: &'a ServerName,
    pub key: &'a ToolKey,
    pub hash: &'a str,
}

impl Shared {
    pub(crate) fn accept_all_from_bundle(&self) {
        let inventory = self.inventory.copy();
        for (name, server) in inventory.servers() {
            for (key, tool) in &server.tools {
                if let Some(latest) = tool.latest()
                    && (tool.changed.is_some() || !tool.open_suspicions().is_empty())
                {
                    let chosen = ChosenTool {
                        uid: server.sighting.caller.uid,
                        server: name,
                        key,
                        hash: &latest.hash,
                    };
                    self.accept_from_bundle(&chosen, tool.changed.is_some());
                }
            }
        }
    }

    /// For a tool that has changed or has findings. If the bundle in force has accepted it, tells
    /// whether its findings were overridden too.
    pub(crate) fn accept_from_bundle(
        &self,
        chosen: &ChosenTool<'_>,
        is_changed: bool,
    ) -> Option<bool> {
        let bundle = self.policy.current().bundle.clone()?;
        let overrides = bundle
            .acceptance(chosen.server, chosen.hash)?
            .override_findings;
        let by = format!("bundle {}", bundle.serial);
        if (is_changed || overrides) && self.accept(chosen, overrides, &by, None) {
            return Some(overrides);
        }
        None
    }

    /// Returns false if that is no longer the latest definition.
    fn accept(
        &self,
        chosen: &ChosenTool<'_>,
        overrides_findings: bool,
        by: &str,
        by_uid: Option<u32>,
    ) -> bool {
        let (name, code) = chosen.key;
        let mut inventory = self.inventory.lock();
        let Some(server) = inventory.server(chosen.uid, chosen.server) else {
            return false;
        };
        let user = server.sighting.caller.user.clone();
        let Some(known) = server.tools.get(chosen.key) else {
            return false;
        };
        if known.latest().is_none_or(|new| new.hash != chosen.hash) {
            return false;
        }
        let mut tool = Tool::new(
            code.clone(),
            known.assessment.clone(),
            known.latest().cloned(),
        );
        tool.suspicions = known.suspicions.clone();
        tool.is_reviewed = overrides_findings && !tool.suspicions.is_empty();
        inventory.commit([InventoryEntry::Tool {
            uid: chosen.uid,
            server: chosen.server.clone(),
            name: name.clone(),
            tool: Arc::new(tool),
            replaces: None,
        }]);
        drop(inventory);
        self.record(Event::ToolsAccepted(ToolsAccepted {
            party: Party {
                uid: chosen.uid,
                user,
                server: Some(chosen.server.to_string()),
                session: None,
            },
            tool: name.clone(),
            new: chosen.hash.into(),
            by: by.into(),
            by_uid,
        }));
        true
    }
}

fn fits(wanted: &Option<String>, value: Option<&str>) -> bool {
    wanted.iter().all(|it| it == value.unwrap_or_default())
}
