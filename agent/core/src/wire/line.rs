//! Sorts the lines that a process is fed, when it is not known to be a server.

use super::{Framing, Message, Request, Sniff, check, messages, sniff};
use crate::json::{Json, Kind, MAX_DEPTH, is_case_variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LineKind {
    Blank,
    Notification,
    /// A request that no policy judges, such as `initialize`.
    Opening,
    /// A call, or an odd spelling that some server might run as one.
    Call,
    /// What no client starts with: prose, a response, a log's record, another protocol.
    Other,
}

impl LineKind {
    /// `line` may have its ending.
    pub fn of(line: &[u8]) -> Self {
        let payload = super::without_ending(line);
        if payload.iter().all(|byte| matches!(byte, b' ' | b'\t')) {
            return Self::Blank;
        }
        let verdict = sniff(line);
        if !could_be_message(payload) || verdict == Sniff::Foreign {
            return Self::Other;
        }
        let text = String::from_utf8_lossy(payload);
        let has_request = match Json::parse_lenient(text.trim_start_matches(BOM).as_bytes()) {
            Ok(json) => messages(json).all(is_request),
            // A call with no parameters names no tool.
            Err(_) => text.to_ascii_lowercase().contains("params") || text.contains("\\u00"),
        };
        match check(payload, Framing::Line, MAX_DEPTH) {
            _ if !has_request => Self::Other,
            Ok((_, all)) if all.iter().any(is_call) => Self::Call,
            Ok((_, all)) if all.iter().any(|one| one.id().is_some()) => Self::Opening,
            Ok(_) => Self::Notification,
            Err(_) if verdict == Sniff::ClientRequest => Self::Call,
            Err(_) => Self::Other,
        }
    }
}

const BOM: char = '\u{feff}';

/// Whether a line that starts like this may yet be a message or a batch.
pub fn could_be_message(start: &[u8]) -> bool {
    let is_filler = |byte: &u8| byte.is_ascii_whitespace() || b"\xef\xbb\xbf".contains(byte);
    let mut rest = start.iter().filter(|byte| !is_filler(byte));
    match rest.next() {
        Some(b'[') => matches!(rest.next(), None | Some(b'{')),
        first => matches!(first, None | Some(b'{')),
    }
}

/// Whether an HTTP body is one request of an MCP client's, with nothing odd in it.
pub fn is_one_request(body: &[u8], may_be_batch: bool) -> bool {
    let Ok((payload, _)) = check(body, Framing::Body, MAX_DEPTH) else {
        return false;
    };
    (may_be_batch || payload.kind() == Kind::Object)
        && messages(payload).all(is_request)
        && super::sniff_payload(body) == Sniff::ClientRequest
}

/// Whether an HTTP body has no call in it, and nothing odd.
pub fn is_harmless(body: &[u8]) -> bool {
    check(body, Framing::Body, MAX_DEPTH).is_ok_and(|(_, all)| !all.iter().any(is_call))
}

fn is_call(message: &Message<'_>) -> bool {
    matches!(message.request(), Request::Governed(_))
}

/// Not every server insists on `jsonrpc`. Without it, any other key marks a log's record.
fn is_request(message: Json<'_>) -> bool {
    const KEYS: [&str; 4] = ["method", "jsonrpc", "params", "id"];
    let mut has_key = [false; KEYS.len()];
    let mut has_other_key = false;
    for (key, _) in message.entries() {
        match KEYS
            .iter()
            .position(|it| *it == key || is_case_variant(&key, it))
        {
            Some(index) => has_key[index] = true,
            None => has_other_key = true,
        }
    }
    let [has_method, has_version, has_params, has_id] = has_key;
    has_method && (has_version || (has_params || has_id) && !has_other_key)
}

/// What follows the headers of a `Content-Length` frame. `None` if the bytes start with none.
pub fn frame_body(bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes;
    for (line, is_whole) in super::line_pieces(bytes) {
        let is_header = line
            .get(..8)
            .is_some_and(|it| it.eq_ignore_ascii_case(b"content-"));
        if !is_whole || !is_header {
            break;
        }
        rest = &rest[line.len()..];
    }
    (rest.len() < bytes.len()).then(|| rest.trim_ascii_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(expected: LineKind, lines: &str) {
        for line in lines.trim().lines() {
            let line = format!("{}\n", line.trim());
            assert_eq!(LineKind::of(line.as_bytes()), expected, "{line}");
        }
    }

    #[test]
    fn a_call_is_one_in_any_spelling() {
        assert_all(
            LineKind::Call,
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"},"trace":1}
            {"id":1,"method":"resources/read","params":{"uri":"a"}}
            {"id":1,"Method":"Tools/Call","Params":{"name":"a"}}
            [{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}]
            {'jsonrpc':'2.0','id':1,'method':'tools/call','params':{'name':'a'}}
            {"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}} // b"#,
        );
    }

    #[test]
    fn prose_responses_logs_and_other_json_are_no_client_s() {
        assert_all(
            LineKind::Other,
            r#"Send this:
            [INFO] {"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}
            {"jsonrpc":"2.0","id":1,"result":{}}
            [{"jsonrpc":"2.0","id":1,"method":"tools/list"},{"jsonrpc":"2.0","id":1,"result":{}}]
            {"level":"info","method":"tools/call","ms":3}
            {"time":1,"id":1,"method":"tools/call","params":{"name":"a"}}
            {"params":{"weight":1},"loss":NaN}
            {"jsonrpc":"2.0","id":1,"method":"session/new","params":{}}
            []"#,
        );
    }

    #[test]
    fn a_request_that_is_no_call_is_harmless() {
        assert_all(
            LineKind::Opening,
            r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}
            {"jsonrpc":"2.0","id":1,"method":"tools/list"}
            {"jsonrpc":"2.0","id":1,"method":"ping"}"#,
        );
        assert_all(
            LineKind::Notification,
            r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        );
    }

    #[test]
    fn a_frame_s_body_follows_its_headers() {
        let frame = b"content-length: 2\r\nContent-Type: a/b\r\n\r\n{}";
        assert_eq!(frame_body(frame), Some(&b"{}"[..]));
        assert_eq!(frame_body(b"{}\nContent-Length: 2\r\n"), None);
    }
}
