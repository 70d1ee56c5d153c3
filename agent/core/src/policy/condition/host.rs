//! `host_in`: only URLs that every parser reads alike get an answer.

use super::Truth;
use crate::policy::syntax::Problem;

const HTTPS_PORT: u16 = 443;

#[derive(Debug)]
pub(in crate::policy) struct Host {
    /// For subdomains, with the leading dot.
    name: String,
    port: u16,
}

impl Host {
    pub fn parse(pattern: &str) -> Result<Self, Problem> {
        let parent = pattern.strip_prefix("*.");
        let (name, port) = authority(parent.unwrap_or(pattern)).ok_or_else(|| {
            Problem::new(format!("`{pattern}` is not a host"))
                .fix("write docs.rs, *.example.org or example.org:8443, with no scheme or path")
        })?;
        let name = parent.map_or_else(|| name.clone(), |_| format!(".{name}"));
        Ok(Self { name, port })
    }

    fn fits(&self, name: &str, port: u16) -> bool {
        let is_parent = self.name.starts_with('.');
        port == self.port && (name == self.name || (is_parent && name.ends_with(&self.name)))
    }
}

pub(super) fn test(hosts: &[Host], url: &str) -> Truth {
    let Some((scheme, rest)) = url.split_once("://") else {
        return Truth::Unknown;
    };
    // Not false for plain http: `deny_if` would let that by to a forbidden host.
    if !scheme.eq_ignore_ascii_case("https") {
        return Truth::Unknown;
    }
    match rest.split(['/', '?', '#']).next().and_then(authority) {
        Some((name, port)) => hosts.iter().any(|host| host.fits(&name, port)).into(),
        None => Truth::Unknown,
    }
}

fn authority(text: &str) -> Option<(String, u16)> {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => {
            let is_plain = port.bytes().all(|byte| byte.is_ascii_digit());
            (name, port.parse().ok().filter(|_| is_plain)?)
        }
        _ => (text, HTTPS_PORT),
    };
    if let Some(address) = name.strip_prefix('[') {
        let address: std::net::Ipv6Addr = address.strip_suffix(']')?.parse().ok()?;
        let is_disguised = address.to_ipv4_mapped().is_some();
        return (!is_disguised).then(|| (format!("[{address}]"), port));
    }
    let name = name.to_ascii_lowercase();
    let is_label = |label: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
        !label.is_empty() && label.bytes().all(is_plain)
    };
    // 0x7f.1 and 2130706433 are addresses too, under other spellings.
    let last = name.rsplit('.').next()?;
    let is_numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    let is_clear = !is_numeric || name.parse::<std::net::Ipv4Addr>().is_ok();
    (is_clear && name.split('.').all(is_label)).then_some((name, port))
}
