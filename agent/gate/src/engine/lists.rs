//! Takes in a server's list of tools, and decides which of them the client is shown.

use std::sync::Arc;

use jiff::Timestamp;
use mcpfence_core::json::Json;
use mcpfence_core::poison;
use mcpfence_core::record::{Event, ToolChange};

use super::policy::in_force::Selected;
use super::session::Session;
use super::shared::Shared;
use super::tools::inventory::Inventory;
use super::tools::pins::{self, Pins};
use super::tools::unread::UnreadTool;

impl Session {
    /// Returns whether the client may see it.
    pub(super) fn take_in_listed(&mut self, name: &str, tool: Json<'_>) -> bool {
        let now = Timestamp::now();
        let selected = self.refresh();
        if self.leave_unread(&selected, name, tool, now) {
            return !selected.hides(name, false, now);
        }
        // It may mimic one of those that were left, or be a later definition of one.
        let info = &self.open.info;
        if poison::lookalikes(name).next().is_some()
            || self.shared.unread_tools.may_have_any_of_server(info)
        {
            self.shared.read_tools_of(info.caller.uid);
        }
        let listed = self.pins.listed(&self.shared, &self.open.info, name, tool);
        let mut is_shown = !selected.hides(name, listed.changed, now);
        if !listed.suspicions.is_empty() {
            is_shown &= !selected.hides_poisoned(now);
            self.record_poison(&selected, name, &listed.suspicions);
        }
        if let Some(mut change) = listed.change {
            change.pinned = listed.changed && selected.pinning(now).next().is_some();
            self.shared.record_change(change);
        }
        is_shown
    }

    /// A pin must be stored before its tool is shown, and a change or a finding recorded.
    fn leave_unread(
        &self,
        selected: &Selected,
        name: &str,
        tool: Json<'_>,
        now: Timestamp,
    ) -> bool {
        if selected.pin_rule(now).is_some()
            || pins::is_known(&self.shared.inventory, &self.open.info, name)
        {
            return false;
        }
        if selected.remedy_for_poison(now).is_some()
            && (poison::lookalikes(name).next().is_some() || !poison::check(tool).is_empty())
        {
            return false;
        }
        self.shared.unread_tools.add(UnreadTool {
            session: Arc::clone(&self.open),
            blanket: self.pins.blanket,
            definition: tool.raw().to_owned(),
        })
    }
}

impl Shared {
    pub(super) fn read_tools_of(&self, user: Option<u32>) {
        self.unread_tools.drain(user, |unread| {
            if let Ok(tool) = Json::parse_lenient(unread.definition.as_bytes())
                && let Some(name) = tool.get("name").and_then(Json::as_str)
            {
                let mut pins = Pins::default();
                pins.blanket = unread.blanket;
                // Two sessions can each have been the first to list it.
                let listed = pins.listed(self, &unread.session.info, &name, tool);
                if let Some(change) = listed.change {
                    self.record_change(change);
                } else if !listed.suspicions.is_empty() {
                    // The policy may have come to hide such tools since it was left.
                    self.list_reviews.send_replace(());
                }
            }
        });
    }

    pub(super) fn read_all_tools(&self) {
        for user in self.unread_tools.users() {
            self.read_tools_of(user);
        }
    }

    /// With every tool that a client has been shown.
    pub(super) fn whole_inventory(&self) -> Inventory {
        self.read_all_tools();
        self.inventory.copy()
    }

    fn record_change(&self, change: ToolChange) {
        self.record(Event::ToolChanged(change));
        self.list_reviews.send_replace(());
    }
}
