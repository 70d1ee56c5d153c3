//! An item of `confine.network`.

use std::net::IpAddr;
use std::num::NonZeroU16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    /// Zero for any.
    pub port: u16,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Any,
    Name(String),
    /// With how many of its bits count, unless all do.
    Address(IpAddr, Option<u8>),
}

impl Destination {
    /// The error says what is wrong.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.contains("://") {
            return Err("this is a URL");
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, port),
            _ => (text, "*"),
        };
        let port = match port {
            "*" => 0,
            _ => port
                .parse::<NonZeroU16>()
                .map_err(|_| "this is no port")?
                .get(),
        };
        let host = Host::parse(host.trim_start_matches('[').trim_end_matches(']'))?;
        Ok(Self { host, port })
    }
}

impl Host {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text == "*" {
            return Ok(Self::Any);
        }
        if let Some((address, prefix)) = text.split_once('/') {
            let address: IpAddr = address
                .parse()
                .map_err(|_| "only an address can have a `/`")?;
            let bits = if address.is_ipv4() { 32 } else { 128 };
            let prefix = prefix.parse().ok().filter(|it| *it <= bits);
            return Ok(Self::Address(
                address,
                Some(prefix.ok_or("this is no length of a prefix")?),
            ));
        }
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address, None));
        }
        match url::Host::parse(text) {
            _ if text.contains('*') => Err("a name with a wildcard has no addresses"),
            Ok(url::Host::Domain(name)) => Ok(Self::Name(name)),
            _ => Err("this is no name and no address"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read_and_each_mistake_is_named() {
        let address = |text: &str, prefix| Host::Address(text.parse().unwrap(), prefix);
        for (text, host, port) in [
            (
                "API.Example.com:443",
                Host::Name("api.example.com".into()),
                443,
            ),
            ("localhost", Host::Name("localhost".into()), 0),
            ("10.0.0.0/8:5432", address("10.0.0.0", Some(8)), 5432),
            ("[::1]:80", address("::1", None), 80),
            ("::1", address("::1", None), 0),
            ("[fd00::/8]", address("fd00::", Some(8)), 0),
            ("*:443", Host::Any, 443),
        ] {
            assert_eq!(Destination::parse(text), Ok(Destination { host, port }));
        }
        for text in [
            "",
            "https://a.example",
            "*.example.com",
            "a:0",
            "a:http",
            "a/b",
            "1.2.3.4/33",
            "1.2.3",
            "a b",
        ] {
            assert!(Destination::parse(text).is_err(), "{text}");
        }
    }
}
