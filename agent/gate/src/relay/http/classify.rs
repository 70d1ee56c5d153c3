//! The signs that tell MCP requests from those for a port's other routes.

use hyper::HeaderMap;
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::http::request::Parts;
use mcpfence_core::json::Json;
use mcpfence_core::judge::RefusalRule;
use mcpfence_core::wire::{Flaw, Sniff, sniff_payload};
use memchr::memmem;

use super::coding::Coding;
use super::headers::{EVENT_STREAM, SESSION_HEADER, has_token, tokens};

/// How far a compressed body is unpacked to show that it is not MCP.
pub const MAX_UNPACKED_BYTES: usize = 8 << 20;
const MAX_INITIALIZE_BYTES: usize = 64 << 10;

/// `MCP-Protocol-Version` does not count, since clients also send it to OAuth routes.
pub fn has_mcp_headers(headers: &HeaderMap) -> bool {
    let accepts = |kind| has_token(headers, ACCEPT, kind);
    let is_form = has_token(headers, CONTENT_TYPE, b"application/x-www-form-urlencoded");
    let is_marked = headers.contains_key(SESSION_HEADER) || headers.contains_key("mcp-method");
    !is_form && (is_marked || accepts(EVENT_STREAM) && accepts(b"application/json"))
}

/// Without escapes, capitals, parameters, dots and empty steps, which routers variously ignore.
pub fn plain_path(path: &str) -> String {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let mut steps = Vec::new();
    for step in decoded.split(['/', '\\']) {
        match step.split(';').next().unwrap_or(step) {
            "" | "." => {}
            ".." => _ = steps.pop(),
            name => steps.push(format!("/{}", name.to_lowercase())),
        }
    }
    steps.concat()
}

pub fn encoding_flaw(headers: &HeaderMap) -> Option<Flaw> {
    let detail = if !Coding::of(headers).is_identity() {
        "a content encoding"
    } else if has_other_charset(headers) {
        "a charset other than UTF-8"
    } else {
        return None;
    };
    Some(Flaw::new(RefusalRule::Encoding, detail))
}

/// Parsers differ on quoting and repeats, so every mention of a charset must be plain UTF-8.
fn has_other_charset(headers: &HeaderMap) -> bool {
    const UTF_8: [&[u8]; 3] = [b"charset=utf-8", b"charset=\"utf-8\"", b"charset=utf8"];
    tokens(headers, CONTENT_TYPE)
        .filter(|item| {
            item.windows(7)
                .any(|word| word.eq_ignore_ascii_case(b"charset"))
        })
        .any(|item| !UTF_8.iter().any(|known| item.eq_ignore_ascii_case(known)))
}

/// The first byte that a JSON parser would not skip. Python takes UTF-16 and UTF-32 by their marks
/// and zeros, with no charset given.
pub fn opening(bytes: &[u8]) -> Option<u8> {
    let is_filler =
        |byte: &u8| byte.is_ascii_whitespace() || b"\0\xef\xbb\xbf\xfe\xff".contains(byte);
    bytes.iter().copied().find(|byte| !is_filler(byte))
}

/// Whether the start of a body rules out that any server would read JSON from it.
pub fn is_surely_not_json(headers: &HeaderMap, start: &[u8]) -> bool {
    let is_json = |kind: &[u8]| {
        kind.windows(4)
            .any(|word| word.eq_ignore_ascii_case(b"json"))
    };
    let may_decode_to_json =
        encoding_flaw(headers).is_some() && tokens(headers, CONTENT_TYPE).any(is_json);
    !may_decode_to_json && opening(start).is_some_and(|byte| !b"{[".contains(&byte))
}

/// Whether a POST names its session in the way of 2024-11-05.
pub fn is_of_old_transport(head: &Parts) -> bool {
    let start = head.uri.query().and_then(|query| query.get(..7));
    start.is_some_and(|start| start.eq_ignore_ascii_case("session"))
        && !has_token(&head.headers, ACCEPT, EVENT_STREAM)
}

/// From 2026-07-28 on, a client cancels a request by closing its response, and cannot resume that.
pub fn closing_cancels(headers: &HeaderMap) -> bool {
    let version = headers.get("mcp-protocol-version");
    version.is_some_and(|version| version.as_bytes() >= b"2026-07-28".as_slice())
}

/// Whether a body that may be JSON could be an MCP request to some server.
pub fn may_be_request(headers: &HeaderMap, body: &[u8], is_whole: bool) -> bool {
    let mut coding = Coding::of(headers);
    let mut unpacked = Vec::new();
    if !coding.is_identity() {
        let unpacking = coding.unpack(body, &mut unpacked, MAX_UNPACKED_BYTES);
        if unpacking.is_err() || unpacked.len() > MAX_UNPACKED_BYTES {
            return true;
        }
    }
    let text = if coding.is_identity() {
        body
    } else {
        &unpacked
    };
    match sniff_payload(text) {
        Sniff::ClientRequest => true,
        // The rest may yet hold a method, or a second one.
        _ if !is_whole => true,
        _ if text.iter().take(4).any(|&byte| byte == 0) => true,
        _ if Json::parse_lenient(text).is_ok() && !has_other_charset(headers) => false,
        // Lax parsers find a request in what is not JSON to us.
        _ => {
            let letters = text.to_ascii_lowercase();
            let mentions = |word: &str| memmem::find(&letters, word.as_bytes()).is_some();
            mentions("method")
                && ["tools/", "prompts/", "resources/", "jsonrpc"]
                    .into_iter()
                    .any(mentions)
        }
    }
}

/// In 2024-11-05 a session is named by the address to post to, which the server may give as
/// relative or absolute: by its query, or else by the end of its path.
pub fn name_in_address(address: &[u8]) -> &[u8] {
    let query = memchr::memchr(b'?', address);
    let start =
        query.or_else(|| memchr::memrchr(b'/', address.strip_suffix(b"/").unwrap_or(address)));
    address
        .get(start.map_or(0, |at| at + 1)..)
        .unwrap_or_default()
}

pub fn is_initialize(body: &[u8]) -> bool {
    let method = || Json::parse(body).ok()?.get("method")?.as_str();
    body.len() <= MAX_INITIALIZE_BYTES
        && memmem::find(body, b"\"initialize\"").is_some()
        && method().is_some_and(|method| method == "initialize")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const CALL: &str = r#"{"id":1,"method":"tools/call"}"#;

    fn headers(lines: &[(&'static str, &str)]) -> HeaderMap {
        lines
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()))
            .collect()
    }

    fn is_judged(headers: &HeaderMap, body: &[u8]) -> bool {
        !is_surely_not_json(headers, body) && may_be_request(headers, body, true)
    }

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn a_request_is_found_on_any_route_in_any_disguise() {
        let wide: Vec<_> = format!("\u{feff}{CALL}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect();
        for body in [CALL.as_bytes(), br#"{method:"tools/call"}"#, &wide] {
            assert!(is_judged(&HeaderMap::new(), body));
        }
        let packed = |name| {
            headers(&[
                ("content-type", "application/json"),
                ("content-encoding", name),
            ])
        };
        assert!(is_judged(&packed("gzip"), &gzip(CALL.as_bytes())));
        assert!(is_judged(&packed("compress"), b"anything"));
        let mislabelled = headers(&[("content-type", "text/plain; charset=latin1")]);
        assert!(is_judged(&mislabelled, CALL.as_bytes()));
        assert!(may_be_request(
            &HeaderMap::new(),
            br#"{"method":"fs/x","pad":""#,
            false
        ));
        assert!(!is_judged(&packed("gzip"), &gzip(br#"{"spans":[]}"#)));
    }

    #[test]
    fn bodies_for_other_routes_are_left_alone() {
        for body in [
            "grant_type=code&method=tools/call",
            r#"{"client_name":"x","a":1,"a":2}"#,
            r#"{"messages":[{"method":"tools/call"}]}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":"eth_call"}"#,
            "{\"a\":1}\n{\"a\":2}\n",
            "{broken",
        ] {
            assert!(!is_judged(&HeaderMap::new(), body.as_bytes()), "{body}");
        }
    }

    #[test]
    fn only_plain_utf_8_is_read() {
        let flaw = |name, value| encoding_flaw(&headers(&[(name, value)])).is_some();
        for kind in [
            "a/b; charset=utf-16",
            "a/b;charset=utf-8;CHARSET=utf-7",
            "a/b; charset*=x",
        ] {
            assert!(flaw("content-type", kind), "{kind}");
        }
        assert!(
            flaw("content-encoding", "identity, GZIP")
                && flaw("transfer-encoding", "gzip, chunked")
        );
        assert!(!flaw("content-type", "application/json; Charset=\"UTF-8\""));
        assert!(!flaw("content-encoding", "identity") && !flaw("transfer-encoding", "chunked"));
    }
}
