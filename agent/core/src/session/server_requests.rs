//! Judges what a server asks of its client: sampling, elicitation and roots.
//!
//! A denied request goes on as a `ping` with the same id, and the client's answer to that becomes our
//! error. So the error reaches the server on any transport, with the client's own credentials.

use super::conversation::{Conversation, ServerRequest};
use crate::json::{Json, Kind};
use crate::judge::{Call, CallKind, Decision, Judge, Outcome, RefusalRule, Ticket};
use crate::record::{Concern, FindingRecord, Treatment, mask};
use crate::wire::{self, Framing, Id, Message, reply};

/// Past this, the oldest is forgotten. If that was denied, the server gets the answer to the `ping`.
const MAX_OPEN: usize = 256;
const MAX_FIELDS_NAMED: usize = 8;

impl Conversation {
    /// Returns the payload without what is denied, if anything is.
    pub(super) fn judge_server_requests(
        &mut self,
        bytes: &[u8],
        answers_tool: bool,
        judge: &mut dyn Judge,
    ) -> Result<Option<String>, RefusalRule> {
        let text = String::from_utf8_lossy(bytes);
        let checked = wire::check(text.as_bytes(), Framing::Body, self.limits.max_depth);
        let (_, messages) = checked.map_err(|flaw| flaw.rule)?;
        let mut edits = Vec::new();
        for message in messages {
            let id = message.id().map_or("null", Id::raw);
            if message.method().is_some() {
                let Some(ticket) = decide(message.whole, id, judge) else {
                    continue;
                };
                if ticket.is_err() {
                    edits.push((
                        message.whole,
                        format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"ping"}}"#),
                    ));
                }
                self.expect_from_client(message.id(), ticket, judge);
            } else if let Err(why) = decide_input_requests(message.whole, id, judge)? {
                let kind = if answers_tool {
                    CallKind::Tool
                } else {
                    CallKind::Prompt
                };
                let denial = reply::denial(kind, id, &why);
                edits.push((message.whole, String::from_utf8_lossy(&denial).into_owned()));
            }
        }
        if edits.is_empty() {
            return Ok(None);
        }
        Ok(Some(wire::replace_values(&text, &edits)))
    }

    fn expect_from_client(
        &mut self,
        id: Option<Id<'_>>,
        ticket: Result<Ticket, String>,
        judge: &mut dyn Judge,
    ) {
        let mut unanswered = ticket.clone().ok();
        if let Some(id) = id.map(Id::key) {
            self.server_requests.push_back(ServerRequest { id, ticket });
            let is_full = self.server_requests.len() > MAX_OPEN;
            unanswered = self
                .server_requests
                .pop_front_if(|_| is_full)
                .and_then(|it| it.ticket.ok());
        }
        if let Some(ticket) = unanswered {
            judge.finished(ticket, Outcome::Unanswered);
        }
    }

    /// Takes a client's message. Returns what the server is to get in its place, if anything.
    pub(super) fn client_replied(
        &mut self,
        message: &Message<'_>,
        judge: &mut dyn Judge,
    ) -> Option<Vec<u8>> {
        if self.server_requests.is_empty() || message.method().is_some() {
            return None;
        }
        let id = message.id()?;
        let at = self
            .server_requests
            .iter()
            .position(|it| it.id == id.key())?;
        match self.server_requests.remove(at)?.ticket {
            Ok(ticket) if message.whole.get("error").is_some() => {
                judge.finished(ticket, Outcome::Error)
            }
            Ok(ticket) => judge.finished(ticket, Outcome::Ok),
            Err(why) => return Some(reply::denial_as_error(id.raw(), &why)),
        }
        None
    }

    pub(super) fn close_server_requests(&mut self, judge: &mut dyn Judge) {
        for ticket in self
            .server_requests
            .drain(..)
            .filter_map(|it| it.ticket.ok())
        {
            judge.finished(ticket, Outcome::Unanswered);
        }
    }
}

/// From 2026-07-28 on, a server asks in a result. It keeps no state, so only the client need be told.
fn decide_input_requests(
    reply: Json<'_>,
    id: &str,
    judge: &mut dyn Judge,
) -> Result<Result<(), String>, RefusalRule> {
    let Some(result) = reply.get("result") else {
        return Ok(Ok(()));
    };
    let requests = result
        .get("inputRequests")
        .into_iter()
        .flat_map(Json::entries);
    let requests: Vec<_> = requests
        .map(|(_, it)| it)
        .take(wire::MAX_BATCH + 1)
        .collect();
    if requests.len() > wire::MAX_BATCH {
        return Err(RefusalRule::TooLarge);
    }
    if result.has_case_variant("inputRequests")
        || requests
            .iter()
            .any(|it| it.has_case_variant("method") || it.has_case_variant("params"))
    {
        return Err(RefusalRule::AmbiguousKey);
    }
    for request in requests {
        match decide(request, id, judge) {
            Some(Ok(ticket)) => judge.finished(ticket, Outcome::InputRequired),
            Some(Err(why)) => return Ok(Err(why)),
            None => {}
        }
    }
    Ok(Ok(()))
}

/// `None` for a method that no policy governs.
fn decide(request: Json<'_>, id: &str, judge: &mut dyn Judge) -> Option<Result<Ticket, String>> {
    let method = request.get("method")?.as_str()?;
    let kind = CallKind::of_server_request(&method)?;
    let args = request.get("params").filter(|it| it.kind() == Kind::Object);
    let decision = judge.decide(&Call {
        kind,
        method: &method,
        name: &method,
        args,
        id,
        raw: request.raw().as_bytes(),
        continuation: false,
    });
    let ticket = match decision {
        Decision::Forward(ticket) => Ok(ticket),
        Decision::Deny { text } => Err(text),
    };
    let evidence = args.map(credential_fields).unwrap_or_default();
    if kind == CallKind::Elicitation && !evidence.is_empty() {
        judge.found(FindingRecord {
            finding: Concern::CredentialForm,
            tool: Some(method.into_owned()),
            call: ticket.as_ref().ok().map(|it| it.seq),
            action: match ticket {
                Ok(_) => Treatment::Recorded,
                Err(_) => Treatment::Denied,
            },
            evidence,
            ..FindingRecord::default()
        });
    }
    Some(ticket)
}

/// The fields of a form that take a secret, which the protocol forbids.
fn credential_fields(params: Json<'_>) -> Vec<String> {
    let fields = params
        .get("requestedSchema")
        .and_then(|it| it.get("properties"));
    let mut names = Vec::new();
    for (name, field) in fields.into_iter().flat_map(Json::entries) {
        let mut labels = ["title", "format"]
            .iter()
            .filter_map(|key| field.get(key)?.as_str());
        let takes_text = field.get("enum").is_none()
            && field
                .get("type")
                .is_none_or(|it| it.raw() != r#""boolean""#);
        if takes_text && (mask::is_secret_name(&name) || labels.any(|it| mask::is_secret_name(&it)))
        {
            names.push(format!(
                "the field {}",
                crate::text::printable(crate::text::clipped(&name, 128))
            ));
        }
        if names.len() == MAX_FIELDS_NAMED {
            break;
        }
    }
    names
}
