//! The messages that we write in a server's place.

use super::Flaw;
use crate::json::quote;
use crate::judge::{CallKind, RefusalRule};

/// Our own codes lie outside the range that JSON-RPC reserves.
const DENIED: i32 = -31001;
const TOO_LARGE: i32 = -31002;
const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;

pub(crate) const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";

/// A denied tool gets a result, which clients show to the model. `resultType` is required from
/// 2026-07-28 on and ignored before.
pub fn denial(kind: CallKind, id: &str, text: &str) -> Vec<u8> {
    if kind != CallKind::Tool {
        return denial_as_error(id, text);
    }
    let mut reply =
        format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[{{"type":"text","text":"#)
            .into_bytes();
    quote(text, &mut reply);
    reply.extend(br#"}],"isError":true,"resultType":"complete"}}"#);
    reply
}

/// For a request whose client could not parse a tool's result.
pub(crate) fn denial_as_error(id: &str, text: &str) -> Vec<u8> {
    error(id, DENIED, text)
}

/// `subscription` is the id, as written, of the request that asked for it.
pub(crate) fn tools_changed(subscription: Option<&str>) -> Vec<u8> {
    let params = match subscription {
        Some(id) => format!(r#","params":{{"_meta":{{"{SUBSCRIPTION_ID}":{id}}}}}"#),
        None => String::new(),
    };
    format!(r#"{{"jsonrpc":"2.0","method":"notifications/tools/list_changed"{params}}}"#).into()
}

pub fn refusal(id: &str, flaw: &Flaw) -> Vec<u8> {
    let code = match flaw.rule {
        RefusalRule::Malformed | RefusalRule::Encoding => PARSE_ERROR,
        RefusalRule::AmbiguousKey | RefusalRule::AmbiguousMessage => INVALID_REQUEST,
        RefusalRule::TooLarge => TOO_LARGE,
    };
    error(
        id,
        code,
        &format!("mcpfence refused this message: {}", flaw.detail),
    )
}

fn error(id: &str, code: i32, text: &str) -> Vec<u8> {
    let mut reply =
        format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":"#).into_bytes();
    quote(text, &mut reply);
    reply.extend(b"}}");
    reply
}

pub fn batch<T: std::borrow::Borrow<[u8]>>(messages: &[T]) -> Vec<u8> {
    [b"[", messages.join(&b',').as_slice(), b"]"].concat()
}
