//! The `[hosted]` section of the configuration.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use super::certificates::{extra_roots_file, host_file};
use super::hosts::{HostEntry, built_in, is_shared};

/// With the built-in ones, this fits in the kernel's table.
const MAX_ENTRIES: usize = 900;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostedSettings {
    /// Decrypted and judged.
    pub inspect: Vec<HostEntry>,
    /// Passed unread, and recorded.
    pub allow: Vec<HostEntry>,
    /// Added to the built-in list.
    pub known: Vec<HostEntry>,
    pub others: OtherHosts,
    pub untrusting: UntrustingClients,
    pub certificate_dir: PathBuf,
    /// Record which user and client open TLS to a known host.
    pub watch: bool,
    /// Let `servers` list what is in the MCP settings of users' clients.
    pub read_client_settings: bool,
}

/// For the known hosts that serve only MCP, and are neither inspected nor allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OtherHosts {
    Record,
    Deny,
}

/// For a client that does not trust our certificate, where a policy is enforced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UntrustingClients {
    Refuse,
    Pass,
}

impl Default for HostedSettings {
    fn default() -> Self {
        Self {
            inspect: Vec::new(),
            allow: Vec::new(),
            known: Vec::new(),
            others: OtherHosts::Record,
            untrusting: UntrustingClients::Refuse,
            certificate_dir: "/etc/mcpfence/hosted".into(),
            watch: true,
            read_client_settings: true,
        }
    }
}

impl HostedSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if self.inspect.len() + self.allow.len() + self.known.len() > MAX_ENTRIES {
            return Err(format!("[hosted] lists more than {MAX_ENTRIES} hosts"));
        }
        match self.allow.iter().find(|it| self.inspects(&it.host)) {
            Some(both) => Err(format!(
                "[hosted] has {} in both inspect and allow",
                both.host
            )),
            None => Ok(()),
        }
    }

    pub fn inspected_hosts(&self) -> BTreeSet<&str> {
        self.inspect.iter().map(|it| it.host.as_str()).collect()
    }

    /// Those that the gate needs.
    pub fn files(&self) -> Vec<PathBuf> {
        let hosts = self.inspected_hosts().into_iter();
        let mut files: Vec<_> = hosts
            .map(|host| host_file(&self.certificate_dir, host))
            .collect();
        if !files.is_empty() {
            files.push(extra_roots_file(&self.certificate_dir));
        }
        files
    }

    pub(crate) fn inspects(&self, host: &str) -> bool {
        self.inspect.iter().any(|it| it.host == host)
    }

    /// The paths below which an inspected host serves MCP. An empty one is the whole host.
    pub(crate) fn mcp_paths(&self, host: &str) -> Vec<String> {
        // People paste a server's URL, and such a host has other endpoints beside that one.
        if built_in().any(|entry| entry == (host, false)) {
            return vec![String::new()];
        }
        let entries = self.inspect.iter().filter(|it| it.host == host);
        let mut paths: Vec<_> = entries.map(|it| it.path.clone()).collect();
        paths.retain(|path| !path.is_empty() || !is_shared(host));
        paths
    }

    /// Those that are inspected or denied.
    pub fn held_hosts(&self) -> Vec<String> {
        let inspected = self.inspected_hosts().into_iter().map(Into::into);
        inspected.chain(self.denied_hosts()).collect()
    }

    pub fn denied_hosts(&self) -> Vec<String> {
        if self.others == OtherHosts::Record {
            return Vec::new();
        }
        let mut hosts = self.known_hosts();
        hosts.retain(|host| !is_shared(host));
        for listed in self.inspect.iter().chain(&self.allow) {
            hosts.remove(listed.host.as_str());
        }
        hosts.into_iter().map(Into::into).collect()
    }

    /// Those to which a connection is seen.
    pub fn watched_hosts(&self) -> Vec<String> {
        if !self.watch {
            return self.held_hosts();
        }
        self.known_hosts().into_iter().map(Into::into).collect()
    }

    fn known_hosts(&self) -> BTreeSet<&str> {
        let mut hosts: BTreeSet<&str> = built_in().map(|(host, _)| host).collect();
        let listed = self.inspect.iter().chain(&self.allow).chain(&self.known);
        hosts.extend(listed.map(|it| it.host.as_str()));
        hosts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(text: &str) -> HostedSettings {
        toml::from_str(text).unwrap()
    }

    #[test]
    fn only_what_is_asked_for_is_held() {
        assert_eq!(settings("known = ['a.test']").held_hosts(), [] as [&str; 0]);
        let denying = settings("others = 'deny'\nknown = ['a.test']\nallow = ['mcp.sentry.dev']");
        let held = denying.held_hosts();
        for (host, is_held) in [
            ("a.test", true),
            ("mcp.linear.app", true),
            ("mcp.sentry.dev", false),
            ("huggingface.co", false),
        ] {
            assert_eq!(held.iter().any(|it| it == host), is_held, "{host}");
        }
        assert!(built_in().count() + MAX_ENTRIES <= 1024);
    }

    #[test]
    fn a_path_narrows_only_a_host_that_may_serve_something_else() {
        let listed = settings(
            "inspect = ['mcp.linear.app/mcp', 'a.test/MCP/', 'a.test/v2', 'b.test', 'huggingface.co']",
        );
        assert_eq!(listed.mcp_paths("mcp.linear.app"), [""]);
        assert_eq!(listed.mcp_paths("a.test"), ["/mcp", "/v2"]);
        assert_eq!(listed.mcp_paths("b.test"), [""]);
        assert_eq!(listed.mcp_paths("huggingface.co"), [] as [&str; 0]);
        let both = settings("inspect = ['a.test']\nallow = ['A.test/x']");
        assert!(both.check().unwrap_err().contains("a.test in both"));
    }
}
