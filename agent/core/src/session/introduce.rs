//! What the peers say of themselves: in `initialize` up to 2025-11-25, and in `_meta` since.

use crate::json::Json;
use crate::judge::{Introduction, Offers};
use crate::text;
use crate::wire::Request;

const MAX_BYTES: usize = 128;
const MAX_ROOTS: usize = 64;
const MAX_URI_BYTES: usize = 4096;

pub(super) fn client(request: &Request<'_>, meta: Option<Json<'_>>) -> Option<Introduction> {
    let params = match request {
        Request::Hello(params) => *params,
        _ => None,
    };
    unless_empty(Introduction {
        client: field(params, meta, "clientInfo").and_then(name_and_version),
        server: None,
        protocol: field(params, meta, "protocolVersion").and_then(shown),
        offers: None,
    })
}

pub(super) fn server(reply: Json<'_>) -> Option<Introduction> {
    let keys = ["serverInfo", "_meta", "protocolVersion", "capabilities"];
    let [info, meta, protocol, capabilities] = reply.get("result")?.get_each(keys);
    let info = info.or_else(|| field(None, meta, "serverInfo"));
    unless_empty(Introduction {
        client: None,
        server: info.and_then(name_and_version),
        protocol: protocol.and_then(shown),
        offers: capabilities.map(|offered| Offers {
            resources: offered.get("resources").is_some(),
            prompts: offered.get("prompts").is_some(),
        }),
    })
}

/// For a result that is no greeting, and so says no more than this.
pub(super) fn server_by_meta(meta: Json<'_>) -> Option<Introduction> {
    unless_empty(Introduction {
        server: field(None, Some(meta), "serverInfo").and_then(name_and_version),
        ..Introduction::default()
    })
}

/// The URIs in a client's reply to `roots/list`.
pub(super) fn roots(message: Json<'_>) -> Option<Vec<String>> {
    let roots = message.get("result")?.get("roots")?.items();
    let uris = roots.filter_map(|root| root.get("uri")?.as_str());
    let uris = uris.filter(|uri| uri.len() <= MAX_URI_BYTES);
    Some(uris.take(MAX_ROOTS).map(String::from).collect())
}

fn field<'a>(body: Option<Json<'a>>, meta: Option<Json<'a>>, name: &str) -> Option<Json<'a>> {
    body.and_then(|body| body.get(name))
        .or_else(|| meta?.get(&format!("io.modelcontextprotocol/{name}")))
}

fn name_and_version(info: Json<'_>) -> Option<String> {
    let name = shown(info.get("name")?)?;
    Some(match info.get("version").and_then(shown) {
        Some(version) => format!("{name} {version}"),
        None => name,
    })
}

fn shown(value: Json<'_>) -> Option<String> {
    Some(text::printable(text::clipped(&value.as_str()?, MAX_BYTES)).into_owned())
}

fn unless_empty(introduction: Introduction) -> Option<Introduction> {
    (introduction != Introduction::default()).then_some(introduction)
}
