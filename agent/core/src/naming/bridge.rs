//! A bridge is named for the server that it leads to.

use super::FoundName;
use super::words::{is_listed, last_part};

const BRIDGES: &str = "mcp-remote mcp-proxy supergateway";
/// A URL after any other option is that option's value, such as where to get a token.
const BEFORE_THE_SERVER: &str = "--sse --streamableHttp --url --allow-http --debug --no-debug \
    --silent --enable-proxy --stateless --no-stateless --no-verify-ssl --pass-environment \
    --no-pass-environment --";
/// mcp-proxy's options that take a name and a value.
const PAIRS: &str = "-H --headers -e --env --named-server";

/// `None` unless `program` is a bridge, and `args` give it a URL.
pub(super) fn remote(program: &str, args: &[String]) -> Option<FoundName> {
    if !is_listed(last_part(program), BRIDGES) {
        return None;
    }
    let mut words = args.iter().map(String::as_str);
    let mut previous = "";
    while let Some(word) = words.next() {
        let (before, value) = match word.split_once('=') {
            Some(attached) if word.starts_with('-') => attached,
            _ => (previous, word),
        };
        let is_server = !before.starts_with('-') || is_listed(before, BEFORE_THE_SERVER);
        if is_server && let Some((host, path)) = host_and_path(value) {
            // One host can hold many servers. A path may hold a key, so it stays out of the name.
            return Some(FoundName {
                code: Some(path.trim_end_matches('/').to_owned()),
                ..FoundName::named(format!("url:{host}"))
            });
        }
        previous = value;
        if is_listed(word, PAIRS) {
            previous = words.nth(1)?;
        }
    }
    None
}

/// The host has its port, unless that is the scheme's own.
pub(super) fn host_and_path(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let default_port = match &*scheme.to_ascii_lowercase() {
        "https" => ":443",
        "http" => ":80",
        _ => return None,
    };
    let rest = rest.split(['?', '#']).next()?;
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next()?;
    let host = host.strip_suffix(default_port).unwrap_or(host);
    Some((host.to_ascii_lowercase(), path))
}
