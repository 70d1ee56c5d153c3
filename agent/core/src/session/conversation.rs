//! The requests that wait for a reply.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::audience::{Audience, Outlet};
use super::origin::Origin;
use crate::judge::{Judge, Outcome, Ticket};
use crate::wire::{Id, IdKey, Limits, Summary};

/// Past this, the oldest request is given up as unanswered. Its reply is still relayed.
pub(super) const MAX_OPEN: usize = 4096;
/// Past this, the oldest call's retry is charged as a new call.
const MAX_RETRIES_DUE: usize = 64;
/// Without a cap, a server could do the work and ask for input every time.
const MAX_FREE_ROUNDS: u8 = 32;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct OpenRequest {
    pub(super) id: IdKey,
    pub(super) origin: Origin,
    pub(super) awaited: Awaited,
    /// Kept only while the server's replies are screened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool: Option<String>,
}

/// A server's request that the client has yet to answer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ServerRequest {
    pub(super) id: IdKey,
    /// The error is what the server is told.
    pub(super) ticket: Result<Ticket, String>,
}

/// The call that a reply answers.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Subject {
    /// As the server wrote it.
    pub(super) id: String,
    pub(super) seq: u64,
    pub(super) tool: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Awaited {
    Call {
        ticket: Ticket,
        /// A subscription has a ticket for each resource, and one reply ends them all.
        ends_with_next: bool,
        fingerprint: [u8; 16],
    },
    List,
    Hello,
}

/// A message whose content we need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Wanted {
    List,
    Hello,
    Subscription,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Conversation {
    pub(super) limits: Limits,
    open: VecDeque<OpenRequest>,
    /// Spares each reply a search of `open` for lists.
    open_not_calls: usize,
    /// Fingerprints of the calls that the server answered with `input_required`.
    pub(super) retries_due: VecDeque<[u8; 16]>,
    /// How often each of the latest continued calls has been continued since it was paid for.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    rounds: VecDeque<([u8; 16], u8)>,
    /// Requests may be open that we know nothing of.
    lost_track: bool,
    pub(super) client_introduced: bool,
    #[serde(default, skip_serializing_if = "Audience::is_empty")]
    pub(super) audience: Audience,
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub(super) server_requests: VecDeque<ServerRequest>,
}

impl Conversation {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            open: VecDeque::new(),
            open_not_calls: 0,
            retries_due: VecDeque::new(),
            rounds: VecDeque::new(),
            lost_track: false,
            client_introduced: false,
            audience: Audience::default(),
            server_requests: VecDeque::new(),
        }
    }

    /// For a session whose open requests are unknown: any result with tools counts as a list.
    pub fn recovered(limits: Limits) -> Self {
        Self {
            lost_track: true,
            ..Self::new(limits)
        }
    }

    /// Whether the response to `origin` should hold a list of tools.
    pub fn awaits_list_for(&self, origin: Origin) -> bool {
        let is_its_list = |open: &OpenRequest| open.origin == origin && open.is_list();
        self.open_not_calls > 0 && self.open.iter().any(is_its_list)
    }

    /// Ends the requests from `origin`, for which no reply can come any more.
    pub fn abandon(&mut self, origin: Origin, outcome: Outcome, judge: &mut dyn Judge) {
        self.audience.abandon(origin);
        while self
            .end_oldest(|open| open.origin == origin, outcome, judge)
            .is_some()
        {}
    }

    /// Reports that the server sent the calls from `origin` back unrun.
    pub fn turn_back(&self, origin: Origin, judge: &mut dyn Judge) {
        for ticket in self.tickets(|open| open.origin == origin) {
            judge.turned_back(ticket);
        }
    }

    /// Ends every open call as unanswered.
    pub fn close(&mut self, judge: &mut dyn Judge) {
        self.close_server_requests(judge);
        while self
            .end_oldest(|_| true, Outcome::Unanswered, judge)
            .is_some()
        {}
    }

    pub(super) fn expect(
        &mut self,
        id: IdKey,
        origin: Origin,
        awaited: Awaited,
        judge: &mut dyn Judge,
    ) {
        let open = OpenRequest {
            id,
            origin,
            awaited,
            tool: None,
        };
        if self.open.len() >= MAX_OPEN {
            self.lost_track |= self.open.front().is_some_and(OpenRequest::is_list);
            self.end_oldest(|_| true, Outcome::Unanswered, judge);
        }
        self.open_not_calls += usize::from(!open.is_call());
        self.open.push_back(open);
    }

    /// Names the tool of the latest request.
    pub(super) fn name_tool(&mut self, name: &str) {
        const MAX_NAME_BYTES: usize = 512;
        if let Some(open) = self.open.back_mut() {
            open.tool = Some(crate::text::clipped(name, MAX_NAME_BYTES).to_owned());
        }
    }

    /// The open call with this id, unless several requests have it.
    pub(super) fn subject(&self, id: Id<'_>, origin: Option<Origin>) -> Option<Subject> {
        let key = id.key();
        let mut fitting = self
            .open
            .iter()
            .filter(|open| open.id == key && origin.is_none_or(|origin| open.origin == origin));
        let open = fitting.next().filter(|_| fitting.next().is_none())?;
        let Awaited::Call { ticket, .. } = open.awaited else {
            return None;
        };
        Some(Subject {
            id: id.raw().to_owned(),
            seq: ticket.seq,
            tool: open.tool.clone(),
        })
    }

    /// A cancelled list stays open, since its late reply must still be filtered.
    pub(super) fn cancel(&mut self, id: IdKey, judge: &mut dyn Judge) {
        self.end_oldest(
            |open| open.id == id && open.is_call(),
            Outcome::Cancelled,
            judge,
        );
    }

    /// Pairs a server's message with its request, if it is a reply.
    pub(super) fn replied(
        &mut self,
        reply: &Summary,
        origin: Option<Origin>,
        judge: &mut dyn Judge,
    ) -> Option<Wanted> {
        if let Some(kind) = reply.request() {
            judge.asked(kind);
        }
        let id = reply.id().map(|id| id.key());
        if reply.is_about_subscription() && self.audience.has_subscriptions() {
            return Some(Wanted::Subscription);
        }
        if let Some(id) = id
            && reply.outcome().is_some()
        {
            self.audience.unsubscribe(id, origin);
        }
        let is_answered = |open: &OpenRequest| {
            Some(open.id) == id && origin.is_none_or(|origin| open.origin == origin)
        };
        if reply.has_tools()
            && reply.outcome().is_some()
            && self
                .end_oldest(
                    |open| is_answered(open) && open.is_list(),
                    Outcome::Ok,
                    judge,
                )
                .is_some()
        {
            return Some(Wanted::List);
        }
        // Of calls that share an id, we cannot tell which one is meant.
        if reply.needs_visit()
            && let [ticket] = self.tickets(is_answered)[..]
        {
            judge.turned_back(ticket);
        }
        let paired = reply.outcome().and_then(|outcome| {
            self.end_oldest(|open| is_answered(open) && !open.is_list(), outcome, judge)
                .or_else(|| self.end_oldest(is_answered, outcome, judge))
        });
        match paired {
            Some(Awaited::Hello) => Some(Wanted::Hello),
            Some(_) => None,
            // Servers round large ids and turn strings into numbers, and clients undo it.
            None if reply.has_tools() => Some(Wanted::List),
            None => None,
        }
    }

    pub(super) fn awaits_any(&self) -> bool {
        !self.open.is_empty()
    }

    pub(super) fn awaits_list(&self) -> bool {
        self.open_not_calls > 0 && self.open.iter().any(OpenRequest::is_list)
    }

    pub fn awaits_hello(&self) -> bool {
        let is_hello = |open: &OpenRequest| matches!(open.awaited, Awaited::Hello);
        self.open_not_calls > 0 && self.open.iter().any(is_hello)
    }

    pub(super) fn may_see_list(&self) -> bool {
        self.lost_track || self.awaits_list()
    }

    fn tickets(&self, fits: impl Fn(&OpenRequest) -> bool) -> Vec<Ticket> {
        let fitting = self.open.iter().filter(|open| fits(open));
        let tickets = fitting.filter_map(|open| match open.awaited {
            Awaited::Call { ticket, .. } => Some(ticket),
            Awaited::List | Awaited::Hello => None,
        });
        tickets.collect()
    }

    /// Ends the oldest request that fits.
    fn end_oldest(
        &mut self,
        fits: impl Fn(&OpenRequest) -> bool,
        outcome: Outcome,
        judge: &mut dyn Judge,
    ) -> Option<Awaited> {
        const IDLE_CAPACITY: usize = 8;
        let index = self.open.iter().position(fits)?;
        loop {
            let OpenRequest {
                id,
                origin,
                awaited,
                ..
            } = self.open.remove(index)?;
            if self.open.is_empty() {
                self.open.shrink_to(IDLE_CAPACITY);
            }
            let Awaited::Call {
                ticket,
                ends_with_next,
                fingerprint,
            } = awaited
            else {
                self.open_not_calls = self.open_not_calls.saturating_sub(1);
                return Some(awaited);
            };
            judge.finished(ticket, outcome);
            if !ends_with_next {
                let is_shared = self.disown_retries(id, origin);
                if outcome == Outcome::InputRequired && !is_shared {
                    self.expect_retry(fingerprint);
                }
                return Some(awaited);
            }
        }
    }

    /// Replies to calls that share an id cannot be told apart, so none earns a free retry.
    /// Returns whether there are such calls.
    fn disown_retries(&mut self, id: IdKey, origin: Origin) -> bool {
        let mut is_shared = false;
        for open in self
            .open
            .iter_mut()
            .filter(|open| (open.id, open.origin) == (id, origin))
        {
            if let Awaited::Call { fingerprint, .. } = &mut open.awaited {
                *fingerprint = [0; 16];
                is_shared = true;
            }
        }
        is_shared
    }

    pub(super) fn count_round(&mut self, fingerprint: [u8; 16], is_retry: bool) {
        let count = self.rounds_of(fingerprint);
        self.rounds.retain(|(other, _)| *other != fingerprint);
        if is_retry {
            self.rounds.truncate(MAX_RETRIES_DUE - 1);
            self.rounds
                .push_front((fingerprint, count.saturating_add(1)));
        }
    }

    fn rounds_of(&self, fingerprint: [u8; 16]) -> u8 {
        let found = self.rounds.iter().find(|(other, _)| *other == fingerprint);
        found.map_or(0, |(_, count)| *count)
    }

    fn expect_retry(&mut self, fingerprint: [u8; 16]) {
        if self.rounds_of(fingerprint) >= MAX_FREE_ROUNDS {
            return;
        }
        if self.retries_due.len() >= MAX_RETRIES_DUE {
            self.retries_due.pop_front();
        }
        self.retries_due.push_back(fingerprint);
    }

    /// Whether the request `origin` subscribed to changes of the list of tools.
    pub fn is_subscription(&self, origin: Origin) -> bool {
        self.audience.is_subscription(origin)
    }

    /// The notifications to send on `outlet`, if the tools that the session may see have changed.
    pub fn list_changes(&mut self, outlet: Outlet, judge: &mut dyn Judge) -> Vec<Vec<u8>> {
        self.audience.list_changes(outlet, judge)
    }
}

impl OpenRequest {
    fn is_call(&self) -> bool {
        matches!(self.awaited, Awaited::Call { .. })
    }

    fn is_list(&self) -> bool {
        matches!(self.awaited, Awaited::List)
    }
}
