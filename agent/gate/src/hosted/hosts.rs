//! Hosts' names: the built-in ones, and those that an administrator writes.

use mcpfence_core::identity::{Caller, ServerName};
use serde::Deserialize;

const BUILT_IN: &str = include_str!("hosts.txt");
const MAX_HOST_BYTES: usize = 253;

/// An entry of a list in `[hosted]`: a host's name, perhaps with a path, or a URL.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostEntry {
    /// In lower case.
    pub host: String,
    /// With no slash at its end, and so empty for the whole host.
    pub path: String,
}

impl TryFrom<String> for HostEntry {
    type Error = &'static str;

    /// No error quotes the entry, which may be a URL with a key in it.
    fn try_from(entry: String) -> Result<Self, Self::Error> {
        let entry = entry.trim().to_ascii_lowercase();
        if entry.starts_with("http://") {
            return Err("only TLS connections are seen, and this URL is plain HTTP");
        }
        let rest = entry
            .trim_start_matches("url:")
            .trim_start_matches("https://");
        let rest = rest.split(['?', '#']).next().unwrap_or(rest);
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = without_port(authority).trim_end_matches('.');
        if rest.contains('*') {
            return Err("a host or a path has no wildcard: list each name");
        }
        if host.starts_with('[') || host.parse::<std::net::IpAddr>().is_ok() {
            return Err(
                "a client sends no name when it connects to an address: give a host's name",
            );
        }
        if host.len() > MAX_HOST_BYTES || !host.split('.').all(is_label) {
            return Err(
                "this is not a host's name such as mcp.corp.example; for other letters than a to z, give the xn-- form",
            );
        }
        Ok(Self {
            host: host.to_owned(),
            path: path.trim_end_matches('/').to_owned(),
        })
    }
}

fn is_label(label: &str) -> bool {
    let mut bytes = label.bytes();
    !label.is_empty() && bytes.all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.parse::<u16>().is_ok() => host,
        _ => authority,
    }
}

pub(crate) fn server_name(host: &str) -> ServerName {
    ServerName::new(&format!("url:{host}"))
}

/// The host in a server's name such as `url:mcp.corp.example:8443`.
pub(crate) fn host_of(server: &str) -> Option<&str> {
    server.strip_prefix("url:").map(without_port)
}

/// A bridge has the name of the server that it leads to.
pub(crate) fn is_bridge_to(caller: &Caller, host: &str) -> bool {
    let client = caller.program.as_ref().map(ServerName::as_str);
    client.and_then(host_of) == Some(host)
}

/// Whether the host is known to serve something other than MCP too.
pub fn is_shared(host: &str) -> bool {
    built_in().any(|entry| entry == (host, true))
}

/// Each host, and whether it is shared.
pub(super) fn built_in() -> impl Iterator<Item = (&'static str, bool)> {
    let lines = BUILT_IN.lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| match line.strip_suffix(" shared") {
        Some(host) => (host, true),
        None => (line, false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(entry: &str) -> Result<String, &'static str> {
        HostEntry::try_from(entry.to_owned()).map(|entry| entry.host)
    }

    #[test]
    fn a_host_is_taken_as_people_type_it() {
        for entry in [
            "mcp.corp.example",
            " MCP.Corp.Example. ",
            "mcp.corp.example:8443",
            "mcp.corp.example/mcp",
            "url:mcp.corp.example",
            "HTTPS://mcp.corp.example:443/sse?key=1",
        ] {
            assert_eq!(host(entry).unwrap(), "mcp.corp.example", "{entry}");
        }
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused_with_its_cause() {
        for (entry, cause) in [
            ("*.corp.example", "wildcard"),
            ("a.example/mcp/*", "wildcard"),
            ("10.0.0.1", "address"),
            ("https://[::1]:8443/", "address"),
            ("http://mcp.corp.example", "plain HTTP"),
            ("mcp.büro.example", "xn--"),
            ("a.example, b.example", "not a host's name"),
            ("https://user:secret@a.example", "not a host's name"),
            ("", "not a host's name"),
        ] {
            assert!(host(entry).unwrap_err().contains(cause), "{entry}");
        }
    }

    #[test]
    fn the_built_in_hosts_are_plain_names() {
        assert!(built_in().all(|(name, _)| host(name).as_deref() == Ok(name)));
        assert!(is_shared("api.githubcopilot.com") && !is_shared("mcp.linear.app"));
    }
}
