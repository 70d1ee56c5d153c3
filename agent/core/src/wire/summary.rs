//! What a message is, and to which request it replies, learnt as it streams past.

use serde::{Deserialize, Serialize};

use super::Id;
use super::scanner::{JsonScanner, ScanEvent, text_of};
use crate::json::Json;
use crate::judge::{CallKind, Outcome};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    #[serde(with = "crate::wire::compact")]
    id: Vec<u8>,
    has_version: bool,
    has_method: bool,
    has_result: bool,
    has_error: bool,
    has_tools: bool,
    tool_error: bool,
    input_required: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    needs_visit: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_about_subscription: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    asks: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<CallKind>,
}

impl Summary {
    pub fn id(&self) -> Option<Id<'_>> {
        Id::new(Json::parse_lenient(&self.id).ok()?)
    }

    pub fn has_method(&self) -> bool {
        self.has_method
    }

    /// Whether it looks like the result of `tools/list`.
    pub fn has_tools(&self) -> bool {
        self.has_tools
    }

    /// Whether it is the error by which a server has the user visit a URL, and then wants the
    /// request again.
    pub fn needs_visit(&self) -> bool {
        self.needs_visit && self.outcome() == Some(Outcome::Error)
    }

    /// Whether it is a notification by which a server starts or ends a subscription.
    pub(crate) fn is_about_subscription(&self) -> bool {
        self.is_about_subscription
    }

    pub(crate) fn has_version(&self) -> bool {
        self.has_version
    }

    /// Whether it asks the client for something that a policy can govern.
    pub(crate) fn asks(&self) -> bool {
        self.asks
    }

    /// What it asks for, if it is a request of its own and not part of a result.
    pub(crate) fn request(&self) -> Option<CallKind> {
        self.request
    }

    /// Whether it has shown itself to be a reply that asks for nothing.
    pub(crate) fn is_plain_reply(&self) -> bool {
        (self.has_result || self.has_error) && !self.asks && !self.input_required
    }

    /// `None` for a request, a notification or a line of a JSON log.
    pub fn outcome(&self) -> Option<Outcome> {
        if self.has_method || !self.has_version {
            None
        } else if self.has_error {
            Some(Outcome::Error)
        } else if self.input_required {
            Some(Outcome::InputRequired)
        } else if self.tool_error {
            Some(Outcome::ToolError)
        } else {
            self.has_result.then_some(Outcome::Ok)
        }
    }

    fn note(&mut self, parent: Option<&[u8]>, key: &[u8], value: &[u8]) {
        self.asks |= match parent {
            None if key.eq_ignore_ascii_case(b"method") => {
                let method = text_of(value);
                let method = str::from_utf8(&method).unwrap_or_default();
                self.request = CallKind::of_server_request(method);
                self.request.is_some()
            }
            Some(b"result") => key.eq_ignore_ascii_case(b"inputRequests") && value == b"{",
            _ => false,
        };
        match (parent, key) {
            (None, b"id") => value.clone_into(&mut self.id),
            (None, b"jsonrpc") => self.has_version = true,
            (None, b"method") => {
                self.has_method |= value != b"null";
                self.is_about_subscription = matches!(
                    &*text_of(value),
                    b"notifications/subscriptions/acknowledged" | b"notifications/cancelled"
                );
            }
            (None, b"result") => self.has_result = true,
            (None, b"error") => self.has_error = value != b"null",
            (Some(b"error"), b"code") => self.needs_visit = value == b"-32042",
            (Some(b"result"), b"tools") => self.has_tools |= value == b"[",
            (Some(b"result"), b"isError") => self.tool_error = value == b"true",
            (Some(b"result"), b"resultType") => {
                self.input_required = *text_of(value) == *b"input_required"
            }
            (None, other) => self.has_method |= other.eq_ignore_ascii_case(b"method"),
            _ => {}
        }
    }

    fn clear(&mut self) {
        let mut id = std::mem::take(&mut self.id);
        id.clear();
        *self = Self {
            id,
            ..Self::default()
        };
    }
}

/// Summarises the messages of one payload after another.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Summarizer {
    scanner: JsonScanner,
    current: Summary,
}

impl Summarizer {
    /// Calls `emit` as each message, or each object of a batch, ends.
    pub fn feed(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Summary)) {
        self.scanner.feed(bytes, &mut |event| match event {
            ScanEvent::Member { parent, key, value } => self.current.note(parent, key, value),
            ScanEvent::EndOfMessage => {
                emit(&self.current);
                self.current.clear();
            }
        });
    }

    /// What has been seen of a message that has not ended.
    pub fn unfinished(&self) -> &Summary {
        &self.current
    }

    pub fn is_batch(&self) -> bool {
        self.scanner.is_batch()
    }

    pub fn is_done(&self) -> bool {
        self.scanner.is_done()
    }

    pub fn is_not_json(&self) -> bool {
        self.scanner.is_not_json()
    }

    pub(crate) fn is_inside_value(&self) -> bool {
        self.scanner.is_inside_value()
    }

    /// Whether an object starts after the payload's JSON has ended.
    pub(crate) fn has_second_object(&self) -> bool {
        self.scanner.has_second_object
    }

    pub fn reset(&mut self) {
        self.scanner.reset();
        self.current.clear();
    }
}
