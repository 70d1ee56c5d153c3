//! The client for the HTTP requests that the daemon itself makes.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use ureq::http::header::RETRY_AFTER;
use ureq::http::{Response, Uri};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// The longest wait that a receiver can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(15 * 60);

pub(crate) fn parse_url(url: &str) -> Option<Uri> {
    let uri = url.parse::<Uri>().ok()?;
    Some(uri).filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

/// `authorities` stand in place of the system's.
pub(crate) fn agent(
    uri: &Uri,
    authorities: Option<Vec<Certificate<'static>>>,
    timeout: Duration,
) -> ureq::Agent {
    let roots = match authorities {
        Some(authorities) => authorities,
        None if uri.scheme_str() == Some("https") => {
            let system_s = rustls_native_certs::load_native_certs().certs;
            Vec::from_iter(
                system_s
                    .iter()
                    .map(|der| Certificate::from_der(der).to_owned()),
            )
        }
        None => Vec::new(),
    };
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
