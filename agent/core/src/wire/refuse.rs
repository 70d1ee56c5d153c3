//! Servers disagree on odd input, so only what they all read alike may be judged and forwarded.
//!
//! Some servers ignore the case of keys, so a variant of a key of the envelope or of `params` is
//! refused: one that differs in case, by Unicode folding, or after a NUL. Some break lines at a
//! bare CR, U+0085, U+2028 or U+2029, so on stdio no message may hide behind one. One flawed
//! message spoils its whole batch.

use serde::{Deserialize, Serialize};

use super::id::Id;
use super::message::{Message, SUBSCRIPTIONS_KEY, messages};
use super::method::Method;
use crate::json::{Json, JsonError, Kind};
use crate::judge::{CallKind, RefusalRule};

/// The most messages in a batch, and resources in a subscription: each costs a record.
pub const MAX_BATCH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A line of stdio, without its ending.
    Line,
    /// The body of an HTTP request.
    Body,
}

/// Why a message is refused. The detail never quotes the message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flaw {
    pub rule: RefusalRule,
    pub detail: String,
}

impl Flaw {
    pub fn new(rule: RefusalRule, detail: impl Into<String>) -> Self {
        Self {
            rule,
            detail: detail.into(),
        }
    }

    pub fn too_long(max_bytes: usize) -> Self {
        Self::new(
            RefusalRule::TooLarge,
            format!("a message of more than {max_bytes} bytes"),
        )
    }

    pub fn out_of_memory() -> Self {
        Self::new(
            RefusalRule::TooLarge,
            "more unfinished messages than one user may have buffered",
        )
    }
}

impl From<JsonError> for Flaw {
    fn from(error: JsonError) -> Self {
        let rule = match error {
            JsonError::DuplicateKey(_) => RefusalRule::AmbiguousKey,
            JsonError::TooDeep(_) | JsonError::TooLong => RefusalRule::TooLarge,
            _ => RefusalRule::Malformed,
        };
        Self::new(rule, error.to_string())
    }
}

/// Parses a client's payload and reads its messages. One flawed message spoils its whole batch.
pub fn check(
    bytes: &[u8],
    framing: Framing,
    max_depth: usize,
) -> Result<(Json<'_>, Vec<Message<'_>>), Flaw> {
    let payload = Json::parse_to_depth(bytes, max_depth)?;
    if framing == Framing::Line {
        if memchr::memchr(b'\r', bytes).is_some() {
            return Err(Flaw::new(
                RefusalRule::Malformed,
                "a carriage return inside the line",
            ));
        }
        if hides_a_line(payload.raw()) {
            return Err(Flaw::new(
                RefusalRule::Malformed,
                "a message after a Unicode line separator",
            ));
        }
    }
    let all: Vec<_> = messages(payload)
        .take(MAX_BATCH + 1)
        .map(Message::read)
        .collect();
    match all.len() {
        0 => return Err(unclear("an empty batch")),
        1..=MAX_BATCH => all.iter().try_for_each(check_message)?,
        _ => return Err(too_many("messages in a batch")),
    }
    Ok((payload, all))
}

/// Some line readers also break at NEL, LS and PS, which can stand raw in a string. What follows
/// such a break cannot hold a quoted key, so it is a message only to a parser that takes bare or
/// single-quoted ones. Anything short of that is ordinary text.
fn hides_a_line(text: &str) -> bool {
    if text.is_ascii() {
        return false;
    }
    text.split(['\u{85}', '\u{2028}', '\u{2029}'])
        .skip(1)
        .any(|line| {
            let mut after_method = line
                .match_indices("method")
                .filter_map(|(at, key)| line.get(at + key.len()..));
            line.trim_start().starts_with(['{', '['])
                && after_method.any(|rest| rest.trim_start_matches(['\'', ' ']).starts_with(':'))
        })
}

fn check_message(message: &Message<'_>) -> Result<(), Flaw> {
    if message.whole.kind() != Kind::Object {
        return Err(unclear("a message that is not an object"));
    }
    if let Some(key) = message.imitated_key {
        return Err(case_variant(key));
    }
    if message.method.is_none() {
        return Ok(());
    }
    if message.has_reply_key {
        return Err(unclear("`method` together with `result` or `error`"));
    }
    let name = message
        .method()
        .ok_or_else(|| unclear("a `method` that is not a string"))?;
    let Some(method) = Method::named(&name) else {
        return match Method::resembling(&name) {
            Some(known) => Err(unclear(format!("a variant of the method `{known}`"))),
            None => Ok(()),
        };
    };
    if let Some(key) = message.imitated_param {
        return Err(case_variant(key));
    }
    match method {
        Method::Call(CallKind::Resource) => check_name(message.uri, "params.uri")?,
        Method::Call(_) => {
            check_name(message.name, "params.name")?;
            check_kind(
                message.arguments,
                Kind::Object,
                "`params.arguments` that are not an object",
            )?;
        }
        Method::Listen => check_subscriptions(message)?,
        Method::ListTools | Method::Hello | Method::Cancel => return Ok(()),
    }
    match message.id() {
        Some(_) => Ok(()),
        None => Err(unclear(format!(
            "`{name}` without a string or a number of at most {} bytes as its id",
            Id::MAX_BYTES
        ))),
    }
}

fn check_name(name: Option<Json<'_>>, place: &str) -> Result<(), Flaw> {
    match name.and_then(Json::as_str) {
        None => Err(unclear(format!("no string at `{place}`"))),
        Some(name) if name.contains('\0') => Err(unclear(format!("a NUL in `{place}`"))),
        Some(_) => Ok(()),
    }
}

fn check_kind(value: Option<Json<'_>>, kind: Kind, detail: &str) -> Result<(), Flaw> {
    match value {
        Some(value) if value.kind() != kind => Err(unclear(detail)),
        _ => Ok(()),
    }
}

fn check_subscriptions(message: &Message<'_>) -> Result<(), Flaw> {
    check_kind(
        message.params,
        Kind::Object,
        "`params` that are not an object",
    )?;
    check_kind(
        message.notifications,
        Kind::Object,
        "`params.notifications` that are not an object",
    )?;
    if message
        .notifications
        .is_some_and(|filter| filter.has_case_variant(SUBSCRIPTIONS_KEY))
    {
        return Err(case_variant(SUBSCRIPTIONS_KEY));
    }
    let uris = message.subscriptions();
    check_kind(
        uris,
        Kind::Array,
        "`resourceSubscriptions` that are not an array",
    )?;
    for (index, uri) in uris.into_iter().flat_map(Json::items).enumerate() {
        if index == MAX_BATCH {
            return Err(too_many("resources in a subscription"));
        }
        check_name(Some(uri), "resourceSubscriptions[]")?;
    }
    Ok(())
}

fn unclear(detail: impl Into<String>) -> Flaw {
    Flaw::new(RefusalRule::AmbiguousMessage, detail)
}

fn case_variant(key: &str) -> Flaw {
    Flaw::new(
        RefusalRule::AmbiguousKey,
        format!("a case variant of the key `{key}`"),
    )
}

fn too_many(what: &str) -> Flaw {
    Flaw::new(
        RefusalRule::TooLarge,
        format!("more than {MAX_BATCH} {what}"),
    )
}
