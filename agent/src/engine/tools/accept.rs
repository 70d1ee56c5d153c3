//! Accepts a tool's changed definition.

use mcpfence_core::record::{Event, Party, ToolsAccepted};

use super::inventory::{InventoryEntry, Tool};
use crate::engine::approvals::approver::may_accept;
use crate::engine::shared::Engine;
use crate::engine::view::{Acceptance, ActionError, ToolView, Viewer};

impl Engine {
    /// Makes the latest definitions the accepted ones, and gives those tools as they were.
    pub fn accept(&self, which: &Acceptance, by: &Viewer) -> Result<Vec<ToolView>, ActionError> {
        let fits = |wanted: &Option<String>, value: &str| {
            wanted.as_deref().is_none_or(|wanted| wanted == value)
        };
        let mut chosen = self.tools(by);
        chosen.retain(|tool| {
            tool.diff.is_some()
                && fits(&which.server, tool.server.as_str())
                && fits(&which.tool, &tool.name)
                && fits(&which.user, tool.user.as_deref().unwrap_or_default())
        });
        narrow(
            &mut chosen,
            |_| true,
            ActionError::NotFound,
            "no such tool has a changed definition",
        )?;
        let is_seen = |tool: &ToolView| fits(&which.hash, tool.hash.as_deref().unwrap_or_default());
        narrow(
            &mut chosen,
            is_seen,
            ActionError::Conflict,
            "the definition has changed again; look at the new diff",
        )?;
        let (current, mut inventory) = (self.0.policy.current(), self.0.inventory.lock());
        let may = |tool: &ToolView| {
            inventory
                .server(tool.uid, &tool.server)
                .is_some_and(|server| {
                    may_accept(
                        by,
                        &current
                            .select(
                                &server.sighting.names(&tool.server),
                                &server.sighting.caller,
                                None,
                            )
                            .0,
                        tool.uid,
                    )
                })
        };
        let who =
            "only root, or another user in the pinning file's `approvers`, may accept a change";
        narrow(&mut chosen, may, ActionError::Forbidden, who)?;
        chosen.retain(|view| {
            let server = inventory.server(view.uid, &view.server);
            let key = (view.name.clone(), view.code.clone());
            let tool = server.and_then(|server| server.tools.get(&key));
            let tool = tool
                .filter(|tool| tool.changed.as_ref().map(|new| &new.hash) == view.hash.as_ref());
            let Some(tool) = tool else {
                return false;
            };
            let tool = Tool::new(
                tool.code.clone(),
                tool.assessment.clone(),
                tool.changed.clone(),
                None,
            );
            let (server, name) = (view.server.clone(), view.name.clone());
            inventory.commit([InventoryEntry::Tool {
                uid: view.uid,
                server,
                name,
                tool,
                replaces: None,
            }]);
            true
        });
        drop(inventory);
        self.0.list_reviews.send_replace(());
        for tool in &chosen {
            self.0.record(Event::ToolsAccepted(ToolsAccepted {
                party: Party {
                    uid: tool.uid,
                    user: tool.user.clone(),
                    server: Some(tool.server.to_string()),
                    session: None,
                },
                tool: tool.name.clone(),
                new: tool.hash.clone().unwrap_or_default(),
                by: by.user.clone(),
                by_uid: Some(by.uid),
            }));
        }
        Ok(chosen)
    }
}

fn narrow(
    tools: &mut Vec<ToolView>,
    keep: impl Fn(&ToolView) -> bool,
    error: fn(String) -> ActionError,
    message: &str,
) -> Result<(), ActionError> {
    tools.retain(keep);
    if tools.is_empty() {
        Err(error(message.into()))
    } else {
        Ok(())
    }
}
