//! Tells an MCP client's first bytes from those of look-alikes.

use super::method::Method;
use super::scanner::{JsonScanner, ScanEvent, text_of};
use crate::json::{Json, JsonError, is_blank, is_case_variant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sniff {
    /// An MCP client wrote this, if perhaps in a form that will be refused.
    ClientRequest,
    /// The bytes end before they tell.
    NeedMore,
    /// Whole JSON-RPC messages that either side, or another protocol, could have sent.
    Unclear,
    Foreign,
}

/// Beside those that we act on.
const CLIENT_METHODS: [&str; 10] = [
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
    "completion/complete",
    "logging/setLevel",
    "tasks/list",
    "tasks/update",
    "notifications/initialized",
    "notifications/roots/list_changed",
];

/// What only MCP servers, LSP and ACP send.
const FOREIGN_PREFIXES: [&str; 15] = [
    "sampling/",
    "elicitation/",
    "roots/",
    "notifications/message",
    "notifications/tools/",
    "notifications/prompts/",
    "notifications/resources/",
    "notifications/subscriptions/",
    "textDocument/",
    "workspace/",
    "window/",
    "$/",
    "session/",
    "fs/",
    "terminal/",
];

/// Looks at the first bytes of a channel, which may end in the middle of a line. One client
/// request among them outweighs all else.
pub fn sniff(bytes: &[u8]) -> Sniff {
    let mut verdict = Sniff::NeedMore;
    let lines = super::line_pieces(bytes).filter(|(line, _)| !line.iter().copied().all(is_blank));
    for (index, (line, whole)) in lines.enumerate() {
        verdict = match (classify(line, has_inner_break(line)), verdict) {
            (Sniff::ClientRequest, _) => return Sniff::ClientRequest,
            // LSP's header: what follows is framed by length, whatever it looks like.
            (Sniff::Foreign, _) if index == 0 && line.starts_with(b"Content-") => {
                return Sniff::Foreign;
            }
            (Sniff::NeedMore, _) if whole => Sniff::Foreign,
            (_, Sniff::Foreign) => Sniff::Foreign,
            (latest, _) => latest,
        };
    }
    verdict
}

/// The same for one payload, such as an HTTP body, in which a line break means nothing.
pub fn sniff_payload(bytes: &[u8]) -> Sniff {
    classify(bytes, true)
}

/// For the start of a message whose end cannot be waited for: whether it has already shown
/// itself to be a response, or a request that is not an MCP client's.
pub fn starts_other_message(bytes: &[u8]) -> bool {
    let mut is_other = false;
    JsonScanner::default().feed(bytes, &mut |event| {
        if let ScanEvent::Member {
            parent: None, key, ..
        } = event
        {
            is_other |= matches!(key, b"result" | b"error" | b"method");
        }
    });
    is_other && !has_inner_break(bytes) && !bytes.windows(10).any(|text| text == b"initialize")
}

/// Some servers take a bare CR for a line's end, and then find a call inside a mere `ping`.
fn has_inner_break(line: &[u8]) -> bool {
    line.trim_ascii().contains(&b'\r')
}

/// Servers send pings too, so one counts as a client's request only if `ping_counts`.
fn classify(bytes: &[u8], ping_counts: bool) -> Sniff {
    let mut scanner = JsonScanner::default();
    let mut clues = Clues::default();
    let mut verdict = Sniff::Foreign;
    scanner.feed(bytes, &mut |event| match event {
        ScanEvent::Member { parent, key, value } => {
            clues.note(parent, key, value);
            clues.client_method |= clues.ping && ping_counts;
        }
        ScanEvent::EndOfMessage if verdict == Sniff::ClientRequest => {}
        ScanEvent::EndOfMessage => verdict = std::mem::take(&mut clues).of_whole_message(),
    });
    if verdict != Sniff::ClientRequest && !scanner.is_not_json() && is_lax_request(bytes) {
        Sniff::ClientRequest
    } else if verdict == Sniff::ClientRequest || scanner.is_done() || scanner.is_not_json() {
        verdict
    } else {
        clues.so_far().unwrap_or(Sniff::NeedMore)
    }
}

/// Some servers take bare or single-quoted keys and values, so what is not JSON to us may be a call.
fn is_lax_request(bytes: &[u8]) -> bool {
    let is_padding = |character: char| character.is_whitespace() || "\"'".contains(character);
    let text = String::from_utf8_lossy(bytes);
    let mut methods = text.match_indices(':').filter_map(|(at, _)| {
        let key = text.get(..at)?.trim_end_matches(is_padding);
        key.get(key.len().checked_sub(6)?..)
            .filter(|key| key.eq_ignore_ascii_case("method"))?;
        let value = text.get(at + 1..)?.trim_start_matches(is_padding);
        value
            .split(|character| is_padding(character) || ",:}".contains(character))
            .next()
    });
    methods.any(|name| Method::resembling(name).is_some())
        && matches!(
            Json::parse_lenient(text.trim_start_matches('\u{feff}').as_bytes()),
            Err(JsonError::Syntax(_))
        )
}

#[derive(Default)]
struct Clues {
    json_rpc: bool,
    client_method: bool,
    foreign_method: bool,
    initialize: bool,
    ping: bool,
    mcp_params: bool,
    foreign_params: bool,
}

impl Clues {
    fn note(&mut self, parent: Option<&[u8]>, key: &[u8], value: &[u8]) {
        match (parent, key) {
            (None, b"jsonrpc") => self.json_rpc = true,
            (None, _)
                if key == b"method" || is_case_variant(&String::from_utf8_lossy(key), "method") =>
            {
                self.note_method(&String::from_utf8_lossy(&text_of(value)));
            }
            // MCP's versions are dates, and ACP's are integers.
            (Some(b"params"), b"protocolVersion") => {
                self.mcp_params |= value.starts_with(b"\"20");
                self.foreign_params |= value.first().is_some_and(u8::is_ascii_digit);
            }
            (Some(b"params"), b"clientCapabilities" | b"processId" | b"rootUri" | b"rootPath") => {
                self.foreign_params = true;
            }
            _ => {}
        }
    }

    fn note_method(&mut self, name: &str) {
        match Method::named(name) {
            Some(Method::Cancel) => {}
            Some(_) if name == "initialize" => self.initialize = true,
            Some(_) => self.client_method = true,
            None => {
                self.ping |= name == "ping";
                self.client_method |=
                    CLIENT_METHODS.contains(&name) || Method::resembling(name).is_some();
                self.foreign_method |= FOREIGN_PREFIXES
                    .iter()
                    .any(|prefix| name.starts_with(prefix));
            }
        }
    }

    fn so_far(&self) -> Option<Sniff> {
        if self.client_method || (self.initialize && self.mcp_params) {
            Some(Sniff::ClientRequest)
        } else if self.foreign_method || (self.initialize && self.foreign_params) {
            Some(Sniff::Foreign)
        } else {
            None
        }
    }

    /// Some servers run calls after any `initialize`, so a bare one counts as MCP.
    fn of_whole_message(self) -> Sniff {
        self.so_far()
            .unwrap_or(match (self.json_rpc, self.initialize) {
                (true, true) => Sniff::ClientRequest,
                (true, false) => Sniff::Unclear,
                (false, _) => Sniff::Foreign,
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_all(expected: Sniff, texts: &[&str]) {
        for text in texts {
            assert_eq!(sniff(text.as_bytes()), expected, "{text}");
        }
    }

    #[test]
    fn client_requests_are_known_in_any_order_and_cut_off() {
        assert_all(
            Sniff::ClientRequest,
            &[
                r#"{"method":"initialize","params":{"protocolVersion":"2025-06-18","capab"#,
                r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{}}"#,
                r#"{"params":{"name":"x"},"id":1,"method":"tools\/call""#,
                "\r\n  [{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}},{\"method\":\"server/discover\"}]",
                "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}\n{\"method\":\"tools/list\"",
            ],
        );
    }

    #[test]
    fn a_request_that_will_be_refused_is_still_a_client_s() {
        assert_all(
            Sniff::ClientRequest,
            &[
                "\u{feff}{\"method\":\"tools/call\"}",
                r#"{"Method":"Tools/Call"}"#,
                r#"{"jsonrpc":"2.0","id":2,method:"tools/call"}"#,
                "{'jsonrpc': '2.0', 'method' : 'tools/call'}",
                r#"[{"method":resources/read}]"#,
                r#"{"method":"session/new","method":"tools/call"}"#,
                "{\"method\":\"ping\",\"params\":\r{}\r}",
                "banner\n{\"method\":\"tools/call\"}",
            ],
        );
    }

    #[test]
    fn bytes_that_end_too_early_need_more() {
        assert_all(
            Sniff::NeedMore,
            &[
                "",
                "\n ",
                "{",
                r#"{"method":"tools/ca"#,
                r#"{"method":"initialize","params":{"#,
                r#"{"jsonrpc":"2.0","params":{"arguments":{"method":"tools/call"}"#,
            ],
        );
    }

    #[test]
    fn what_either_side_may_send_is_unclear() {
        assert_all(
            Sniff::Unclear,
            &[
                "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"roots\":[]}}\n",
                r#"{"jsonrpc":"2.0","method":"notifications/cancelled"}"#,
                r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#,
                r#"{"jsonrpc":"2.0","id":1,"method":"vendor/thing"}"#,
            ],
        );
    }

    #[test]
    fn other_protocols_and_servers_are_foreign() {
        assert_all(
            Sniff::Foreign,
            &[
                "Content-Length: 17\r\n\r\n{\"method\":\"ping\"}",
                r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"processId":1,"#,
                r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":1}}"#,
                r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#,
                r#"{"id":1,"method":"GET"}"#,
                r#"{"code":"send({method: 'tools/call'})"}"#,
                "{\n  \"a\": 1\n}\n",
                "[1,2]",
                "hello",
            ],
        );
    }
}
