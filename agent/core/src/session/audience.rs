//! Whether and how the client may be told that its list of tools has changed.
//!
//! We promise nothing in the server's name: a client hears from us only where the server has said
//! that it may send the same notification.
//!
//! Up to 2025-11-25, that is `tools.listChanged` in the answer to `initialize`, and the
//! notification goes on stdio or one of the session's GET streams. From 2026-07-28, it is an
//! acknowledged `subscriptions/listen` with `toolsListChanged`, and it goes on each such
//! subscription.

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::json::Json;
use crate::judge::Judge;
use crate::wire::{Id, IdKey, reply};

/// Past this, the oldest subscription hears only from the server.
const MAX_SUBSCRIPTIONS: usize = 64;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Audience {
    /// On [`Outlet::Session`].
    is_due: bool,
    subscriptions: Vec<Subscription>,
}

/// A `subscriptions/listen` that asks for `toolsListChanged`.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Subscription {
    id: IdKey,
    written_id: String,
    origin: Origin,
    is_acknowledged: bool,
    is_due: bool,
}

/// A way to the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlet {
    /// For what nobody asked for, up to 2025-11-25: stdio, or a GET stream.
    Session,
    /// For the subscriptions that this request opened, from 2026-07-28 on.
    Subscriptions(Origin),
}

impl Audience {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn has_subscriptions(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    pub(super) fn subscribe(&mut self, id: Id<'_>, origin: Origin) {
        if self.subscriptions.len() >= MAX_SUBSCRIPTIONS {
            self.subscriptions.remove(0);
        }
        self.subscriptions.push(Subscription {
            id: id.key(),
            written_id: id.raw().to_owned(),
            origin,
            is_acknowledged: false,
            is_due: false,
        });
    }

    /// With no `origin`, the id alone counts.
    pub(super) fn unsubscribe(&mut self, id: IdKey, origin: Option<Origin>) {
        self.subscriptions.retain(|it| !it.is(id, origin));
    }

    pub(super) fn abandon(&mut self, origin: Origin) {
        self.subscriptions.retain(|it| it.origin != origin);
    }

    /// Takes in the notification by which the server acknowledges or cancels a subscription.
    pub(super) fn server_said(&mut self, message: Json<'_>, origin: Option<Origin>) {
        const SUBSCRIPTION_ID: [&str; 3] = ["params", "_meta", reply::SUBSCRIPTION_ID];
        let id = at(message, &["params", "requestId"]).or(at(message, &SUBSCRIPTION_ID));
        let Some(id) = id.and_then(Id::new).map(Id::key) else {
            return;
        };
        if !is_true(message, &["params", "notifications", "toolsListChanged"]) {
            return self.unsubscribe(id, origin);
        }
        for subscription in &mut self.subscriptions {
            subscription.is_acknowledged |= subscription.is(id, origin);
        }
    }

    pub(super) fn is_subscription(&self, origin: Origin) -> bool {
        self.subscriptions.iter().any(|it| it.origin == origin)
    }

    pub(super) fn list_changes(&mut self, outlet: Outlet, judge: &mut dyn Judge) -> Vec<Vec<u8>> {
        let has_capability = judge.has_list_changed_capability();
        if (has_capability || self.has_subscriptions()) && judge.shown_tools_changed() {
            self.is_due = has_capability;
            for subscription in &mut self.subscriptions {
                subscription.is_due = subscription.is_acknowledged;
            }
        }
        let mut notifications = Vec::new();
        if outlet == Outlet::Session && std::mem::take(&mut self.is_due) {
            notifications.push(reply::tools_changed(None));
        }
        for subscription in &mut self.subscriptions {
            if outlet == Outlet::Subscriptions(subscription.origin)
                && std::mem::take(&mut subscription.is_due)
            {
                notifications.push(reply::tools_changed(Some(&subscription.written_id)));
            }
        }
        notifications
    }
}

impl Subscription {
    fn is(&self, id: IdKey, origin: Option<Origin>) -> bool {
        self.id == id && origin.is_none_or(|origin| origin == self.origin)
    }
}

/// Whether an answer to `initialize` has the capability `tools.listChanged`. `None` for an answer
/// to `server/discover`, after which notifications go only to subscriptions.
pub(super) fn list_changed_capability(reply: Json<'_>) -> Option<bool> {
    at(reply, &["result", "protocolVersion"])?;
    Some(is_true(
        reply,
        &["result", "capabilities", "tools", "listChanged"],
    ))
}

fn at<'a>(message: Json<'a>, path: &[&str]) -> Option<Json<'a>> {
    path.iter().try_fold(message, |value, key| value.get(key))
}

fn is_true(message: Json<'_>, path: &[&str]) -> bool {
    at(message, path).and_then(Json::as_bool) == Some(true)
}
