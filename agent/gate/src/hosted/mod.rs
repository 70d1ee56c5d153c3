//! The hosts on which MCP servers are known to run, and the `[hosted]` settings.

use std::collections::BTreeSet;

use serde::Deserialize;

const BUILT_IN: &str = include_str!("hosts.txt");
/// With the built-in ones, this fits in the kernel's table.
const MAX_KNOWN: usize = 900;
const MAX_HOST_BYTES: usize = 253;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostedSettings {
    /// Record which user and client open TLS to a known host.
    pub watch: bool,
    /// Added to the built-in list.
    pub known: Vec<KnownHost>,
    /// Let `servers` list what is in the MCP settings of users' clients.
    pub read_client_settings: bool,
}

impl Default for HostedSettings {
    fn default() -> Self {
        Self {
            watch: true,
            known: Vec::new(),
            read_client_settings: true,
        }
    }
}

impl HostedSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.known.len() > MAX_KNOWN {
            return Err(format!("[hosted] known has more than {MAX_KNOWN} hosts"));
        }
        Ok(())
    }

    pub fn watched_hosts(&self) -> Vec<String> {
        if !self.watch {
            return Vec::new();
        }
        let mut hosts: BTreeSet<&str> = built_in().map(|(host, _)| host).collect();
        hosts.extend(self.known.iter().map(|host| host.0.as_str()));
        hosts.into_iter().map(Into::into).collect()
    }
}

/// A host's name in lower case, from that or from a URL.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct KnownHost(String);

impl TryFrom<String> for KnownHost {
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
        let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
        let host = without_port(authority).trim_end_matches('.');
        if host.contains('*') {
            return Err("a known host has no wildcard: list each name");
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
        Ok(Self(host.to_owned()))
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

/// The host in a server's name such as `url:mcp.corp.example:8443`.
pub(crate) fn host_of(server: &str) -> Option<&str> {
    server.strip_prefix("url:").map(without_port)
}

/// Whether the host also serves something other than MCP.
pub(crate) fn is_shared(host: &str) -> bool {
    built_in().any(|entry| entry == (host, true))
}

fn built_in() -> impl Iterator<Item = (&'static str, bool)> {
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
        KnownHost::try_from(entry.to_owned()).map(|host| host.0)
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
    fn the_built_in_hosts_are_names_and_leave_room_for_the_known_ones() {
        assert!(built_in().all(|(name, _)| host(name).as_deref() == Ok(name)));
        assert!(built_in().count() + MAX_KNOWN <= 1024);
        assert!(is_shared("api.githubcopilot.com") && !is_shared("mcp.linear.app"));
    }
}
