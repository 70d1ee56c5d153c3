//! The client for the HTTP requests that the daemon itself makes.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ureq::RequestBuilder;
use ureq::http::header::RETRY_AFTER;
use ureq::http::{HeaderName, HeaderValue, Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::monitor::MonitorClient;

/// The longest wait that a receiver can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

pub(crate) fn parse_url(url: &str) -> Option<Uri> {
    let uri = url.parse::<Uri>().ok()?;
    Some(uri).filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

/// The headers of a file that the settings name, such as an endpoint's key.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Headers(Vec<(HeaderName, HeaderValue)>);

impl Headers {
    pub(crate) fn read(path: Option<&Path>, monitor: &MonitorClient) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self::default());
        };
        Self::parse(&monitor.read_file(path)?)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// A line may hold a key, so the error does not repeat it.
    fn parse(file: &[u8]) -> Result<Self> {
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        let mut headers = Vec::new();
        for (index, line) in text.lines().map(str::trim).enumerate() {
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let header = line
                .split_once([':', '='])
                .and_then(|(name, value)| name.trim().parse().ok().zip(value.trim().parse().ok()));
            headers
                .push(header.with_context(|| format!("line {} is not `Name: value`", index + 1))?);
        }
        Ok(Self(headers))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add_to<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        for (name, value) in &self.0 {
            request = request.header(name, value);
        }
        request
    }
}

pub(crate) fn read_authorities(
    path: Option<&Path>,
    monitor: &MonitorClient,
) -> Result<Option<Vec<CertificateDer<'static>>>> {
    let Some(path) = path else {
        return Ok(None);
    };
    let found = Vec::from_iter(CertificateDer::pem_slice_iter(&monitor.read_file(path)?).flatten());
    ensure!(
        !found.is_empty(),
        "{} holds no PEM certificate",
        path.display()
    );
    Ok(Some(found))
}

/// `authorities` stand in place of the system's.
pub(crate) fn agent(
    uri: &Uri,
    authorities: Option<Vec<CertificateDer<'static>>>,
    timeout: Duration,
) -> ureq::Agent {
    let authorities = match authorities {
        Some(authorities) => authorities,
        None if uri.scheme_str() == Some("https") => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let roots = authorities
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    let roots = Vec::from_iter(roots);
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(crate::crypto::provider());
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(timeout))
        .max_redirects(0)
        .max_idle_connections(1)
        .http_status_as_error(false)
        .user_agent(concat!("mcpfence/", env!("CARGO_PKG_VERSION")))
        .build()
        .into()
}

pub(crate) fn wait_asked_by<B>(response: &Response<B>) -> Duration {
    let header = response.headers().get(RETRY_AFTER);
    let text = header.and_then(|it| it.to_str().ok()).unwrap_or_default();
    retry_after(text, Timestamp::now())
}

/// The header holds seconds or a date. Anything else asks for no wait.
fn retry_after(header: &str, now: Timestamp) -> Duration {
    let wait = if let Ok(seconds) = header.parse() {
        Duration::from_secs(seconds)
    } else if let Ok(date) = DateTimeParser::new().parse_timestamp(header) {
        date.duration_since(now).try_into().unwrap_or_default()
    } else {
        Duration::ZERO
    };
    wait.min(MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_read_the_same_however_they_were_saved() {
        let clean = Headers::parse(b"authorization: Basic YQ==\n").unwrap();
        assert_eq!(clean.0[0].1, "Basic YQ==");
        let windows = "\u{feff}# key\r\n\r\nAuthorization=Basic YQ== \r\n";
        let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        assert_eq!(Headers::parse(windows.as_bytes()).unwrap(), clean);
        assert_eq!(Headers::parse(&wide).unwrap(), clean);
        let error = Headers::parse(b"\nhunter2").unwrap_err().to_string();
        assert_eq!(error, "line 2 is not `Name: value`");
    }

    #[test]
    fn retry_after_is_read_as_seconds_or_a_date_and_capped() {
        let now = "2026-01-05T10:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("30", 30),
            ("Mon, 05 Jan 2026 10:02:00 GMT", 120),
            ("Mon, 05 Jan 2026 09:00:00 GMT", 0),
            ("18446744073709551615", 900),
            ("-1", 0),
            ("soon", 0),
        ] {
            assert_eq!(retry_after(header, now).as_secs(), seconds, "{header}");
        }
    }
}
