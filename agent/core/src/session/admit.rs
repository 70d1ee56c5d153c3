//! Judges a client's payload: one message or a batch.

use std::borrow::Cow;
use std::collections::HashSet;

use super::conversation::{Awaited, Conversation};
use super::introduce;
use super::origin::Origin;
use super::refused::RefusedPayload;
use crate::json::{self, Json, Kind};
use crate::judge::{Call, CallKind, Decision, Judge, Outcome, Ticket};
use crate::wire::{self, Flaw, Framing, Limits, Message, Request, Target, reply};

/// What to do with a payload.
#[derive(Debug, PartialEq, Eq)]
pub struct Admission {
    pub forward: Forward,
    /// Our reply to what is not forwarded: one message, or a batch for a batch.
    pub answer: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Forward {
    Unchanged,
    /// A batch of the allowed messages, each as written, or our error in place of a client's reply.
    Part(Vec<u8>),
    Nothing,
}

impl Admission {
    const UNCHANGED: Self = Self {
        forward: Forward::Unchanged,
        answer: None,
    };

    fn answered(answer: Vec<u8>) -> Self {
        Self {
            forward: Forward::Nothing,
            answer: Some(answer),
        }
    }
}

impl Conversation {
    pub fn admit(
        &mut self,
        bytes: &[u8],
        framing: Framing,
        origin: Origin,
        judge: &mut dyn Judge,
    ) -> Admission {
        judge.prepare();
        match wire::check(bytes, framing, self.limits.max_depth) {
            Ok((payload, messages)) => self.admit_all(payload, &messages, origin, judge),
            Err(flaw) => self.admit_flawed(bytes, flaw, origin, judge),
        }
    }

    /// Refuses the payload. If that is only observed, the calls that can be made out in it are
    /// still recorded.
    pub fn admit_flawed(
        &mut self,
        bytes: &[u8],
        flaw: Flaw,
        origin: Origin,
        judge: &mut dyn Judge,
    ) -> Admission {
        if let Some(mut refused) = RefusedPayload::record(flaw, judge) {
            refused.feed(bytes);
            return Admission::answered(refused.answer());
        }
        let text = String::from_utf8_lossy(bytes);
        let Ok(payload) = Json::parse_lenient(text.trim_start_matches('\u{feff}').as_bytes())
        else {
            return Admission::UNCHANGED;
        };
        let messages: Vec<_> = wire::messages(payload)
            .take(wire::MAX_BATCH)
            .map(Message::read)
            .collect();
        self.admit_all(payload, &messages, origin, judge)
    }

    fn admit_all(
        &mut self,
        payload: Json<'_>,
        messages: &[Message<'_>],
        origin: Origin,
        judge: &mut dyn Judge,
    ) -> Admission {
        if payload.kind() != Kind::Array {
            let Some(only) = messages.first() else {
                return Admission::UNCHANGED;
            };
            if let Some(error) = self.client_replied(only, judge) {
                let forward = Forward::Part(error);
                return Admission {
                    forward,
                    answer: None,
                };
            }
            let denial = self.admit_one(only, origin, judge).err();
            return denial.map_or(Admission::UNCHANGED, Admission::answered);
        }
        let mut allowed = Vec::new();
        let mut denials = Vec::new();
        for message in messages {
            if let Some(error) = self.client_replied(message, judge) {
                allowed.push(Cow::Owned(error));
                continue;
            }
            match self.admit_one(message, origin, judge) {
                Ok(()) => allowed.push(Cow::Borrowed(message.whole.raw().as_bytes())),
                Err(denial) => denials.push(denial),
            }
        }
        let mut admission = Admission::UNCHANGED;
        if !denials.is_empty() {
            admission = Admission::answered(reply::batch(&denials));
        }
        let is_changed =
            !denials.is_empty() || allowed.iter().any(|it| matches!(it, Cow::Owned(_)));
        if is_changed && !allowed.is_empty() {
            admission.forward = Forward::Part(reply::batch(&allowed));
        }
        admission
    }

    /// The error is the denial to send.
    fn admit_one(
        &mut self,
        message: &Message<'_>,
        origin: Origin,
        judge: &mut dyn Judge,
    ) -> Result<(), Vec<u8>> {
        let request = message.request();
        if !self.client_introduced
            && let Some(introduction) = introduce::client(&request, message.meta)
        {
            self.client_introduced = true;
            judge.introduced(&introduction);
        }
        let awaited = match request {
            Request::Governed(kind) => return self.admit_call(kind, message, origin, judge),
            Request::ListTools => Awaited::List,
            Request::Hello(_) => Awaited::Hello,
            Request::Cancel(id) => {
                self.cancel(id.key(), judge);
                self.audience.unsubscribe(id.key(), Some(origin));
                return Ok(());
            }
            Request::Other => {
                if let Some(uris) = introduce::roots(message.whole) {
                    judge.roots_listed(uris);
                }
                return Ok(());
            }
        };
        if let Some(id) = message.id().map(wire::Id::key) {
            self.expect(id, origin, awaited, judge);
        }
        Ok(())
    }

    fn admit_call(
        &mut self,
        kind: CallKind,
        message: &Message<'_>,
        origin: Origin,
        judge: &mut dyn Judge,
    ) -> Result<(), Vec<u8>> {
        let fingerprint = message.fingerprint();
        let retried = self
            .retries_due
            .iter()
            .position(|due| message.is_retry && *due == fingerprint);
        let mut tickets = Vec::new();
        let mut uris = HashSet::new();
        for target in message.targets().take(wire::MAX_BATCH) {
            // One approval must be enough for a resource that a subscription lists twice.
            if kind == CallKind::Resource && !uris.insert(target.name.clone()) {
                continue;
            }
            let is_retry = retried.is_some();
            match with_call(kind, message, &target, is_retry, |call| judge.decide(call)) {
                Decision::Forward(ticket) => tickets.push(ticket),
                Decision::Deny { text } => {
                    for ticket in tickets {
                        judge.not_forwarded(ticket);
                        judge.finished(ticket, Outcome::Error);
                    }
                    let id = message.id().map_or("null", wire::Id::raw);
                    if message.wants_task {
                        return Err(reply::denial_as_error(id, &text));
                    }
                    return Err(reply::denial(kind, id, &text));
                }
            }
        }
        if let Some(index) = retried {
            self.retries_due.remove(index);
        }
        self.count_round(fingerprint, retried.is_some());
        let Some(id) = message.id() else {
            finish_all(&tickets, Outcome::Unanswered, judge);
            return Ok(());
        };
        if message.subscribes_to_tools() {
            self.audience.subscribe(id, origin);
        }
        for (index, &ticket) in tickets.iter().enumerate() {
            let ends_with_next = index + 1 < tickets.len();
            let awaited = Awaited::Call {
                ticket,
                ends_with_next,
                fingerprint,
            };
            self.expect(id.key(), origin, awaited, judge);
        }
        if kind == CallKind::Tool
            && judge.screening().is_on()
            && let Some(target) = message.targets().next()
        {
            self.name_tool(&target.name);
        }
        Ok(())
    }
}

/// Whether a line would pass as it is, and cost nothing. Nothing is recorded.
pub(super) fn is_free(line: &[u8], limits: Limits, judge: &mut dyn Judge) -> bool {
    let payload = wire::without_ending(line);
    let checked = wire::check(payload, Framing::Line, limits.max_depth).ok();
    let Some((_, messages)) = checked.filter(|_| payload.len() <= limits.max_message_bytes) else {
        return !judge.enforcing();
    };
    messages.iter().all(|message| {
        let Request::Governed(kind) = message.request() else {
            return true;
        };
        let mut targets = message.targets();
        targets.all(|target| with_call(kind, message, &target, false, |call| judge.is_free(call)))
    })
}

fn with_call<T>(
    kind: CallKind,
    message: &Message<'_>,
    target: &Target<'_>,
    continuation: bool,
    ask: impl FnOnce(&Call<'_>) -> T,
) -> T {
    let mut made_up = Vec::new();
    let mut raw = message.whole.raw().as_bytes();
    let mut args = target.args;
    // The rest of `params` varies between retries, which would keep an approval from fitting.
    if kind == CallKind::Resource {
        made_up.extend(br#"{"uri":"#);
        json::quote(&target.name, &mut made_up);
        made_up.push(b'}');
        args = Json::parse(&made_up).ok();
        // One in a subscription's list is judged as if it had been asked for alone.
        if target.args.is_none() {
            raw = &made_up;
        }
    }
    ask(&Call {
        kind,
        method: &message.method().unwrap_or_default(),
        name: &target.name,
        args,
        id: message.id().map_or("", wire::Id::raw),
        raw,
        continuation,
    })
}

fn finish_all(tickets: &[Ticket], outcome: Outcome, judge: &mut dyn Judge) {
    for &ticket in tickets {
        judge.finished(ticket, outcome);
    }
}
