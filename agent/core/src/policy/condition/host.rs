//! `host_in`: only URLs that every parser reads alike get an answer.

use super::{Context, Truth};
use crate::policy::syntax::Mistake;

const HTTP_PORT: u16 = 80;
const HTTPS_PORT: u16 = 443;

#[derive(Debug)]
pub(in crate::policy) struct HostPattern {
    /// It is for http, not https.
    is_plain: bool,
    /// For subdomains, with the leading dot.
    name: String,
    /// `None` fits any.
    port: Option<u16>,
}

impl HostPattern {
    pub fn parse(pattern: &str) -> Result<Self, Mistake> {
        let (is_plain, rest) = scheme(pattern).unwrap_or((false, pattern));
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let any_port = rest.strip_suffix(":*");
        let rest = any_port.unwrap_or(rest);
        let parent = rest.strip_prefix("*.");
        let (name, port) = authority(parent.unwrap_or(rest), is_plain).ok_or_else(|| {
            Mistake::new(format!("`{pattern}` is not a host"))
                .fix("write docs.rs, *.example.org or http://localhost:3000, with no path")
        })?;
        Ok(Self {
            is_plain,
            name: parent.map_or_else(|| name.clone(), |_| format!(".{name}")),
            port: Some(port).filter(|_| any_port.is_none()),
        })
    }

    fn has_name(&self, name: &str) -> bool {
        name == self.name || (self.name.starts_with('.') && name.ends_with(&self.name))
    }
}

pub(super) fn test(hosts: &[HostPattern], url: &str, context: &mut Context<'_>) -> Truth {
    let Some((is_plain, rest)) = scheme(url) else {
        return context.unknown("the value is not an https or http URL");
    };
    let host = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let Some((name, port)) = authority(host, is_plain) else {
        return context.unknown("parsers disagree on the URL's host");
    };
    let named: Vec<&HostPattern> = hosts.iter().filter(|host| host.has_name(&name)).collect();
    let mut alike = named.iter().filter(|host| host.is_plain == is_plain);
    if alike.any(|host| host.port.is_none_or(|listed| listed == port)) {
        return Truth::True;
    }
    // Not false: `deny_if` would let the other scheme by to a forbidden host.
    let is_unforeseen = is_plain && hosts.iter().all(|host| !host.is_plain);
    let has_other_scheme = !named.is_empty() && named.iter().all(|it| it.is_plain != is_plain);
    if is_unforeseen || (is_plain && has_other_scheme) {
        context.unknown("the URL is plain http, and the rule is for https")
    } else if has_other_scheme {
        context.unknown("the URL is https, and the rule is for plain http")
    } else {
        Truth::False
    }
}

/// Whether a URL is plain http, and what follows its scheme.
fn scheme(url: &str) -> Option<(bool, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    match scheme.to_ascii_lowercase().as_str() {
        "http" => Some((true, rest)),
        "https" => Some((false, rest)),
        _ => None,
    }
}

fn authority(text: &str, is_plain: bool) -> Option<(String, u16)> {
    let (name, port) = match text.rsplit_once(':') {
        Some((name, port)) if !text.ends_with(']') => {
            let is_digits = port.bytes().all(|byte| byte.is_ascii_digit());
            (name, port.parse().ok().filter(|_| is_digits)?)
        }
        _ if is_plain => (text, HTTP_PORT),
        _ => (text, HTTPS_PORT),
    };
    if let Some(address) = name.strip_prefix('[') {
        let address: std::net::Ipv6Addr = address.strip_suffix(']')?.parse().ok()?;
        return match address.to_ipv4_mapped() {
            Some(_) => None,
            None => Some((format!("[{address}]"), port)),
        };
    }
    let name = name.to_ascii_lowercase();
    // 0x7f.1 and 2130706433 are addresses too, under other spellings.
    let last = name.rsplit('.').next()?;
    let is_numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
    let is_clear = !is_numeric || name.parse::<std::net::Ipv4Addr>().is_ok();
    if is_clear && name.split('.').all(is_label) {
        Some((name, port))
    } else {
        None
    }
}

fn is_label(label: &str) -> bool {
    let mut bytes = label.bytes();
    !label.is_empty() && bytes.all(|it| it.is_ascii_alphanumeric() || matches!(it, b'-' | b'_'))
}
